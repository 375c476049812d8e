// The clients that make calls.

import { byId, element, keyed, meter, show } from "./dom.js";
import { count, plural } from "./format.js";

export function showCalls({ callers }) {
  byId("calls-section").hidden = !callers.length;
  show("calls", callers, () => callers.map(callerItem));
}

function callerItem({ id, name, slots, done, running, waiting }) {
  const figures = `${count(done)} done, ${count(running)} running, ${count(waiting)} waiting, on ${plural(slots, "slot")}`;
  const item = element(
    "li",
    element("div.heading", element("b", name), element("span.faint", figures)),
    meter("map", done + running + waiting, done, running),
  );
  return keyed(id, item);
}
