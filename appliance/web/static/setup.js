// The set-up page: the live picture with its exposure and focus, the inspected area, and the capture of parts.

import { askForToken, getAsOperator, post, unlocked } from "./api.js";
import { bar } from "./charts.js";
import { ask } from "./dialog.js";
import { card, chip, draw, el, number, svg } from "./dom.js";
import { frame, say } from "./frame.js";
import { viewer } from "./viewer.js";

const EVERY_MS = 250;
const STALE_S = 2;
const WAITING = "Waiting for a picture. The first on a new box can take a minute.";
const HINTS = {
  region: "Drag round all that is to be inspected.",
  mask: "Drag over what is to be ignored, or click its corners and then the first one again.",
};

const given = new URLSearchParams(location.search);
let shown = null;
let firstLook = true;
let painted = "";
let saving = Promise.resolve();
let wake = () => {};

const plain = (id, text, onclick, attributes = {}) => el("button", { id, type: "button", onclick, ...attributes }, text);
const tick = (id, text, checked = false) => {
  const input = el("input", { id, type: "checkbox", checked, onchange: () => wake() });
  return { input, node: el("label", { class: "tick" }, input, text) };
};
const percent = (share) => (share == null ? "–" : `${number(100 * share, share > 0 && share < 0.01 ? 2 : 1)}%`);

const camera = el("select", { id: "camera", "aria-label": "Camera", hidden: true, onchange: () => wake() });
const tool = el("select", { id: "tool", "aria-label": "What a drag does", onchange: () => (picture.dropDraft(), wake()) },
  Object.entries({ move: "Move", region: "Draw the region", mask: "Draw a mask" }).map(([value, text]) => el("option", { value }, text)));
const hold = tick("hold", "Hold"), burnt = tick("burnt", "Burnt-out pixels", true), found = tick("found", "Outline", true);
const everyCamera = tick("every-camera", "On every camera");
everyCamera.node.hidden = true;
const picture = viewer({ tool: () => tool.value, drawn: saveArea, moved: () => wake() });
const zoom = el("span", { id: "magnification", class: "note" }), caption = el("p", { id: "caption", class: "caption" });
const cover = el("div", { id: "cover", class: "empty" }), warning = el("p", { id: "warning", role: "alert", hidden: true });
const histogram = el("div", { id: "histogram" }), focus = el("div", { id: "focus" }), strips = el("div", { id: "strips" });
const hint = el("p", { id: "hint", class: "note" }), areaText = el("pre", { id: "area" });
const folder = el("input", { id: "folder", maxlength: 48, value: given.get("folder"), onchange: rememberFolder });
const parts = el("input", { id: "parts", type: "number", min: 1, max: 1000, value: 1, required: true });
const totals = el("p", { id: "captured", class: "note" }), progress = el("p", { id: "progress", role: "status" });

const terms = () => ({ camera: camera.value || given.get("camera") || "", folder: folder.value.trim() });
const capturing = () => (everyCamera.input.checked && !hold.input.checked ? "" : shown.camera);

async function act(route, body) {
  await post(`/api/setup/${route}`, body).then(({ text }) => say(text), (error) => say(error.message, true));
  wake();
}

function rememberFolder() {
  history.replaceState(null, "", `?${new URLSearchParams({ folder: folder.value.trim() })}`);
  wake();
}

// The area is taken as drawn at once, and saved in order. So a mask that is drawn quickly does not replace the last.
function saveArea({ region, mask }) {
  shown.area = { ...shown.area, region, mask };
  if (shown.frame) picture.show(shown.frame, shown.area);
  const body = { ...terms(), region, mask };
  saving = saving.then(() => act("area", body));
}

function capture(sorting) {
  if (!hold.input.checked && !parts.reportValidity()) return;
  const which = hold.input.checked ? { frame: shown.frame?.number } : { parts: parts.valueAsNumber };
  return act("capture", { ...terms(), camera: capturing(), sorting, ...which });
}

async function undo() {
  const { saved, sorting } = shown.capture;
  if (await ask("Delete the last capture?", el("p", {}, `It saved ${saved} frames as ${sorting}.`, shown.cameras.length > 1 && " If it was on every camera, all their frames are deleted."))) await act("capture/undo", { camera: shown.camera });
}

