// The coordinator, the nodes, and what has happened to them.

import { badge, byId, element, keyed, meter, show } from "./dom.js";
import { clock, plural, size } from "./format.js";

export function showCluster({ coordinator, term, problem, nodes, events, started_at }) {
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
  show("events", [events, started_at], () =>
    events.length
      ? events.map(eventItem).reverse()
      : element("li.faint", `None since the dashboard started, at ${clock(started_at)}.`),
  );
}

function nodeItem(node, role) {
  const { address, alive, info, builds, problem } = node;
  return element(
    "li",
    element("div.row", element("span.mono", address), badge(role)),
    info &&
      element(
        "div.faint",
        `pid ${info.pid}, peermr ${info.peermr}, Python ${info.python}`,
        info.plain_core && ", plain core",
      ),
    alive && info && freeRoom(node),
    builds > 0 && element("p.note", `Building ${plural(builds, "environment")}`),
    problem && element("p.note", problem),
  );
}

// A meter for each thing that the node offers to tasks, filled as far as they hold it.
function freeRoom({ info: { slots, memory_bytes, gpus }, free }) {
  const offers = [
    [slots, free.slots, `${free.slots} of ${plural(slots, "slot")}`],
    [memory_bytes, free.memory_bytes, size(free.memory_bytes)],
    [gpus, free.gpus, `${free.gpus} of ${plural(gpus, "GPU")}`],
  ];
  const meters = offers.map(
    ([total, left, text]) => total > 0 && element("div", text, meter("map", total, total - left)),
  );
  return element("div.room.faint", element("span", "Free:"), meters);
}

function eventItem({ at, kind, node, term }) {
  const what = { elected: `won term ${term}`, lost: "lost", joined: "joined" }[kind];
  const item = element("li", element("time", clock(at)), element("span", `${node} ${what}`));
  return keyed([at, kind, node].join(), item);
}
