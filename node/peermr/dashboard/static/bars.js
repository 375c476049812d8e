// How an attempt looks, on the timeline and in its legend. No mark relies on colour alone.

import { palette, prepare } from "./canvas.js";
import { element, keyed, show } from "./dom.js";
import { count } from "./format.js";

// Each is a name and the fields that an attempt must have to be counted under it.
const LEGEND = [
  ["map attempts finished", { kind: "map", state: "won" }],
  ["reduce attempts finished", { kind: "reduce", state: "won" }],
  ["map attempts running", { kind: "map", state: "running" }],
  ["reduce attempts running", { kind: "reduce", state: "running" }],
  ["lost", { state: "lost" }],
  ["failed", { state: "failed" }],
  ["retried", { reason: "retry" }],
  ["backup", { reason: "backup" }],
  ["stopped", { state: "stopped" }],
  ["end unknown", { state: "unknown" }],
];

// Strokes and outlines, as points around the mark's middle.
const CROSS = [
  [
    [-1, -1],
    [1, 1],
  ],
  [
    [-1, 1],
    [1, -1],
  ],
];
const BANG = [
  [
    [0, -1.2],
    [0, 0.4],
  ],
  [
    [0, 0.8],
    [0, 1.3],
  ],
];
const TRIANGLE = [
  [
    [-0.8, -1],
    [1, 0],
    [-0.8, 1],
  ],
];
const DIAMOND = [
  [
    [0, -1.2],
    [1.2, 0],
    [0, 1.2],
    [-1.2, 0],
  ],
];

export const isMarked = ({ state, reason }) =>
  reason !== "first" || state === "lost" || state === "failed";

export function drawBar(context, colors, { kind, state }, { x, y, width, height }) {
  const isPale = state === "running" || state === "unknown";
  context.globalAlpha = isPale ? 0.45 : 1;
  context.fillStyle = colors[state === "unknown" ? "stopped" : state] ?? colors[kind];
  context.fillRect(x, y, width, height);
  context.globalAlpha = 1;
}

// Why it was started shows at its left end, and a bad ending at its right.
export function drawMarks(context, colors, { state, reason }, { x, y, width, height }) {
  const radius = Math.min(Math.max(height / 4, 2), 3.5);
  const inset = Math.min(width / 2, radius + 3);
  const trace = (lines, middle) => {
    context.beginPath();
    for (const line of lines) {
      line.forEach(([dx, dy], index) =>
        context[index ? "lineTo" : "moveTo"](middle + dx * radius, y + height / 2 + dy * radius),
      );
    }
  };
  context.fillStyle = context.strokeStyle = colors.ink;
  context.lineWidth = 1.6;
  if (reason !== "first") {
    trace(reason === "retry" ? TRIANGLE : DIAMOND, x + inset);
    context.fill();
  }
  if (state === "lost" || state === "failed") {
    trace(state === "lost" ? CROSS : BANG, x + width - inset);
    context.stroke();
  }
}

export function showLegend(bars) {
  const counts = LEGEND.map(([, fields]) => {
    const wanted = Object.entries(fields);
    return bars.filter((bar) => wanted.every(([name, value]) => bar[name] === value)).length;
  });
  const colors = palette();
  show("legend", [counts, colors], () =>
    LEGEND.map(([name, fields], index) => {
      const text = `${count(counts[index])} ${counts[index] === 1 ? name.replace("attempts", "attempt") : name}`;
      // A swatch is drawn once, so one in other colours needs an element of its own.
      const item = keyed(name + colors.ink, element("li", swatch(fields, colors), text));
      return counts[index] > 0 && item;
    }),
  );
}

function swatch(fields, colors) {
  const canvas = element("canvas");
  const context = prepare(canvas, 13, 16);
  const bar = { kind: "map", state: "won", reason: "first", ...fields };
  const box = { x: 0, y: 0, width: 16, height: 13 };
  if (!fields.reason) drawBar(context, colors, bar, box);
  drawMarks(context, colors, bar, box);
  return canvas;
}