// A double click is one click.
const once = (action) => (event) => event.detail < 2 && action();
const good = plain("good", "Good", once(() => capture("good")), { class: "pass" });
const bad = plain("bad", "Bad", once(() => capture("bad")), { class: "reject" });
const stop = plain("stop", "Stop", () => act("capture/stop", { camera: shown.camera }), { hidden: true });
const undoing = plain("undo", "Delete the last capture", undo, { hidden: true });
const noRegion = plain("no-region", "Clear the region", () => saveArea({ ...shown.area, region: null }));
const noMask = plain("no-mask", "Remove the last mask", () => saveArea({ ...shown.area, mask: shown.area.mask.slice(0, -1) }));
const areaCard = card("area", "Inspected area", areaText);
for (const node of [tool, noRegion, noMask, areaCard]) node.hidden = true;
const controls = el("fieldset", { id: "controls", disabled: true },
  el("div", { class: "scroll" },
    card("exposure", "Exposure", histogram),
    card("sharpness", "Focus", focus, plain("reset-peak", "Reset the peak", () => act("peak", { camera: terms().camera })), strips),
    areaCard),
  card("capture", "Capture for teaching",
    el("div", { class: "pair" }, el("label", {}, "Folder", folder), el("label", {}, "Next parts", parts)),
    everyCamera.node, el("div", { class: "pair verdicts" }, good, bad), progress, el("div", { class: "pair" }, stop, undoing), totals));

// Counts are on a logarithmic scale, or the background would hide the part.
function drawHistogram({ histogram: counts, level, burnt_share }) {
  const most = Math.log1p(Math.max(...counts));
  const column = (count, x) => `M${x} 64h1v${(-64 * Math.log1p(count) / most).toFixed(1)}h-1z`;
  return [
    svg("svg", { viewBox: "0 0 256 64", preserveAspectRatio: "none", role: "img", "aria-label": "Histogram" },
      svg("path", { d: counts.slice(0, 254).map(column).join("") }),
      svg("path", { class: "burnt", d: counts.slice(254).map((count, x) => column(count, 254 + x)).join("") })),
    el("p", { class: "reading" }, el("span", {}, "Mean level ", el("b", { id: "level" }, number(level))),
      el("span", {}, "Burnt out ", el("b", { id: "burnt-share" }, percent(burnt_share)))),
  ];
}

const drawFocus = ([figure, peak]) => [
  el("p", { class: "reading" }, el("b", { id: "figure" }, number(figure, 1)), el("span", {}, "Peak ", el("b", { id: "peak" }, number(peak, 1)))),
  bar(peak ? figure / peak : 0, figure >= 0.97 * peak ? "pass" : "fault"),
];

const drawStrips = (readings) => readings.length > 0 && el("table", {},
  el("tr", {}, ["Strip", "Level", "Burnt out", "Edge, px"].map((title) => el("th", {}, title))),
  readings.map(({ angle_deg, level, burnt_share, edge_px }) =>
    el("tr", {}, [`${angle_deg}°`, number(level), percent(burnt_share), number(edge_px, 1)].map((text) => el("td", {}, text)))));

function drawProgress(last) {
  if (!last) return null;
  const { sorting, parts: wanted, saved, missed, rejected, doubtful, warning: why, stopped, running } = last;
  const cautions = [
    stopped && `It ended early: ${stopped}.`,
    missed > 0 && `${missed} could not be saved.`,
    sorting === "good" && rejected > 0 && `The station rejected ${rejected} of them: look at those before you teach.`,
    doubtful > 0 && `${doubtful} are unfit to teach from (${why}).`,
  ].filter(Boolean);
  return [`${running ? "Capturing" : "Captured"} ${saved} of ${wanted} as ${sorting}. `, cautions.length > 0 && el("b", {}, cautions.join(" "))];
}

function drawCaption({ width, height, item, verdict, reason, age }) {
  return [
    verdict && [chip(verdict), el("b", {}, `Item ${item}`)],
    el("span", { class: "note" }, [`${width} x ${height}`, reason].filter(Boolean).join(" · ")),
    age && el("b", { id: "age" }, age),
  ];
}

