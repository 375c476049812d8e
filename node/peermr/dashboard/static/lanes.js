// Arranges attempts for the timeline: a row for each node, with a lane for each busy slot.

// Start and end times come from different readings of a clock, and may overlap a little.
const SLACK_SECONDS = 0.002;

// Returns rows of { node, bars, lanes }, and gives each bar its `lane` within its row.
export function arrange(bars, nodes) {
  const rows = new Map(nodes.map((node) => [node, { node, bars: [], laneEnds: [] }]));
  for (const bar of bars.toSorted((a, b) => a.start - b.start)) {
    if (!rows.has(bar.node)) rows.set(bar.node, { node: bar.node, bars: [], laneEnds: [] });
    const row = rows.get(bar.node);
    const free = row.laneEnds.findIndex((end) => end <= bar.start + SLACK_SECONDS);
    bar.lane = free < 0 ? row.laneEnds.length : free;
    row.laneEnds[bar.lane] = bar.end ?? Infinity;
    row.bars.push(bar);
  }
  return [...rows.values()]
    .map(({ node, bars, laneEnds }) => ({ node, bars, lanes: Math.max(laneEnds.length, 1) }))
    .sort((a, b) => a.node.localeCompare(b.node, "en", { numeric: true }));
}

// The attempt that an arrow key leads to: along a row, or the nearest in time of another row.
export function neighbour(rows, bar, key) {
  const used = rows.filter((row) => row.bars.length);
  if (!bar) return used[0]?.bars[0];
  const at = used.findIndex((row) => row.node === bar.node);
  const step = key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1;
  if (key === "ArrowLeft" || key === "ArrowRight")
    return used[at].bars[used[at].bars.indexOf(bar) + step] ?? bar;
  const distance = (other) => Math.abs(other.start - bar.start);
  return used[at + step]?.bars.reduce((a, b) => (distance(b) < distance(a) ? b : a)) ?? bar;
}

// The spans of time in which a node was lost.
export function absences(node, events) {
  const spans = [];
  for (const { kind, at } of events.filter((event) => event.node === node)) {
    if (kind === "lost") spans.push({ start: at, end: Infinity });
    else if (kind === "joined" && spans.length) spans.at(-1).end = at;
  }
  return spans;
}
