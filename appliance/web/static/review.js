// The review page: an operator confirms or corrects each kept picture's verdict, labels and boxes.

import { get, post } from "./api.js";
import { ask } from "./dialog.js";
import { card, chip, date, el, empty, grounds, keyOf, number } from "./dom.js";
import { closeUp, editor } from "./editor.js";
import { frame, say } from "./frame.js";
import { lotChoice } from "./lots.js";

const QUEUES = {
  "Rejects to review": "verdict=reject&reviewed=false",
  "Faults to review": "verdict=fault&reviewed=false",
  "Sampled passes": "verdict=pass&reviewed=false",
  Reviewed: "reviewed=true",
};
const NO_BOX = "The export for training leaves out a reject with no box. Cancel, and draw one if the defect can be seen.";
// A picture takes no verdict until it has been up this long, so a double click cannot review one unseen.
const LOOK_MS = 400;

const which = el("select", { id: "which", "aria-label": "Queue", onchange: () => refill() },
  Object.entries(QUEUES).map(([text, value]) => el("option", { value }, text)));
const lot = lotChoice(new URLSearchParams(location.search).get("lot"), { onchange: () => refill() });
const count = el("p", { id: "count", class: "note" }), older = el("button", { id: "older", hidden: true }, "Show older");
const queue = el("div", { id: "queue", class: "scroll" }), stage = el("div", { id: "stage" }), panel = el("div", { id: "panel" });
const suggestions = el("datalist", { id: "labels" }), known = new Set();
const exporting = el("button", { id: "export", onclick: exportReviewed }, "Export for training");
let jobs = [], cameras = [];
let requests = 0;

// An item with pictures from several cameras has a key for each, such as "3-1042 head".
const keyOfKept = (kept) => keyOf(kept) + (kept.others.length ? ` ${kept.camera}` : "");

function addressOf(key, tail = "") {
  const [item, camera] = key.split(" ");
  return `/api/kept/${item.replace("-", "/")}${tail}${camera ? `?camera=${camera}` : ""}`;
}

function otherCamera(kept, { camera, verdict, frame }) {
  return el("button", { onclick: () => openByKey(`${keyOf(kept)} ${camera}`) },
    el("img", { src: frame, alt: "" }), el("span", {}, chip(verdict), " ", camera));
}

function learn(labels) {
  for (const label of labels) known.add(label);
  suggestions.replaceChildren(...[...known].sort().map((value) => el("option", { value })));
}

function close(text) {
  stage.replaceChildren(empty(text));
  panel.replaceChildren();
}

const modelsBoxes = ({ findings }) => findings.filter(({ box }) => box).map(({ label, box }) => ({ label, box }));

