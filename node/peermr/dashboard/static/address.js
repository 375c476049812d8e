// Which job is shown. The page's address always names it.
//
// Until the reader chooses a job or touches one, the page moves on from a job that has ended to
// the top one of the list. `history.state` remembers that, also over a reload.

import { byId } from "./dom.js";

const FOLLOWING = "following";

export const addressOf = (job) => `#job=${job}`;

export const namedJob = () => new URLSearchParams(location.hash.slice(1)).get("job") ?? "";

// Returns whether the address has moved on to another job than the one in `state`.
export function follow({ job, jobs: [top] }) {
  if (!namedJob()) {
    if (job) history.replaceState(FOLLOWING, "", addressOf(job.id));
    return false;
  }
  if (history.state !== FOLLOWING || !top || top.id === job?.id || job?.state === "running")
    return false;
  stay(); // so that Back returns to this job, and remains there
  history.pushState(FOLLOWING, "", addressOf(top.id));
  return true;
}

function stay() {
  if (history.state === FOLLOWING) history.replaceState(null, "");
}

addEventListener("popstate", stay);
for (const id of ["job", "jobs"])
  for (const kind of ["pointerdown", "keydown"]) byId(id).addEventListener(kind, stay);
