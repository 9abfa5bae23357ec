// One item shown large, and a strip of recent ones to choose from.

import { boxed } from "./charts.js";
import { chip, clock, draw, el, empty, grounds } from "./dom.js";

const CHOSEN_MS = 20000;
const keyOf = (shown) => `${shown.epoch}-${shown.item}`;

export function exhibits(nothing) {
  const large = el("div", { id: "large" }), strip = el("div", { id: "strip" });
  let thumbs = new Map(), chosen = null, chosenAt = 0;

  const showLarge = (shown) => draw(large, shown, () => !shown ? empty(nothing) : [
    boxed(shown),
    el("p", { class: "caption" }, chip(shown.verdict), el("b", {}, keyOf(shown)), el("span", {}, grounds(shown)),
      el("time", {}, clock(shown.at))),
  ]);

  function thumb(shown) {
    const choose = () => {
      [chosen, chosenAt] = [keyOf(shown), performance.now()];
      showLarge(shown);
    };
    return el("button", { class: `thumb ${shown.verdict}`, onclick: choose, title: grounds(shown) },
      boxed(shown, false), el("span", {}, grounds(shown)));
  }

  return {
    nodes: [large, strip],
    // A choice lapses, so that a screen on a wall goes back to the present. Thumbs are kept, and so fetched once.
    show(first, recent) {
      const choice = performance.now() - chosenAt < CHOSEN_MS && recent.find((shown) => keyOf(shown) === chosen);
      showLarge(choice || first);
      thumbs = new Map(recent.map((shown) => [keyOf(shown), thumbs.get(keyOf(shown)) ?? thumb(shown)]));
      draw(strip, [...thumbs.keys()], () => [...thumbs.values()]);
    },
  };
}
