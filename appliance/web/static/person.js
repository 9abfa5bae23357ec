// The screen that the person in the booth sees. It says what to do, and never what was found or where.

import { signInFromAddress } from "./api.js";
import { avatar } from "./avatar.js";
import { draw, el, svg } from "./dom.js";
import { follow } from "./follow.js";

const sign = (d) => () => svg("svg", { viewBox: "0 0 100 100", class: "sign" },
  svg("circle", { cx: 50, cy: 50, r: 46 }), svg("path", { d }));
const pose = () => avatar("front"), bar = sign("M28 50H72");
const PROMPTS = {
  ready: [sign("M50 73V28M32 45L50 27L68 45"), "Please step in", "One person at a time"],
  entering: [pose, "Stand on the mat", "Feet a little apart"],
  posing: [pose, "Stand like this", "Arms a little away from your sides"],
  scanning: [pose, "Hold still", "Scanning"],
  open: [sign("M28 52L43 67L73 35"), "Thank you", "Please go through"],
  held: [sign("M40 32V68M60 32V68"), "Please wait", "An attendant will be with you"],
  marks: [pose, "Stand on the marks", "The attendant will scan you again"],
  hands: [pose, "Keep your hands closer", "The attendant will scan you again"],
  still: [pose, "Please stand still", "The attendant will scan you again"],
  layers: [pose, "Take off coats and vests", "An attendant will be with you"],
  vacating: [sign("M50 27V72M32 55L50 73L68 55"), "Please step out", "The way you came in"],
  closed: [bar, "Out of service", "Please see the attendant"],
  lost: [bar, "Out of service", "This screen has lost the station. Please see the attendant"],
};

// How the reason for a fault begins, if the person can do something about it.
const CURES = {
  "off the marks": "marks", "outside the picture": "hands", "the person moved": "still", "partly hidden": "layers",
};

function promptFor({ state, step, shown }) {
  if (state === "lost") return "lost";
  const cure = step === "held" && shown?.verdict === "fault" &&
    Object.keys(CURES).find((cause) => shown.reason.startsWith(cause));
  if (cure) return CURES[cure];
  if (state === "ready" && step in PROMPTS) return step;
  return ["held", "vacating"].includes(step) ? step : "closed";
}

await signInFromAddress();
const main = el("main", { role: "status" });
document.body.append(main, el("footer", {}, "No picture of your body is shown or kept."));
follow(200, (status) => {
  const prompt = promptFor(status);
  Object.assign(document.body.dataset, { state: status.state, prompt });
  draw(main, prompt, () => {
    const [picture, title, detail] = PROMPTS[prompt];
    return [picture(), el("div", {}, el("h1", { id: "state" }, title), el("p", {}, detail))];
  });
});
