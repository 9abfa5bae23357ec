// The kiosk operator's screen: zones on a generic figure, and the two buttons.

import { avatar } from "./avatar.js";
import { challenge } from "./challenge.js";
import { card, draw, el, empty, keyOf } from "./dom.js";
import { button, frame, order } from "./frame.js";
import { tiles } from "./tiles.js";

const STEPS = {
  ready: "Ready", entering: "Entering", posing: "Posing", scanning: "Scanning", open: "Passed", vacating: "Leaving",
};
const HANDS = { front: ["R", "L"], back: ["L", "R"] };

const figures = tiles("people", "Passed");
const bodies = el("div", { id: "bodies" }), found = el("div", { id: "found" });
const unseen = el("p", { id: "unseen" });
let shown = {};
const clear = button("clear", "Clear", () => order("clear", shown), true);
const rescan = button("rescan", "Rescan", () => order("rescan", shown));

const body = (side, zones, unseen) => el("figure", {}, avatar(side, zones, unseen),
  el("figcaption", {}, el("span", {}, HANDS[side][0]), el("b", {}, side), el("span", {}, HANDS[side][1])));

function advice(held, step) {
  if (step !== "held") return "";
  if (!held.length) return "This person passed, and the door has locked again. Rescan to open it, or Clear.";
  if (held.at(-1).verdict !== "fault") return "";
  return held.some(({ findings }) => findings.length)
    ? "The last scan proved nothing, so the zones still stand. Rescan, or search by hand."
    : "Not screened. Rescan, or search by hand.";
}

function toCheck([held, step, crossings]) {
  const zones = held.flatMap((one) => one.findings.map(({ label, zone }) =>
    el("li", {}, el("b", {}, label), zone, el("small", {}, ` · ${keyOf(one)}`))));
  const crossed = step === "held" && crossings > 0 &&
    `The entry beam was crossed ${crossings === 1 ? "once" : `${crossings} times`}. This may be another person.`;
  const warnings = [crossed, advice(held, step)].filter(Boolean).map((text) => el("p", { class: "unproven" }, text));
  return zones.length || warnings.length ? [warnings, el("ul", {}, zones)] : empty("Nothing to check");
}

const test = challenge("Scan the phantom", () => "scan");

frame({
  kind: "kiosk",
  everyMs: 200,
  buttons: [test.button, rescan, clear],
  content: [card("bodies", "Zones", bodies, unseen), card("found", "To check", found), figures.cards],
  word(status) {
    if (status.step === "held") return status.shown?.verdict === "reject" ? "Search" : "Held";
    return status.state === "fault" ? "Out of service" : status.state !== "starting" && STEPS[status.step];
  },
  show(status) {
    shown = { epoch: status.epoch, item: status.item };
    document.body.dataset.step = status.step;
    clear.disabled = status.step !== "held";
    rescan.disabled = !["held", "vacating"].includes(status.step);
    const zones = status.held.flatMap(({ findings }) => findings.map(({ zone }) => zone));
    draw(bodies, [zones, status.unseen], () => Object.keys(HANDS).map((side) => body(side, zones, status.unseen)));
    unseen.textContent = status.unseen.length ? `Grey is not screened: ${status.unseen.join(", ")}` : "";
    draw(found, [status.held, status.step, status.crossings], toCheck);
    test.show(status);
    figures.show(status);
  },
});
