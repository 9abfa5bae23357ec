// The line's page.

import { challenge } from "./challenge.js";
import { classBars, defectMap } from "./charts.js";
import { askFor } from "./dialog.js";
import { card, clock, draw, el, keyOf, measured, periodOf } from "./dom.js";
import { exhibits } from "./exhibits.js";
import { button, frame, order } from "./frame.js";
import { askForLot } from "./lots.js";
import { tiles } from "./tiles.js";

const figures = tiles("parts", "Yield"), rejects = exhibits();
const classes = el("div", { id: "classes" }), map = el("div", { id: "map" }), fault = el("p", { id: "fault", class: "note" });
const dimensions = el("p", { id: "dimensions", class: "note" });
const acknowledge = button("acknowledge", "Acknowledge", () => order("acknowledge"));
const reset = button("reset", "Lane is clear: reset", () => order("reset"), true);
let present = "";
const lot = button("lot", "New lot", async () => {
  const value = await askForLot(present);
  if (value !== null) await order("lot", { value });
});
const test = challenge("Count the bin", () =>
  askFor("End the challenge", "How many of its parts lie in the reject bin?", { type: "number", min: 0, required: true }));

frame({
  kind: "line",
  buttons: [acknowledge, reset, test.button, lot],
  content: [
    figures.cards,
    card("exhibits", "Last rejects", rejects.nodes, dimensions, fault),
    card("classes", "Rejects by class", classes),
    card("places", "Where defects lie", map),
  ],
  advice: ({ stopped }) => stopped && "Press the reset button at the line. This page cannot start the belt.",
  show(status) {
    present = status.lot;
    acknowledge.hidden = !status.buzzer;
    reset.hidden = status.state !== "alarm" || !!status.stopped;
    acknowledge.disabled = reset.disabled = lot.disabled = false;
    test.show(status);
    figures.show(status);
    rejects.show(status.rejects.find((shown) => shown.pictures.length) ?? status.rejects[0], status.rejects,
      status.period ? `No rejects ${periodOf(status)}` : "Reading the journal");
    draw(classes, status.classes, classBars);
    draw(map, status.map, defectMap);
    draw(dimensions, status.latest, (last) =>
      last && Object.keys(last.dimensions).length > 0 && [`Last part, ${keyOf(last)}, in mm: `, measured(last)]);
    draw(fault, status.faults[0], (last) => last && [el("b", {}, `Last fault, ${clock(last.at)}: `), last.reason]);
  },
});
