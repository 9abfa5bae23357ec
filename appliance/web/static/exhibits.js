// One item shown large, and a strip of others to choose from.

import { boxed } from "./charts.js";
import { chip, clock, draw, el, empty, grounds, keyOf } from "./dom.js";

const CHOSEN_MS = 20000;

// Each camera's picture, with that camera's findings.
function byCamera(shown) {
  const own = (camera) => shown.findings.filter((finding) => (finding.camera ?? "main") === camera);
  return shown.pictures.length ? shown.pictures.map((one) => ({ ...one, findings: own(one.camera) })) : [shown];
}

function allPictures(shown) {
  const pictures = byCamera(shown);
  if (pictures.length === 1) return boxed(pictures[0]);
  return el("div", { class: "cameras" }, pictures.map((one) => el("figure", {}, boxed(one), el("figcaption", {}, one.camera))));
}

const telling = (shown) => byCamera(shown).find(({ findings }) => findings.length) ?? byCamera(shown)[0];

export function exhibits() {
  const large = el("div", { id: "large" }), strip = el("div", { id: "strip" });
  let thumbs = new Map(), choice = null, last = [];

  function thumb(shown) {
    function choose() {
      choice = { key: keyOf(shown), at: performance.now(), occasion: last[3] };
      show(...last);
    }
    return el("button", { class: `thumb ${shown.verdict}`, onclick: choose, title: grounds(shown), "data-key": keyOf(shown) },
      boxed(telling(shown), false), el("span", {}, el("b", {}, keyOf(shown)), " ", grounds(shown)));
  }

  // `first` is shown unless one of `others` was chosen. A choice ends when the `occasion` changes, and lapses, so that
  // a screen on a wall goes back to the present.
  function show(first, others, nothing, occasion = "") {
    last = [first, others, nothing, occasion];
    if (choice && (choice.occasion !== occasion || performance.now() - choice.at > CHOSEN_MS)) choice = null;
    const shown = others.find((one) => keyOf(one) === choice?.key) ?? first;
    draw(large, shown ?? nothing, () => !shown ? empty(nothing) : [
      allPictures(shown),
      el("p", { class: "caption" }, chip(shown.verdict), el("b", {}, keyOf(shown)), el("span", {}, grounds(shown)),
        shown.at && el("time", {}, clock(shown.at))),
    ]);
    // Thumbs are kept while they are the same, and so fetched once.
    thumbs = new Map(others.map((one) => [JSON.stringify(one), thumbs.get(JSON.stringify(one)) ?? thumb(one)]));
    draw(strip, [...thumbs.keys()], () => [...thumbs.values()]);
    // Every one is in view, however many there are.
    const columns = Math.max(2, Math.ceil(Math.sqrt(others.length / 1.5)));
    strip.style.setProperty("--columns", columns);
    strip.style.setProperty("--rows", Math.max(3, Math.ceil(others.length / columns)));
    for (const node of strip.children) node.setAttribute("aria-current", !!shown && node.dataset.key === keyOf(shown));
  }

  return { nodes: [large, strip], show };
}
