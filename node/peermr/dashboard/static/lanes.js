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

// The spans of time in which a node was lost.
export function absences(node, events) {
  const spans = [];
  for (const { kind, at } of events.filter((event) => event.node === node)) {
    if (kind === "lost") spans.push({ start: at, end: Infinity });
    else if (kind === "joined" && spans.length) spans.at(-1).end = at;
  }
  return spans;
}
