// The baggage lane's page. While an alarm stands, it shows the last bag held, whatever has passed since.

import { challenge } from "./challenge.js";
import { card } from "./dom.js";
import { exhibits } from "./exhibits.js";
import { button, frame, order } from "./frame.js";
import { tiles } from "./tiles.js";

const figures = tiles("bags", "Cleared"), bags = exhibits("No bag to show");
let item = null;
const acknowledge = button("acknowledge", "Acknowledge", () => order("acknowledge", { item }), true);
const test = challenge();

frame({
  kind: "baggage",
  everyMs: 250,
  buttons: [test.button, acknowledge],
  content: [card("exhibits", "Bag", bags.nodes), figures.cards],
  show(status) {
    item = status.item;
    acknowledge.disabled = status.state !== "alarm";
    const held = [...status.rejects, ...status.faults].sort((a, b) => b.item - a.item);
    bags.show(status.state === "alarm" ? held.find((bag) => bag.item === item) : status.latest, held.slice(0, 6));
    test.show(status);
    figures.show(status);
  },
});
