// The line's page.

import { challenge } from "./challenge.js";
import { classBars, defectMap } from "./charts.js";
import { askFor } from "./dialog.js";
import { card, clock, draw, el } from "./dom.js";
import { exhibits } from "./exhibits.js";
import { button, frame, order } from "./frame.js";
import { tiles } from "./tiles.js";

const figures = tiles("parts", "Yield"), rejects = exhibits("No rejects yet");
const classes = el("div", { id: "classes" }), map = el("div", { id: "map" }), fault = el("p", { id: "fault", class: "note" });
const acknowledge = button("acknowledge", "Acknowledge", () => order("acknowledge"));
const reset = button("reset", "Lane is clear: reset", () => order("reset"), true);
const lot = button("lot", "New lot", async () => {
  const value = await askFor("New lot", "Its name, which is stamped on every part from now on", { maxlength: 128 });
  if (value !== null) order("lot", { value });
});
const test = challenge("Count the bin", () =>
  askFor("End the challenge", "How many of its parts lie in the reject bin?", { type: "number", min: 0, required: true }));

frame({
  kind: "line",
  buttons: [acknowledge, reset, test.button, lot],
  content: [
    figures.cards,
    card("exhibits", "Last rejects", rejects.nodes, fault),
    card("classes", "Rejects by class", classes),
    card("places", "Where defects lie", map),
  ],
  show(status) {
    acknowledge.hidden = !status.buzzer;
    reset.hidden = !["alarm", "fault"].includes(status.state);
    acknowledge.disabled = reset.disabled = lot.disabled = false;
    test.show(status);
    figures.show(status);
    rejects.show(status.rejects.find((shown) => shown.picture) ?? status.rejects[0], status.rejects);
    draw(classes, status.classes, classBars);
    draw(map, status.map, defectMap);
    draw(fault, status.faults[0], (last) => last && [el("b", {}, `Last fault, ${clock(last.at)}: `), last.reason]);
  },
});
