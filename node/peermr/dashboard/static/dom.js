// Builds the page. Strings become text nodes and never markup, whoever wrote them.

const shown = new Map();

export const byId = (id) => document.getElementById(id);

// `name` is a tag with classes, as in "span.badge.lost". Empty children are left out.
export function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

// Names an item of a list, so that it keeps its element when others come, go or move.
export function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

// `build` makes a draft, and the page is changed only where it differs from that. So a click, the
// focus or a selection outlasts a refresh. A draft's listeners would be lost: put them on `id`.
export function show(id, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(id) !== key) {
    shown.set(id, key);
    updateChildren(byId(id), element("div", build(data)));
  }
}

function updateChildren(parent, draft) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const children = [...draft.childNodes].map((wanted) => {
    const existing = spare.get(identity(wanted))?.shift();
    return existing ? update(existing, wanted) : wanted;
  });
  for (const left of [...spare.values()].flat()) left.remove();
  // Moving an element takes the focus from it, so the others move around the one that has it.
  let place = parent.firstChild;
  for (const child of children) {
    if (child === place || child.contains(document.activeElement)) place = child.nextSibling;
    else parent.insertBefore(child, place);
  }
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;

function update(node, wanted) {
  if (node instanceof Text) {
    // Appending leaves a selection as it is.
    if (wanted.data.startsWith(node.data)) node.appendData(wanted.data.slice(node.length));
    else node.data = wanted.data;
    return node;
  }
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (value === node.getAttribute(name) || name === "open") continue; // the reader sets `open`
    if (name === "style") node.style.cssText = value; // the page's policy forbids the attribute
    else if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  updateChildren(node, wanted);
  return node;
}

export const badge = (text, tone = text) => element(`span.badge.${tone}`, text);

// Each row is a name and a value. Those without a value are left out.
export function facts(rows) {
  const given = rows.filter(([, value]) => value);
  return element(
    "dl.facts",
    given.flatMap(([name, value]) => [element("dt.faint", name), element("dd", value)]),
  );
}

export function meter(tone, total, ...amounts) {
  const pieces = amounts.map((amount) => {
    const piece = element("span");
    piece.style.width = `${total ? (100 * amount) / total : 0}%`;
    return piece;
  });
  return element(`div.meter.${tone}`, pieces);
}
