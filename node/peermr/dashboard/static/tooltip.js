// Says what lies under the pointer in a drawing.

import { byId } from "./dom.js";

const tooltip = byId("tooltip");
const describers = new Map();
let pointer = null;

// `describe(x, y)` gives the text for a point of the canvas, or nothing.
export const addTooltip = (canvas, describe) => describers.set(canvas, describe);

// Call it whenever the page changes, since the pointer may then rest on something else.
export function showTooltip() {
  const target = pointer && document.elementFromPoint(pointer.x, pointer.y);
  const box = target?.getBoundingClientRect();
  const text = describers.get(target)?.(pointer.x - box.left, pointer.y - box.top);
  tooltip.hidden = !text;
  if (!text) return;
  tooltip.textContent = text;
  const room = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
  tooltip.style.left = `${Math.max(Math.min(pointer.x + 12, room), 0)}px`;
  tooltip.style.top = `${Math.max(pointer.y - tooltip.offsetHeight - 10, 0)}px`;
}

function moveTo(point) {
  pointer = point;
  showTooltip();
}

addEventListener("pointermove", ({ x, y }) => moveTo({ x, y }));
addEventListener("pointerout", () => moveTo(null));
