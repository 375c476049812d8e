// Every attempt as a bar in its node's row, with the elections across all rows.

import { drawBar, drawMarks, isMarked, showLegend } from "./bars.js";
import { label, onAppearanceChange, palette, prepare } from "./canvas.js";
import { byId, show } from "./dom.js";
import { duration } from "./format.js";
import { absences, arrange, neighbour } from "./lanes.js";
import { openLog } from "./logs.js";
import { BAND_HEIGHT, drawStep, stepNames, stepSpans } from "./steps.js";
import { addTooltip } from "./tooltip.js";

const AXIS_HEIGHT = 22;
const ROW_PADDING = 4;
const MAX_HEIGHT = 6000; // browsers refuse a much larger canvas
const DOUBLE_CLICK_MILLISECONDS = 500;
const TICK_SECONDS = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600,
];
const ENDINGS = { won: "finished", unknown: "ended while no node coordinated" };
const REASONS = { first: "", retry: ", retried", backup: ", backup" };

const canvas = byId("timeline");
let model = { rows: [], events: [] };
let zoom = null; // the times shown, when they are not the whole job's
let drag = null;
let chosen = null; // the id of the attempt that the keyboard is on
let pendingClick;
let boxes = [];
let timeAt = () => 0;

export function showTimeline({ job, now, nodes, events, history }, { revision, bars }) {
  const addresses = nodes.filter((node) => node.alive).map((node) => node.address);
  const key = [job.id, revision, job.seconds, !history, addresses].join();
  if (key === model.key) return;
  if (job.id !== model.job) zoom = chosen = null;
  const all = [...bars.values()];
  // All times are by the dashboard's clock. It knows when a job began only if it saw it running.
  const start = all.reduce((least, bar) => Math.min(least, bar.start), job.began_at ?? now);
  const end = all.reduce(
    (most, bar) => Math.max(most, bar.end ?? bar.start),
    job.began_at === null ? start : job.began_at + job.seconds,
  );
  const isForgotten = Boolean(history) && job.state !== "running" && !all.length;
  const rows = arrange(all, addresses);
  const steps = job.steps > 1 ? stepSpans(all, job.by_step, end) : null;
  model = { key, job: job.id, rows, steps, events, start, end, isForgotten };
  byId("timeline-scroll").hidden = isForgotten;
  showLegend(all);
  draw();
}

