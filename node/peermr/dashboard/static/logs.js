// What the tasks printed.

import { get } from "./api.js";
import { byId, element, keyed, show } from "./dom.js";

const RELOAD_MILLISECONDS = 1500;
const SILENCE_SECONDS = 12; // the server may first have to wait for a frozen node

const input = byId("log-task");
let view = { job: null };

export function openLog(task) {
  input.value = task;
  byId("logs-section").scrollIntoView({ behavior: "smooth", block: "nearest" });
}

// Every load asks every node, so logs are loaded again only while there may be more to show.
export function showLogs({ id, state }, nodes) {
  if (id !== view.job) input.value = "";
  const task = input.value.trim();
  if (id !== view.job || task !== view.task) {
    view.request?.abort();
    view = { job: id, task, logs: [], missing: [], note: "Loading…", dueAt: 0 };
    draw();
  }
  const alive = nodes.filter((node) => node.alive).map((node) => node.address);
  const situation = [state, alive].join();
  if (!view.request && (situation !== view.situation || performance.now() >= view.dueAt)) {
    view.situation = situation;
    view.follows ||= state === "running";
    load(view, state === "running", alive);
  }
}

async function load(loading, isRunning, alive) {
  const { job, task } = loading;
  let mayGrow = true;
  loading.request = new AbortController();
  try {
    const answer = await get("/api/logs", { job, task }, SILENCE_SECONDS, loading.request);
    const { logs, cut, missing } = answer;
    // What a node sent before it went away is still true.
    const kept = loading.logs.filter((log) => missing.includes(log.node));
    const note = cut && `There is more. Choose a task, or run: peermr logs ${job}`;
    Object.assign(loading, { logs: [...logs, ...kept].sort(inTaskOrder), missing, note });
    mayGrow = (isRunning && !cut) || missing.some((node) => alive.includes(node));
  } catch (error) {
    loading.note = `Cannot read the logs: ${error.message}`;
  }
  loading.request = null;
  loading.dueAt = mayGrow ? performance.now() + RELOAD_MILLISECONDS : Infinity;
  draw();
}

const inTaskOrder = (a, b) =>
  a.task.localeCompare(b.task, "en", { numeric: true }) || a.number - b.number;

// A running job's logs stay scrolled to their end, until the reader scrolls away from it.
function draw() {
  const { job, task, logs, missing, note, follows } = view;
  const frame = byId("logs");
  const wasAtEnd = frame.scrollHeight - frame.scrollTop - frame.clientHeight < 2;
  const nothing = `${missing.length ? "No other" : "No"} node has anything that ${task || "the job"} printed.`;
  show("logs", [job, task, logs, missing, note], () => [
    missing.length > 0 &&
      element("p.note", `Logs may be missing until these nodes answer: ${missing.join(", ")}`),
    ...logs.map(logItem),
    (note || !logs.length) && keyed("end", element("p.faint", note || nothing)),
  ]);
  if (follows && wasAtEnd) frame.scrollTop = frame.scrollHeight;
}

function logItem({ id, task, number, node, text }) {
  const heading = element("p.faint", `${task}, attempt ${number + 1}, on ${node}`);
  return keyed(id, element("div", heading, element("pre", text.trimEnd())));
}
