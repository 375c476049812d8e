// The list of jobs, and one job's progress, throughput and counters.

import { badge, element, meter, show } from "./dom.js";
import { clock, count, duration, plural, size } from "./format.js";

// Amounts grow only when a task ends, so a rate needs a few seconds to mean anything.
const RATE_SECONDS = 5;

let samples = [];

export function showJobs({ jobs, job }) {
  show("jobs", [jobs, job?.id], () =>
    jobs.length
      ? jobs.map((each) => jobItem(each, each.id === job?.id))
      : element("li.faint", "None yet."),
  );
}

function jobItem({ id, name, state, submitted_at, finished_at, done, total }, isShown) {
  const link = element(
    "a",
    element("div.row", element("b", name), badge(state)),
    element(
      "div.row.faint",
      element("span", clock(submitted_at)),
      element(
        "span",
        finished_at
          ? duration(finished_at - submitted_at)
          : `${count(done)} of ${plural(total, "task")}`,
      ),
    ),
    state === "running" && meter(state, total, done),
  );
  link.href = `#job=${id}`;
  link.setAttribute("aria-current", isShown);
  return element("li", link);
}

export function showJob(job, now) {
  const step = job.steps > 1 && `step ${job.step + 1} of ${job.steps}`;
  show("job-title", [job.id, job.state, step], () => [
    element("h3", job.name),
    badge(job.state),
    step && element("span", step),
    element("span.faint.mono", job.id),
  ]);
  const phases = [
    ["Map", job.maps, "task"],
    ["Shuffle", job.shuffle, "region"],
    ["Reduce", job.reduces, "task"],
  ];
  show("progress", [phases, job.state], () =>
    phases.filter(([, { total }]) => total).map((phase) => progressBar(job.state, ...phase)),
  );
  show("figures", figures(job, now), (rows) =>
    rows.map(([name, value, remark]) =>
      element(
        "div",
        element("dt.faint", name),
        element("dd", element("b", value)),
        element("dd.faint", remark),
      ),
    ),
  );
  show("notes", notes(job), (texts) => texts.map((text) => element("p.note", text)));
  show("counters", job.counters, (counters) =>
    counters.length
      ? counters.map(([name, amount]) =>
          element("div.row", element("span", name), element("b", amount)),
        )
      : element("p.faint", "None. A job counts with peermr.count(name)."),
  );
}

function progressBar(state, name, { total, done, running }, unit) {
  const isRunning = state === "running";
  const tone = isRunning || state === "succeeded" ? name.toLowerCase() : state;
  return element(
    "div",
    element(
      "div.row",
      element("b", name),
      element("span.faint", `${count(done)} of ${plural(total, unit)}`),
    ),
    meter(tone, total, done, isRunning ? running : 0),
  );
}

function figures(job, now) {
  const rate = rates(job, now);
  const published = job.state === "succeeded";
  return [
    [
      "Time",
      duration((job.finished_at ?? now) - job.submitted_at),
      `from ${clock(job.submitted_at)}`,
    ],
    ["Input", size(job.input_bytes), `${size(rate("input_bytes"))}/s`],
    ["Records", count(job.input_records), `${count(rate("input_records"))}/s`],
    ["Shuffled", size(job.shuffle_bytes), `${size(rate("shuffle_bytes"))}/s`],
    [
      "Output",
      published ? size(job.output_bytes) : "–",
      published ? plural(job.output_records, "record") : "",
    ],
  ];
}

// Over the last seconds while a job runs, and over its whole time once it has ended.
function rates(job, now) {
  samples = samples.filter(
    (old) => old.job.id === job.id && old.now < now && old.now > now - RATE_SECONDS,
  );
  samples.push({ job, now });
  const isRecent = job.state === "running" && now - samples[0].now >= 1;
  const seconds = isRecent ? now - samples[0].now : (job.finished_at ?? now) - job.submitted_at;
  return (field) =>
    seconds > 0 ? Math.max(job[field] - (isRecent ? samples[0].job[field] : 0), 0) / seconds : 0;
}

function notes({ benched, skew }) {
  const texts = benched.map(([node, reason]) => `${node} takes no part: ${reason}`);
  if (skew)
    texts.push(
      `Skew: ${skew.task} received ${size(skew.size)}, and the median reducer ${size(skew.median_size)}.`,
    );
  return texts;
}
