// What the tasks printed.

import { get } from "./api.js";
import { byId, element, show } from "./dom.js";

const RELOAD_MILLISECONDS = 1500;

const input = byId("log-task");
let loaded = { job: null, key: null, at: 0, isFinal: false };
let isLoading = false;

export function openLog(task) {
  input.value = task;
  byId("logs-section").scrollIntoView({ behavior: "smooth", block: "nearest" });
}

// Every load asks every node, so logs are loaded again only while there may be more to show.
export async function showLogs({ id, state }) {
  if (id !== loaded.job && !isLoading) input.value = "";
  const task = input.value.trim();
  const key = [id, state, task].join();
  const isFresh = loaded.isFinal || performance.now() - loaded.at < RELOAD_MILLISECONDS;
  if (isLoading || (key === loaded.key && isFresh)) return;
  isLoading = true;
  let isFinal = false;
  try {
    const { logs, cut } = await get("/api/logs", { job: id, task });
    isFinal = cut || state !== "running";
    show("logs", [id, task, logs], () => [
      ...logs.flatMap(logItem),
      !logs.length &&
        element("p.faint", `No live node has anything that ${task || "the job"} printed.`),
      cut && element("p.note", `There is more. Choose a task, or run: peermr logs ${id}`),
    ]);
  } catch (error) {
    show("logs", error.message, () => element("p.note", `Cannot read the logs: ${error.message}`));
  }
  loaded = { job: id, key, at: performance.now(), isFinal };
  isLoading = false;
}

function logItem({ task, number, node, text }) {
  return [
    element("p.faint", `${task}, attempt ${number + 1}, on ${node}`),
    element("pre", text.trimEnd()),
  ];
}
