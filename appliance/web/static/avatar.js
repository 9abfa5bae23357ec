// The one figure that stands for everybody. Its parts are the zones of `vision.zones`; left and right are its own.
// `unseen` are the parts that the scanner does not cover. Nothing is ever found in the soles.

import { svg } from "./dom.js";

const HALF = {
  chest: "M102 77H126Q144 77 142 97L136 151H102Z",
  waist: "M102 155H135.5Q133 175 137 195Q141 212 140 226H102Z",
  thigh: "M102 230H140Q141 270 135 310H108Q103 270 102 230Z",
  shin: "M108 314H135Q137 360 130 410L138 423Q140 430 132 430H115Q110 430 111 422Q107 360 108 314Z",
  arm: "M146 86Q158 90 162 110L190 230Q195 252 184 254Q175 255 171 234L143 126Z",
  soles: "M109 433H140V439H109Z",
};

export function avatar(side, marked = [], unseen = []) {
  const look = (name) => marked.includes(name) ? "marked" : unseen.includes(name.split(" ").at(-1)) && "unseen";
  const zone = (name) => ({ "data-zone": name, class: look(name) });
  const half = (hand) => svg("g", { transform: (hand === "left") !== (side === "front") && "matrix(-1 0 0 1 200 0)" },
    Object.entries(HALF).map(([part, d]) => svg("path", { d, ...zone(`${side} ${hand} ${part}`) })));
  return svg("svg", { viewBox: "0 0 200 440", class: "avatar", role: "img", "aria-label": `Generic figure, ${side}` },
    svg("ellipse", { cx: 100, cy: 41, rx: 25, ry: 31, ...zone(`${side} head`) }), half("left"), half("right"));
}
