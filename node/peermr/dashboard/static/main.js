// Asks for the cluster's state again and again, and hands it to each part of the page.

import { dropKey, follow, linkKey, namedJob } from "./address.js";
import { SignedOut, get, signIn } from "./api.js";
import { showCalls } from "./calls.js";
import { showCluster } from "./cluster.js";
import { byId, element, show } from "./dom.js";
import { showErrors } from "./errors.js";
import { clock } from "./format.js";
import { showHeat } from "./heat.js";
import { showJob, showJobs } from "./jobs.js";
import { showLogs } from "./logs.js";
import { showSteps } from "./steps.js";
import { showTimeline } from "./timeline.js";
import { showTooltip } from "./tooltip.js";

const REFRESH_MILLISECONDS = 400;
const STALE_MILLISECONDS = 2500;
const SILENCE_SECONDS = 6;

// Only the attempts that changed after `revision` are sent.
const nothingKnown = (job = "") => ({ job, revision: 0, bars: new Map() });
let known = nothingKnown();
let last = null; // the state on the screen
let wake = () => {};

async function refresh() {
  // The key stays in the address until the server has answered, so that it can be tried again.
  if (linkKey() !== null) await signIn(linkKey()).then(dropKey);
  const job = namedJob();
  if (job !== known.job) known = nothingKnown(job);
  const state = await get("/api/state", { job, revision: known.revision }, SILENCE_SECONDS);
  if (job !== namedJob() || follow(state)) return refresh();
  known.job = namedJob();
  if (state.history) remember(state.history);
  return state;
}

function remember({ revision, bars, kept_bars }) {
  known.revision = revision;
  for (const [id, task, kind, node, state, reason, step, start, end] of bars) {
    known.bars.delete(id);
    known.bars.set(id, { id, task, kind, node, state, reason, step, start, end });
  }
  for (const id of known.bars.keys()) {
    if (known.bars.size <= kept_bars) break;
    known.bars.delete(id);
  }
}

function showState(state) {
  last = state;
  showBanner(state.problem && `${asOf()}Looking for the coordinator: ${state.problem}.`);
  byId("page").hidden = false;
  byId("job").hidden = !state.job;
  byId("no-job").hidden = Boolean(state.job);
  showCluster(state);
  showCalls(state);
  showJobs(state);
  if (!state.job) return showNoJob(state);
  showJob(state.job, state.now, state.history?.skipped ?? []);
  showSteps(state.job);
  showErrors(state.job, state.history?.errors ?? []);
  showTimeline(state, known);
  showHeat(state.job, state.history?.heat ?? []);
  showLogs(state.job, state.nodes);
}

function showNoJob({ coordinator }) {
  show("no-job", [namedJob(), coordinator], ([job]) => [
    element("h3", job ? "The cluster no longer knows this job" : "No jobs yet"),
    element("code", `peermr run JOB.py INPUT --cluster ${coordinator}`),
  ]);
}

const asOf = () => (last ? `This is the cluster as of ${clock(last.now)}. ` : "");

// It shows wherever the reader looks: at the foot of the window, in the colours and in the title.
function showBanner(text) {
  byId("banner").hidden = !text;
  show("banner", text, () => text);
  document.body.classList.toggle("stale", Boolean(text));
  document.title = text ? "Not live: peermr" : "peermr";
}

function showSilence() {
  if (last) showCluster({ ...last, problem: true });
  showBanner(`${asOf()}No answer from peermr dashboard. Is it running, and its tunnel open?`);
}

function showTrouble(error) {
  if (!(error instanceof SignedOut)) return showSilence();
  // A dashboard that is started again counts its revisions from the beginning.
  [known, last] = [nothingKnown(), null];
  byId("page").hidden = byId("coordinator").hidden = true;
  showBanner("A link works once. Open the newest one that peermr dashboard has printed.");
}

addEventListener("hashchange", () => wake());
document.addEventListener("visibilitychange", () => wake());

while (true) {
  if (!document.hidden) {
    const alarm = setTimeout(showSilence, STALE_MILLISECONDS);
    await refresh().then(showState, showTrouble);
    clearTimeout(alarm);
    showTooltip();
  }
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, REFRESH_MILLISECONDS);
  });
}
