// Asks for the cluster's state again and again, and hands it to each part of the page.

import { SignedOut, get, signIn } from "./api.js";
import { showCluster } from "./cluster.js";
import { byId, element, show } from "./dom.js";
import { showErrors } from "./errors.js";
import { clock } from "./format.js";
import { showHeat } from "./heat.js";
import { showJob, showJobs } from "./jobs.js";
import { showLogs } from "./logs.js";
import { showTimeline } from "./timeline.js";

const REFRESH_MILLISECONDS = 400;

// Only the attempts that changed after `revision` are sent.
let known = { job: null, revision: 0, bars: new Map() };
let wake = () => {};

async function refresh() {
  await signIn();
  const chosen = new URLSearchParams(location.hash.slice(1)).get("job") ?? "";
  let state = await get("/api/state", { job: chosen, revision: known.revision });
  if (state.job && state.job.id !== known.job) {
    known = { job: state.job.id, revision: 0, bars: new Map() };
    state = await get("/api/state", { job: known.job, revision: 0 });
  }
  if (state.history) remember(state.history);
  return state;
}

function remember({ revision, bars, kept_bars }) {
  known.revision = revision;
  for (const [id, task, kind, node, state, reason, start, end] of bars) {
    known.bars.delete(id);
    known.bars.set(id, { task, kind, node, state, reason, start, end });
  }
  for (const id of known.bars.keys()) {
    if (known.bars.size <= kept_bars) break;
    known.bars.delete(id);
  }
}

function showState(state) {
  const since = `This is the cluster as of ${clock(state.now)}.`;
  showBanner(state.problem && `Looking for the coordinator: ${state.problem}. ${since}`);
  byId("page").hidden = false;
  byId("job").hidden = !state.job;
  byId("no-job").hidden = Boolean(state.job);
  showCluster(state);
  showJobs(state);
  if (!state.job) return showNoJob(state);
  showJob(state.job, state.now);
  showErrors(state.job, state.history?.errors ?? []);
  showTimeline(state, known);
  showHeat(state.job, state.history?.heat ?? []);
  showLogs(state.job);
}

function showNoJob({ jobs, coordinator }) {
  show("no-job", [jobs.length > 0, coordinator], ([hasJobs]) => [
    element("h3", hasJobs ? "The cluster no longer knows this job" : "No jobs yet"),
    element("code", `peermr run JOB.py INPUT --cluster ${coordinator}`),
  ]);
}

function showBanner(text) {
  byId("banner").hidden = !text;
  show("banner", text, () => text);
}

function showTrouble(error) {
  byId("coordinator").hidden = true;
  if (error instanceof SignedOut) {
    byId("page").hidden = true;
    showBanner("A link works once. Open the newest one that peermr dashboard has printed.");
  } else {
    showBanner(`No answer from peermr dashboard (${error.message}). Is it still running?`);
  }
}

addEventListener("hashchange", () => wake());
document.addEventListener("visibilitychange", () => wake());

while (true) {
  if (!document.hidden) {
    await refresh().then(showState, (error) => {
      // A dashboard that is started again counts its revisions from the beginning.
      known = { job: null, revision: 0, bars: new Map() };
      showTrouble(error);
    });
  }
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, REFRESH_MILLISECONDS);
  });
}
