// The kiosk operator's screen: zones on a generic figure, and the two buttons.

import { avatar } from "./avatar.js";
import { challenge } from "./challenge.js";
import { card, draw, el, empty } from "./dom.js";
import { button, frame, order } from "./frame.js";
import { tiles } from "./tiles.js";

const STEPS = {
  ready: "Ready", entering: "Entering", posing: "Posing", scanning: "Scanning", open: "Passed", vacating: "Leaving",
};
const HANDS = { front: ["R", "L"], back: ["L", "R"] };

const figures = tiles("people", "Passed");
const bodies = el("div", { id: "bodies" }), found = el("div", { id: "found" });
let item = null;
const clear = button("clear", "Clear", () => order("clear", { item }), true);
const rescan = button("rescan", "Rescan", () => order("rescan", { item }));

const body = (side, zones) => el("figure", {}, avatar(side, zones),
  el("figcaption", {}, el("span", {}, HANDS[side][0]), el("b", {}, side), el("span", {}, HANDS[side][1])));

function findings(shown) {
  if (!shown) return empty("Nothing to check");
  if (shown.verdict === "fault") return el("p", { class: "unproven" }, "Not screened. Rescan, or search by hand.");
  return el("ul", {}, shown.findings.map(({ label, zone }) => el("li", {}, el("b", {}, label), zone)));
}
const test = challenge("Scan the phantom", () => "scan");

frame({
  kind: "kiosk",
  everyMs: 200,
  buttons: [test.button, rescan, clear],
  content: [card("bodies", "Zones", bodies), card("found", "To check", found), figures.cards],
  word(status) {
    if (status.step === "held") return status.shown?.verdict === "reject" ? "Search" : "Held";
    return status.state === "fault" ? "Out of service" : status.state !== "starting" && STEPS[status.step];
  },
  show(status) {
    item = status.item;
    document.body.dataset.step = status.step;
    clear.disabled = status.step !== "held";
    rescan.disabled = !["held", "vacating"].includes(status.step);
    draw(bodies, status.shown?.findings.map((finding) => finding.zone) ?? [], (zones) =>
      Object.keys(HANDS).map((side) => body(side, zones)));
    draw(found, status.shown, findings);
    test.show(status);
    figures.show(status);
  },
});