function draw() {
  const { rows, steps, events } = model;
  show("timeline-hint", hint(), (text) => text);
  if (!rows.length) return;

  const lanes = rows.reduce((sum, row) => sum + row.lanes, 0);
  const laneHeight = Math.min(Math.max(Math.floor(300 / lanes), 5), 22);
  const fullHeight = lanes * laneHeight + rows.length * 2 * ROW_PADDING;
  const squeeze = Math.min(MAX_HEIGHT / fullHeight, 1);
  let top = AXIS_HEIGHT + (steps ? BAND_HEIGHT : 0);
  const height = top + fullHeight * squeeze;
  const [context, colors, width] = [prepare(canvas, height), palette(), canvas.clientWidth];
  const widest = rows.reduce((most, row) => Math.max(most, context.measureText(row.node).width), 0);
  const left = Math.min(widest + 12, width / 3);
  const { start, end } = zoom ?? model;
  const scale = (width - left) / Math.max(end - start, 0.001);
  const xOf = (time) => left + (Math.min(Math.max(time, start), end) - start) * scale;
  timeAt = (x) => start + (Math.min(Math.max(x, left), width) - left) / scale;

  const elections = events.filter(({ kind, at }) => kind === "elected" && at > start && at < end);
  drawAxis(context, colors, { start, end, scale, xOf, width, height }, elections);
  for (const span of steps ?? [])
    if (span.start < end && span.end > start)
      drawStep(context, colors, span, xOf(span.start), xOf(span.end), AXIS_HEIGHT);
  boxes = [];
  for (const row of rows) {
    const rowHeight = (row.lanes * laneHeight + 2 * ROW_PADDING) * squeeze;
    context.fillStyle = colors.line;
    context.fillRect(0, top, width, 1);
    if (rowHeight >= 12)
      label(context, shorten(context, row.node, left - 8), 0, top + rowHeight / 2, colors.ink);
    for (const span of absences(row.node, events)) {
      drawAbsence(context, colors, xOf(span.start), xOf(span.end), top + 1, rowHeight - 1);
    }
    for (const bar of row.bars) {
      if (bar.start > end || (bar.end ?? model.end) < start) continue;
      const x = xOf(bar.start);
      const length = xOf(bar.end ?? model.end) - x;
      const y = top + (ROW_PADDING + bar.lane * laneHeight + 1) * squeeze;
      boxes.push({
        bar,
        x,
        y,
        width: Math.max(length > 3 ? length - 1 : length, 1),
        height: (laneHeight - 1) * squeeze,
      });
    }
    top += rowHeight;
  }
  for (const box of boxes) drawBar(context, colors, box.bar, box);
  // Again, on top: among thousands of attempts, these few must not be painted over.
  const marked = boxes.filter((box) => isMarked(box.bar));
  for (const box of marked) if (box.bar.state !== "running") drawBar(context, colors, box.bar, box);
  for (const box of marked) drawMarks(context, colors, box.bar, box);
  for (const { at, term } of elections) drawElection(context, colors, xOf(at), term, width, height);
  const box = canvas.matches(":focus-visible") && boxes.find(({ bar }) => bar.id === chosen);
  show("timeline-choice", box ? describe(box.bar).join("; ") : "", (text) => text);
  if (box) {
    Object.assign(context, { strokeStyle: colors.ink, lineWidth: 2 });
    context.strokeRect(box.x - 1, box.y - 1, box.width + 2, box.height + 2);
  }
  if (drag) {
    context.globalAlpha = 0.2;
    context.fillStyle = colors.accent;
    context.fillRect(drag.from, 0, drag.to - drag.from, height);
  }
}

function hint() {
  if (model.isForgotten) return "The coordinator knows of none";
  if (canvas.matches(":focus-visible"))
    return "Arrows choose an attempt, Enter opens its log, + zooms in and − out";
  return zoom ? "Double-click to see it all" : "Drag to zoom; click an attempt for its log";
}

function drawAxis(context, colors, { start, end, scale, xOf, width, height }, elections) {
  const step =
    TICK_SECONDS.find((seconds) => seconds * scale >= 80) ?? Math.ceil(80 / scale / 3600) * 3600;
  for (
    let tick = Math.ceil((start - model.start) / step);
    model.start + tick * step <= end;
    tick++
  ) {
    const x = Math.round(xOf(model.start + tick * step));
    context.fillStyle = colors.line;
    context.fillRect(x, AXIS_HEIGHT - 4, 1, height);
    const text =
      step < 1 ? `${Number((tick * step).toFixed(2))} s` : tick ? duration(tick * step) : "0";
    const isClear = x < width - 24 && elections.every(({ at }) => Math.abs(xOf(at) - x) > 48);
    if (isClear) label(context, text, x, 9, colors.faint, "center");
  }
}

function drawAbsence(context, colors, from, to, top, height) {
  context.fillStyle = colors.well;
  context.fillRect(from, top, to - from, height);
  if (to - from > 64 && height >= 12)
    label(context, "node lost", (from + to) / 2, top + height / 2, colors.faint, "center");
}

function drawElection(context, colors, x, term, width, height) {
  context.fillStyle = colors.ink;
  for (let y = AXIS_HEIGHT - 4; y < height; y += 6) context.fillRect(Math.round(x), y, 1, 3);
  const middle = Math.min(x, width - 26);
  context.fillRect(middle - 26, 1, 52, 17);
  label(context, `term ${term}`, middle, 10, colors.card, "center");
}

