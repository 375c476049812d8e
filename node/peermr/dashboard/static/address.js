// Which job is shown. The page's address always names it.
//
// Until the reader chooses a job or touches one, the page moves on from a job that has ended to
// the top one of the list. `history.state` remembers that, also over a reload. A job that fails
// while the page is open stays, so that its error can be read.

import { byId } from "./dom.js";

const FOLLOWING = "following";

let previousJob = ""; // named by the address that the reader came from
let earlyFailures; // the jobs that had failed before the page was opened

const field = (hash, name) => new URLSearchParams(hash.slice(1)).get(name);

export const addressOf = (job) => `#job=${job}`;

export const namedJob = () => field(location.hash, "job") ?? "";

export const linkKey = () => field(location.hash, "key");

// A reader who had to open a link with a key returns to the job that they asked for.
export function dropKey() {
  const job = namedJob() || previousJob;
  history.replaceState(null, "", job ? addressOf(job) : "/");
}

// Returns whether the address has moved on to another job than the one in `state`.
export function follow({ job, jobs }) {
  const [top] = jobs;
  earlyFailures ??= jobs.filter(({ state }) => state === "failed").map(({ id }) => id);
  if (job?.state === "failed" && !earlyFailures.includes(job.id)) stay();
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

addEventListener("hashchange", ({ oldURL }) => (previousJob = field(new URL(oldURL).hash, "job")));
addEventListener("popstate", stay);
for (const id of ["job", "jobs"])
  for (const kind of ["pointerdown", "keydown"]) byId(id).addEventListener(kind, stay);
