// A job's steps: the progress of each, and their band on the timeline.

import { label } from "./canvas.js";
import { byId, element, meter, show } from "./dom.js";
import { count, duration, plural } from "./format.js";

export const BAND_HEIGHT = 22;

let followed = null; // the job and step that the list was last scrolled to

export function showSteps({ id, step, by_step }) {
  show("steps", by_step, () =>
    by_step.map((each, index) => stepItem(each, by_step.length > 1 && `Step ${index + 1}`)),
  );
  const [list, place] = [byId("steps"), `${id} ${step}`];
  if (place !== followed) list.scrollTop = list.children[step]?.offsetTop - list.clientHeight / 2;
  followed = place;
}

function stepItem({ label, state, maps, reduces, share, seconds, records }, name) {
  const hasBegun = state !== "waiting";
  const tasks = ({ done, total }, noun) =>
    total > 0 && (hasBegun && done < total ? `${count(done)} of ` : "") + plural(total, noun);
  const figures = [
    tasks(maps, "map"),
    tasks(reduces, "reducer"),
    (records > 0 || state === "done") && `${plural(records, "record")} out`,
    hasBegun ? duration(seconds) : "not begun",
  ];
  return element(
    "li",
    element(
      "div.heading",
      element("span", name && element("b", `${name} `), label),
      element("span.faint", figures.filter(Boolean).join(", ")),
    ),
    meter(state, 1, share),
  );
}

// For each step that has attempts, the time from the start of its first to the end of its last.
export function stepSpans(bars, steps, now) {
  return [...Map.groupBy(bars, (bar) => bar.step)].map(([step, own]) => ({
    number: step + 1,
    operations: steps[step]?.label,
    start: own.reduce((least, bar) => Math.min(least, bar.start), Infinity),
    end: own.reduce((most, bar) => Math.max(most, bar.end ?? now), 0),
  }));
}

// The fullest first.
export const stepNames = ({ number, operations }) =>
  [operations && `Step ${number}: ${operations}`, `Step ${number}`, `${number}`].filter(Boolean);

export function drawStep(context, colors, span, from, to, top) {
  context.fillStyle = colors.line;
  context.fillRect(from, top, Math.max(to - from - 2, 1), BAND_HEIGHT - 3);
  const name = stepNames(span).find((text) => context.measureText(text).width < to - from - 10);
  if (name) label(context, name, from + 4, top + BAND_HEIGHT / 2 - 1, colors.ink);
}