// A review as good has no boxes, so the model's are there again for whoever changes it back.
function open(kept) {
  const boxes = structuredClone(kept.review?.verdict === "reject" ? kept.review.boxes : modelsBoxes(kept));
  const list = el("div", { id: "boxes" });
  const verdicts = el("fieldset", { class: "pair verdicts", disabled: true },
    el("button", { id: "good", class: "pass", onclick: () => save("pass") }, "Good"),
    el("button", { id: "bad", class: "reject", onclick: () => save("reject") }, "Reject"));
  const marking = editor(kept, boxes, {
    newLabel: () => boxes.at(-1)?.label ?? "",
    changed: () => relist(),
    slipped: () => say("That drag was too small, and changed nothing. Zoom in for a small defect.", true),
    loaded: () => setTimeout(() => (verdicts.disabled = false), LOOK_MS),
  });

  const relist = () => list.replaceChildren(...boxes.map((marked) => el("div", {},
    closeUp(marked.box),
    el("input", {
      value: marked.label, list: "labels", maxlength: 64, placeholder: "label", "aria-label": "Label",
      onfocus: () => marking.show(marked),
      oninput(event) {
        marked.label = event.target.value.trim();
        marking.redraw();
      },
    }),
    el("button", { class: "remove", onclick: () => marking.remove(marked) }, "Remove"))));

  async function save(verdict) {
    if (verdict === "reject" && boxes.some(({ label }) => !label)) return say("Give every box a label.", true);
    if (verdict === "reject" && !boxes.length && !(await ask("Reject with no box?", el("p", {}, NO_BOX)))) return;
    verdicts.disabled = true;
    try {
      const review = { verdict, boxes: verdict === "pass" ? [] : boxes, replaces: kept.review?.at ?? null };
      const saved = await post(addressOf(keyOfKept(kept), "/review"), review);
      learn(boxes.map(({ label }) => label));
      await afterSaving(saved);
    } catch (error) {
      verdicts.disabled = false;
      if (error.status !== 409) return say(error.message, true);
      await openByKey(keyOfKept(kept));
      say(`Not saved: ${error.message} That review is shown now. Save again to replace it.`, true);
    }
  }

  stage.replaceChildren(marking.node);
  panel.replaceChildren(el("div", {},
    el("p", { class: "caption" }, chip(kept.verdict), el("b", { id: "open" }, keyOfKept(kept))),
    el("p", { class: "note" }, [grounds(kept), date(kept.at), kept.lot, kept.model].filter(Boolean).join(" · ")),
    kept.review && el("p", { id: "reviewed" }, chip(kept.review.verdict), ` by ${kept.review.actor}, ${date(kept.review.at)}`),
    list,
    el("p", { class: "note" }, "Drag to add a box, to move one, or to pull a corner."),
    el("div", { class: "pair" },
      el("button", { onclick: () => marking.zoomBy(0.5) }, "Zoom out"),
      el("button", { id: "zoom", onclick: () => marking.zoomBy(2) }, "Zoom in")),
    el("div", { class: "views" }, kept.views.map((src, view) => el("img", { src, alt: `View ${view + 1}, unrolled` }))),
    el("div", { id: "others", class: "views" }, kept.others.map((other) => otherCamera(kept, other)))),
    verdicts);
  relist();
  for (const entry of queue.children) entry.setAttribute("aria-current", entry.dataset.key === keyOfKept(kept));
  queue.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

// An item whose boxes the export cannot use stays open. Otherwise the one after it in the queue is next.
async function afterSaving(saved) {
  const { verdict, boxes } = saved.review, done = `${keyOfKept(saved)} is saved as ${verdict === "pass" ? "good" : "a reject"}`;
  if (saved.left_out) say(`${done}, but the export will leave it out: ${saved.left_out}.`, true);
  else say(`${done}.`);
  if (saved.left_out && boxes.length) return open(saved);
  const entry = [...queue.children].find((one) => one.dataset.key === keyOfKept(saved));
  if (!entry) return open(saved);
  if (!entry.nextSibling && !older.hidden) await older.onclick();
  const next = entry.nextSibling ?? entry.previousSibling;
  if (which.value === QUEUES.Reviewed) entry.replaceWith(entryOf(saved));
  else entry.remove();
  if (!next) return refill();
  await Promise.all([openByKey(next.dataset.key), getPage({ last: 1 })]);
}

// An item is read when it is opened, since somebody else may have reviewed it since the queue was.
const openByKey = (key) => get(addressOf(key)).then(open, (error) => close(error.message));

function entryOf(kept) {
  const decision = kept.review && [chip(kept.review.verdict), " ", [...new Set(kept.review.boxes.map(({ label }) => label))].join(", ")];
  return el("button", { "data-key": keyOfKept(kept), onclick: () => openByKey(keyOfKept(kept)) },
    el("b", {}, keyOfKept(kept)), " ", decision ?? grounds(kept), el("small", {}, date(kept.at)));
}

async function getPage(terms) {
  const page = await get(`/api/kept?${which.value}&${new URLSearchParams({ lot: lot.value, ...terms })}`);
  count.textContent = `${number(page.count)} in this queue`;
  return page;
}

async function extend(before = "") {
  older.hidden = true;
  const asked = ++requests, page = await getPage({ before });
  if (asked !== requests) return;
  learn(page.kept.flatMap((one) => [...one.findings, ...(one.review?.boxes ?? [])]).map(({ label }) => label));
  if (!before) queue.replaceChildren();
  queue.append(...page.kept.map(entryOf));
  older.hidden = !page.older;
  older.onclick = () => extend(page.older).catch((error) => say(error.message, true));
}

async function refill(wanted = null) {
  try {
    await extend();
    const key = wanted ?? queue.firstChild?.dataset.key;
    if (key) await openByKey(key);
    else close("Nothing here to review");
  } catch (error) {
    close(error.message);
  }
}

// A refusal is shown in the dialog. The download itself is left to the browser, so that it may have any size.
async function exportReviewed() {
  const job = el("select", { name: "job" }, el("option", { value: "" }, "any job"), jobs.map(([value, name]) => el("option", { value }, name)));
  const camera = el("select", { name: "camera" }, cameras.map((name) => el("option", {}, name)));
  const since = el("input", { name: "since", placeholder: "such as 30d, or 2027-03-01" });
  const address = () => `/api/kept.zip?${new URLSearchParams({ lot: lot.value, job: job.value, camera: camera.value, since: since.value.trim() })}`;
  const fields = [
    el("p", {}, `The reviewed pictures of ${lot.value ? `lot ${lot.value}` : "every lot"}, as a labelled folder in a ZIP file.`),
    jobs.length > 1 && el("label", {}, "Job", job),
    cameras.length > 1 && el("label", {}, "Camera", camera),
    el("label", {}, "Only those taken since (optional)", since),
  ];
  let items = 0;
  const check = () => get(`${address()}&check=true`).then((reply) => void (items = reply.items), (error) => error.message);
  if (!(await ask("Export for training", fields, check))) return;
  el("a", { href: address(), download: "" }).click();
  say(`Exporting ${number(items)} reviewed items.`);
}

await frame({
  content: [card("queue", "Kept pictures", which, lot, count, queue, older, exporting), el("section", { class: "card" }, stage), card("panel", "Your verdict", panel, suggestions)],
  show(status) {
    jobs = status.jobs.map((job) => [job, status.job_names[job] ?? `${job}`]);
    cameras = status.cameras;
    const fresh = Object.keys(status.classes).filter((label) => label !== "(other)" && !known.has(label));
    if (fresh.length) learn(fresh);
  },
});
refill(/^\d+-\d+$/.exec(new URLSearchParams(location.search).get("item"))?.[0]);
