// What the drawings share: sharp pixels and the theme's colours.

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
