// What the drawings share: sharp pixels, the theme's colours and a tooltip.

import { byId } from "./dom.js";

const COLORS = [
  "card",
  "well",
  "line",
  "ink",
  "faint",
  "accent",
  "map",
  "reduce",
  "lost",
  "failed",
  "stopped",
  "heat",
];

export function palette() {
  const style = getComputedStyle(document.body);
  return Object.fromEntries(COLORS.map((name) => [name, style.getPropertyValue(`--${name}`)]));
}

// Clears the canvas, and returns a context that draws in CSS pixels.
export function prepare(canvas, height, width = canvas.clientWidth) {
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  context.textBaseline = "middle";
  return context;
}

export function label(context, text, x, y, color, align = "left") {
  context.fillStyle = color;
  context.textAlign = align;
  context.fillText(text, x, y);
}

export function onAppearanceChange(redraw) {
  addEventListener("resize", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
}

// `describe(x, y)` gives the text for a point of the canvas, or nothing.
export function addTooltip(canvas, describe) {
  const tooltip = byId("tooltip");
  canvas.addEventListener("pointerleave", () => (tooltip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    const text = describe(event.offsetX, event.offsetY);
    tooltip.hidden = !text;
    if (!text) return;
    tooltip.textContent = text;
    const room = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
    tooltip.style.left = `${Math.max(Math.min(event.clientX + 12, room), 0)}px`;
    tooltip.style.top = `${Math.max(event.clientY - tooltip.offsetHeight - 10, 0)}px`;
  });
}
