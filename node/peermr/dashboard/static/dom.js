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

// Rebuilds only when `data` has changed, so that focus and selected text survive a refresh.
export function show(id, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(id) !== key) {
    shown.set(id, key);
    byId(id).replaceChildren(...[build(data)].flat().filter(Boolean));
  }
}

export const badge = (text, tone = text) => element(`span.badge.${tone}`, text);

export function meter(tone, total, ...amounts) {
  const pieces = amounts.map((amount) => {
    const piece = element("span");
    piece.style.width = `${total ? (100 * amount) / total : 0}%`;
    return piece;
  });
  return element(`div.meter.${tone}`, pieces);
}
