// Builds nodes. A string always becomes a text node, so nothing that a user wrote is ever read as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...nodes(children));
  return node;
}

const nodes = (children) => [children].flat(3).filter((child) => child !== false && child != null);

export const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const drawn = new WeakMap();

// Draws `data` into `node` unless it is already there: a page that has not changed costs its browser nothing.
export function draw(node, data, render = (text) => text) {
  const key = JSON.stringify(data) ?? "";
  if (drawn.get(node) === key) return;
  drawn.set(node, key);
  node.replaceChildren(...nodes(render(data)));
}

export const card = (name, title, ...children) => el("section", { class: `card ${name}` }, el("h2", {}, title), children);

export const empty = (text) => el("p", { class: "empty" }, text);

export const number = (value, digits = 0) =>
  value == null ? "–" : value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });

export const clock = (at) => new Date(at).toLocaleTimeString("en-GB");

export const date = (at) => `${new Date(at).toLocaleDateString("sv")} ${clock(at)}`;

export const chip = (verdict) => el("span", { class: `chip ${verdict}` }, verdict);

export const grounds = (judged) => judged.reason || judged.findings.map((finding) => finding.label).join(", ");

// A part's dimensions. One that is out of tolerance is also among its findings.
export const measured = ({ dimensions, findings }) => Object.entries(dimensions).map(([name, mm]) =>
  el("span", { class: findings.some(({ label }) => label === name) ? "dimension out" : "dimension" }, `${name} `, el("b", {}, number(mm, 4))));

export const keyOf = ({ epoch, item }) => `${epoch}-${item}`;

// What the figures of a status cover.
export function periodOf({ period }) {
  if (!period) return "";
  return [period.lot && `in lot ${period.lot}`, period.since && `since ${date(period.since).slice(0, -3)}`].filter(Boolean).join(" ");
}