// From the left, since neighbouring addresses differ at their ends.
function shorten(context, text, width) {
  let short = text;
  for (let cut = 1; cut < text.length && context.measureText(short).width > width; cut++)
    short = `…${text.slice(cut)}`;
  return short;
}

function barAt(x, y) {
  const hits = boxes.filter(
    (box) => x >= box.x - 1 && x <= box.x + box.width + 1 && y >= box.y && y <= box.y + box.height,
  );
  return (hits.findLast((box) => isMarked(box.bar)) ?? hits.at(-1))?.bar;
}

function describe({ task, reason, state, start, end, node }) {
  const took = duration((end ?? model.end) - start);
  return [`${task}${REASONS[reason]}`, `${ENDINGS[state] ?? state}, ${took}`, node];
}

function stepAt(x, y) {
  const isOnBand = y >= AXIS_HEIGHT && y < AXIS_HEIGHT + BAND_HEIGHT;
  return isOnBand && model.steps?.find(({ start, end }) => start < timeAt(x) && timeAt(x) < end);
}

addTooltip(canvas, (x, y) => {
  if (drag) return null;
  const [bar, step] = [barAt(x, y), stepAt(x, y)];
  return bar ? describe(bar).join("\n") : step && stepNames(step)[0];
});

// Shows a span of this length around a time, or all of the job if that is about as long.
function zoomTo(middle, seconds) {
  const start = Math.max(Math.min(middle - seconds / 2, model.end - seconds), model.start);
  zoom = seconds < 0.99 * (model.end - model.start) ? { start, end: start + seconds } : null;
}

canvas.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const from = model.rows.flatMap((row) => row.bars).find((bar) => bar.id === chosen);
  const bar = event.key.startsWith("Arrow") ? neighbour(model.rows, from, event.key) : from;
  const { start, end } = zoom ?? model;
  const factor = { "+": 0.5, "=": 0.5, "-": 2, Escape: Infinity }[event.key];
  if (factor) zoomTo(bar?.start ?? (start + end) / 2, Math.max(factor * (end - start), 0.01));
  else if (bar && event.key === "Enter") openLog(bar.task);
  else if (!event.key.startsWith("Arrow")) return;
  else if (bar && (bar.start < start || bar.start > end)) zoomTo(bar.start, end - start);
  event.preventDefault();
  chosen = bar?.id;
  draw();
  const [box, frame] = [boxes.find((box) => box.bar === bar), byId("timeline-scroll")];
  if (box) frame.scrollTop = box.y - frame.clientHeight / 2;
});

for (const kind of ["focus", "blur"]) canvas.addEventListener(kind, draw);

canvas.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  clearTimeout(pendingClick);
  canvas.setPointerCapture(event.pointerId);
  drag = { from: event.offsetX, to: event.offsetX };
});

canvas.addEventListener("pointermove", (event) => {
  if (!drag) return;
  drag.to = event.offsetX;
  draw();
});

canvas.addEventListener("pointerup", (event) => {
  if (!drag) return;
  const [start, end] = [drag.from, drag.to].map(timeAt).sort((a, b) => a - b);
  if (Math.abs(drag.to - drag.from) > 5) {
    if (end > start) zoom = { start, end };
  } else {
    const bar = barAt(event.offsetX, event.offsetY);
    // Opening a log scrolls the page, which would take the second click of two from the timeline.
    if (bar && zoom) pendingClick = setTimeout(openLog, DOUBLE_CLICK_MILLISECONDS, bar.task);
    else if (bar) openLog(bar.task);
  }
});

canvas.addEventListener("lostpointercapture", () => {
  drag = null;
  draw();
});

canvas.addEventListener("dblclick", () => {
  clearTimeout(pendingClick);
  zoom = null;
  draw();
});

onAppearanceChange(() => {
  showLegend(model.rows.flatMap((row) => row.bars));
  draw();
});
