// The M×R shuffle: a row for each map, a column for each reducer, and the reducers' totals on top.

import { label, onAppearanceChange, palette, prepare } from "./canvas.js";
import { byId, element, show } from "./dom.js";
import { count, size } from "./format.js";
import { addTooltip } from "./tooltip.js";

const TOTALS_HEIGHT = 34;
const GRID = { left: 88, top: TOTALS_HEIGHT + 4, height: 140 };
const HEIGHT = GRID.top + GRID.height + 18;

const canvas = byId("heat");
const stepChoice = byId("heat-step");
let model = { job: null, steps: [] };
let chosenStep = null;
let grid = null;

export function showHeat(job, steps) {
  if (job.id !== model.job?.id) chosenStep = null;
  model = { job, steps };
  stepChoice.hidden = job.steps < 2 || !steps.length;
  show(
    "heat-step",
    steps.map(({ step }) => step),
    (numbers) =>
      numbers.map((step) => Object.assign(element("option", `Step ${step + 1}`), { value: step })),
  );
  draw();
}

// The first and last of `total` tasks that share one of `groups` rows or columns.
function members(group, groups, total) {
  return [Math.ceil((group * total) / groups), Math.ceil(((group + 1) * total) / groups) - 1];
}

// Cells hold unequal numbers of regions, so their sums would show a skew that is not there.
function average({ step, maps, reducers, cells }) {
  const rows = cells.map((_, row) => members(row, cells.length, maps));
  const columns = cells[0].map((_, column) => members(column, cells[0].length, reducers));
  const number = ([first, last]) => last - first + 1;
  const regions = cells.map((line, row) =>
    line.map((bytes, column) => bytes / number(rows[row]) / number(columns[column])),
  );
  const totals = columns.map(
    (range, column) => cells.reduce((sum, line) => sum + line[column], 0) / number(range),
  );
  return { step, rows, columns, regions, totals };
}

function draw() {
  const heat = model.steps.find(({ step }) => step === chosenStep) ?? model.steps.at(-1);
  canvas.hidden = !heat;
  grid = heat && average(heat);
  show("heat-caption", heat ? caption(heat) : excuse(model.job), (text) => text);
  if (!heat) return;
  if (stepChoice.value !== String(heat.step)) stepChoice.value = heat.step;

  const [context, colors, width] = [prepare(canvas, HEIGHT), palette(), canvas.clientWidth];
  const xOf = (column) =>
    Math.round(GRID.left + (column * (width - GRID.left)) / grid.columns.length);
  const yOf = (row) => Math.round(GRID.top + (row * GRID.height) / grid.rows.length);
  const gap = xOf(1) - xOf(0) > 5 ? 1 : 0;
  const [largestRegion, largestTotal] = [grid.regions.flat(), grid.totals].map(
    (sizes) => Math.max(...sizes) || 1,
  );
  grid.totals.forEach((total, column) => {
    const [x, cellWidth] = [xOf(column), xOf(column + 1) - xOf(column) - gap];
    context.globalAlpha = 1;
    context.fillStyle = colors.reduce;
    context.fillRect(x, TOTALS_HEIGHT, cellWidth, -(TOTALS_HEIGHT * total) / largestTotal);
    context.fillStyle = colors.well;
    context.fillRect(x, GRID.top, cellWidth, GRID.height);
    context.fillStyle = colors.heat;
    grid.regions.forEach((line, row) => {
      context.globalAlpha = strength(line[column], largestRegion);
      context.fillRect(x, yOf(row), cellWidth, yOf(row + 1) - yOf(row));
    });
  });
  context.globalAlpha = 1;
  label(context, size(largestTotal), 0, 7, colors.faint);
  const { step, maps, reducers } = heat;
  label(context, task(step, "map", 0), 0, GRID.top + 7, colors.faint);
  label(context, task(step, "reduce", 0), GRID.left, HEIGHT - 7, colors.faint);
  if (maps > 1)
    label(context, task(step, "map", maps - 1), 0, GRID.top + GRID.height - 6, colors.faint);
  if (reducers > 1)
    label(context, task(step, "reduce", reducers - 1), width, HEIGHT - 7, colors.faint, "right");
}

// Written so that rounding cannot take it above 1, which a canvas would ignore.
const strength = (bytes, largest) => bytes && 1 - 0.92 * (1 - bytes / largest);

function caption({ step, maps, reducers, fullest }) {
  const sorted = grid.totals.toSorted((a, b) => a - b);
  const median = sorted[(sorted.length - 1) >> 1];
  let largest = sorted.at(-1);
  const { done = 0, total = 0 } = model.job.by_step[step]?.shuffle ?? {};
  const fetched = done < total ? `, ${count(done)} fetched` : "";
  const shape = `${count(maps)} × ${count(reducers)} regions${fetched}; full colour is ${size(Math.max(...grid.regions.flat()))}.`;
  if (reducers < 2 || !largest) return shape;
  const [first, last] = grid.columns[grid.totals.indexOf(largest)];
  let who = name("reduce", [first, last]);
  // A column may stand for several reducers. Which of them it is shows once it has its regions.
  const index = Number(fullest?.task.split("-").at(-1));
  if (index >= first && index <= last) [who, largest] = [fullest.task, fullest.size];
  else if (first < last) who += ", on average";
  return `${shape} Fullest: ${who}, ${size(largest)}${median ? `, ${(largest / median).toFixed(1)}× the median` : ""}.`;
}

function excuse(job) {
  if (!job) return "";
  if (!job.reduces.total) return "A map-only job has no shuffle.";
  if (!job.maps.done && job.state === "running") return "No map has finished yet.";
  return "The coordinator knows the size of no region.";
}

// As the logs name it.
const task = (step, kind, index) => `${step ? `s${step + 1}-` : ""}${kind}-${index}`;

const name = (kind, [first, last]) =>
  task(grid.step, kind, first) + (first < last ? ` to ${task(grid.step, kind, last)}` : "");

addTooltip(canvas, (x, y) => {
  if (!grid) return null;
  const column = Math.floor(
    ((x - GRID.left) / (canvas.clientWidth - GRID.left)) * grid.columns.length,
  );
  const row = Math.floor(((y - GRID.top) / GRID.height) * grid.rows.length);
  if (!grid.columns[column]) return null;
  const total = `${name("reduce", grid.columns[column])}: ${size(grid.totals[column])} a reducer`;
  return grid.rows[row]
    ? `${total}\nfrom ${name("map", grid.rows[row])}: ${size(grid.regions[row][column])} a region`
    : total;
});

stepChoice.addEventListener("change", () => {
  chosenStep = Number(stepChoice.value);
  draw();
});

onAppearanceChange(draw);
