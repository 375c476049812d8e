// The clients that make calls.

import { byId, element, keyed, meter, show } from "./dom.js";
import { count, plural } from "./format.js";

export function showCalls({ callers }) {
  byId("calls-section").hidden = !callers.length;
  show("calls", callers, () => callers.map(callerItem));
}

function callerItem({ id, name, slots, done, running, waiting }) {
  const figures = [
    `${count(done)} done`,
    running > 0 && `${count(running)} running on ${plural(slots, "slot")}`,
    waiting > 0 && `${count(waiting)} waiting`,
  ];
  const item = element(
    "li",
    element(
      "div.heading",
      element("b", name),
      element("span.faint", figures.filter(Boolean).join(", ")),
    ),
    meter("map", done + running + waiting, done, running),
  );
  return keyed(id, item);
}
