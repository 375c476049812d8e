// The list of jobs, and one job's settings, throughput and counters.

import { addressOf } from "./address.js";
import { badge, byId, element, facts, keyed, meter, show } from "./dom.js";
import { clock, count, date, duration, plural, size } from "./format.js";

// Amounts grow only when a task ends, so a rate needs a few seconds to mean anything.
const RATE_SECONDS = 5;

let samples = [];
let isPressed = false;

export function showJobs({ jobs, job }) {
  if (isPressed) return; // a job that moved in the list would take the click with it
  show("jobs", [jobs, job?.id], () =>
    jobs.length
      ? jobs.map((each) => jobItem(each, each.id === job?.id))
      : element("li.faint", "None yet."),
  );
}

function jobItem(job, isShown) {
  const { id, name, state, submitted_at, seconds, time_left, skipped, share, outline } = job;
  const link = element(
    "a",
    element("div.row", element("b", name), skippedBadge(skipped), badge(state)),
    element("div.outline.faint", outline),
    element(
      "div.row.faint",
      element("span", moment(submitted_at)),
      element("span", time_left ?? duration(seconds)),
    ),
    state === "running" && meter(state, 1, share),
  );
  link.href = addressOf(id);
  link.setAttribute("aria-current", isShown);
  return keyed(id, element("li", link));
}

const moment = (seconds) => `${date(seconds)}, ${clock(seconds)}`;

const skippedBadge = (number) => number > 0 && badge(`${count(number)} skipped`, "skipped");

export function showJob(job, now, skipped) {
  const step = job.steps > 1 && `step ${job.step + 1} of ${job.steps}`;
  show("job-title", [job.id, job.state, job.skipped, step], () => [
    element("h3", job.name),
    badge(job.state),
    skippedBadge(job.skipped),
    step && element("span", step),
    element("span.faint.mono", job.id),
  ]);
  const settings = [
    ["Started", moment(job.submitted_at)],
    ["Input", job.inputs],
    ["Output", job.output],
    ["Parameters", job.params],
  ];
  show("settings", settings, facts);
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
  showLeftOut(job, skipped);
  show("counters", job.counters, (counters) =>
    counters.length
      ? counters.map(([name, amount]) =>
          keyed(name, element("div.row", element("span", name), element("b", amount))),
        )
      : element("p.faint", "None. A job counts with peermr.count(name)."),
  );
}

// The records that were skipped, and what else peermr left out or altered on purpose.
function showLeftOut({ id, state, skipped, notes }, listed) {
  byId("left-out-section").hidden = !skipped && !notes.length;
  const where = { running: "listed when the job ends", succeeded: "all listed in _SUCCESS" }[state];
  const rest = skipped - listed.length;
  show("left-out", [id, state, skipped, listed, notes], () => [
    skipped > 0 &&
      examples(`Skipped ${plural(skipped, "bad record")}`, [
        ...listed,
        rest > 0 && `${count(rest)} not shown${where ? `; ${where}` : ""}`,
      ]),
    ...notes.map(([kind, number, some]) =>
      keyed(kind, examples(`${kind.replaceAll("_", " ")}: ${count(number)}`, some)),
    ),
  ]);
}

function examples(heading, lines) {
  const text = lines.filter(Boolean).join("\n");
  return element("div", element("b", heading), text && element("pre", text));
}

function figures(job, now) {
  const rate = rates(job, now);
  const published = job.state === "succeeded";
  return [
    ["Time", duration(job.seconds), job.time_left],
    ["Read", size(job.input_bytes), `${size(rate("input_bytes"))}/s`],
    ["Records read", count(job.input_records), `${count(rate("input_records"))}/s`],
    ["Shuffled", size(job.shuffle_bytes), `${size(rate("shuffle_bytes"))}/s`],
    [
      "Written",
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
  const seconds = isRecent ? now - samples[0].now : job.seconds;
  return (field) =>
    seconds > 0 ? Math.max(job[field] - (isRecent ? samples[0].job[field] : 0), 0) / seconds : 0;
}

function notes({ benched, building, skew, waiting_for, lacks_node }) {
  const texts = benched.map(([node, reason]) => `${node} takes no part: ${reason}`);
  if (building.length) texts.push(`Building its environment on ${building.join(", ")}.`);
  if (waiting_for) texts.push(`Waiting for a store: ${waiting_for}`);
  if (lacks_node) texts.push(`Waiting for a node to join: ${lacks_node}`);
  if (skew) texts.push(`Skew: ${skew}.`);
  return texts;
}

byId("jobs").addEventListener("pointerdown", () => (isPressed = true));
for (const kind of ["pointerup", "pointercancel", "contextmenu", "blur"])
  addEventListener(kind, () => (isPressed = false));

// On a narrow screen the list is below the job, and on a wide one the reader may have scrolled.
byId("jobs").addEventListener("click", ({ target }) => {
  const shown = byId(byId("job").hidden ? "no-job" : "job");
  if (target.closest("a") && shown.getBoundingClientRect().top < 0) shown.scrollIntoView();
});

byId("skip").addEventListener("click", () => byId("job").focus());