function show() {
  controls.disabled = false;
  const { frame: seen, area, capture: last } = shown;
  draw(camera, shown.cameras, (names) => names.map((name) => el("option", { selected: name === shown.camera }, name)));
  camera.hidden = everyCamera.node.hidden = shown.cameras.length < 2;
  tool.hidden = areaCard.hidden = !area;
  if (!area) tool.value = "move";
  noRegion.hidden = tool.value !== "region";
  noMask.hidden = tool.value !== "mask";
  draw(hint, HINTS[tool.value]);
  draw(areaText, area?.yaml);
  folder.placeholder = shown.folder.name;
  draw(totals, `${shown.folder.path.replace(/.*\/(?=captures\/)/, "")} holds ${shown.folder.good} good and ${shown.folder.bad} bad.`);
  draw(progress, last, drawProgress);
  draw(good, hold.input.checked ? "This is good" : "Good");
  draw(bad, hold.input.checked ? "This is bad" : "Bad");
  good.disabled = bad.disabled = !!last?.running || (hold.input.checked && !seen);
  parts.disabled = hold.input.checked;
  stop.hidden = !last?.running;
  undoing.hidden = !last || last.running;
  warning.textContent = [shown.file_mistake, seen?.warning].filter(Boolean).join(" ");
  warning.hidden = !warning.textContent;
  if (!seen) return;
  picture.show(seen, area);
  picture.node.classList.toggle("bare", !found.input.checked);
  const age = hold.input.checked ? "Held" : seen.age_s > STALE_S && `${number(seen.age_s)} s old`;
  draw(caption, { width: seen.width, height: seen.height, item: seen.item, verdict: seen.verdict, reason: seen.reason, age }, drawCaption);
  draw(zoom, `${number(100 * picture.scale())}%`);
  draw(histogram, seen.number, () => drawHistogram(seen));
  draw(focus, [seen.focus, shown.peak], drawFocus);
  draw(strips, seen.strips, drawStrips);
}

// Only what can be seen is fetched, at about the screen's resolution.
async function paint() {
  const window = picture.window(), { width, height } = picture.node.getBoundingClientRect();
  const side = Math.max(64, Math.round(1.5 * devicePixelRatio * Math.max(width, height)));
  const wanted = `${new URLSearchParams({ camera: shown.camera, frame: shown.frame.number, window, side, burnt: burnt.input.checked })}`;
  if (wanted === painted) return;
  await picture.paint(await (await getAsOperator(`/api/setup/picture?${wanted}`)).blob(), window);
  painted = wanted;
}

// Resolves to what stands in place of the picture, if anything does.
async function refresh() {
  controls.disabled ||= !unlocked();
  if (!unlocked()) return "locked";
  if (firstLook) draw(cover, WAITING);
  firstLook = false;
  try {
    const saved = saving;
    await saved;
    const reply = await (await getAsOperator(`/api/setup?${new URLSearchParams({ ...terms(), hold: hold.input.checked })}`)).json();
    if (saved !== saving) return ""; // The area has been drawn on since.
    shown = reply;
    show();
    if (!shown.frame) return WAITING;
    await paint();
  } catch (error) {
    // The folder's name may be the mistake, so it can still be changed.
    controls.disabled = false;
    if (!shown) good.disabled = bad.disabled = true;
    if (error.status !== 404) return error.message;
  }
  return "";
}

async function follow() {
  for (;;) {
    const pause = new Promise((resolve) => setTimeout((wake = resolve), EVERY_MS));
    if (!document.hidden) {
      const why = await refresh();
      cover.hidden = !why;
      draw(cover, why, (text) => (text === "locked" ? plain("unlock", "Unlock with the operator's token", () => askForToken(true), { class: "primary" }) : text));
    }
    await pause;
  }
}

await frame({
  kind: "line",
  content: [
    el("section", { class: "card live" },
      el("div", { class: "tools" }, camera, tool, noRegion, noMask,
        plain("zoom-out", "−", () => picture.zoomBy(0.5), { "aria-label": "Zoom out" }),
        plain("zoom", "+", () => picture.zoomBy(2), { "aria-label": "Zoom in" }),
        zoom, hold.node, burnt.node, found.node),
      el("div", { id: "stage" }, picture.node, hint, warning, cover), caption),
    controls,
  ],
});
follow();
