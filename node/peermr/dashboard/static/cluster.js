// The coordinator, the nodes, and what has happened to them.

import { badge, byId, element, keyed, meter, show } from "./dom.js";
import { clock, plural } from "./format.js";

export function showCluster({ coordinator, term, problem, nodes, events }) {
  const live = nodes.filter((node) => node.alive).length;
  byId("coordinator").hidden = false;
  show("coordinator", [coordinator, term, live, nodes.length, !problem], () => [
    element("span.faint", problem ? "Last coordinator" : "Coordinator"),
    element("b.mono", coordinator),
    badge(`term ${term}`, "coordinator"),
    problem
      ? badge("out of touch", "lost")
      : badge(
          `${live} of ${plural(nodes.length, "node")} alive`,
          live < nodes.length ? "lost" : "alive",
        ),
  ]);
  const role = ({ address, alive }) =>
    !alive ? "lost" : problem ? "unknown" : address === coordinator ? "coordinator" : "alive";
  show("nodes", [nodes, coordinator, !problem], () =>
    nodes.map((node) => keyed(node.address, nodeItem(node, role(node)))),
  );
  show("events", events, () =>
    events.length
      ? events.map(eventItem).reverse()
      : element("li.faint", "No node has come or gone."),
  );
}

function nodeItem({ address, alive, info, busy_slots, problem }, role) {
  return element(
    "li",
    element("div.row", element("span.mono", address), badge(role)),
    info &&
      element(
        "div.row.faint",
        element("span", `pid ${info.pid}`),
        alive && element("span", `${busy_slots}/${info.slots} slots`),
      ),
    info &&
      element(
        "div.faint",
        `peermr ${info.peermr}, Python ${info.python}${info.plain_core ? ", plain core" : ""}`,
      ),
    meter("map", info?.slots, busy_slots),
    problem && element("p.note", problem),
  );
}

function eventItem({ at, kind, node, term }) {
  const what = { elected: `won term ${term}`, lost: "lost", joined: "joined" }[kind];
  const item = element("li", element("time", clock(at)), element("span", `${node} ${what}`));
  return keyed([at, kind, node].join(), item);
}
