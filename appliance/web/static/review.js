// The review page: an operator confirms or corrects each kept picture's verdict, labels and boxes.

import { get, post } from "./api.js";
import { card, chip, date, el, empty, grounds } from "./dom.js";
import { closeUp, editor } from "./editor.js";
import { frame, say } from "./frame.js";

const QUEUES = { "Rejects to review": "verdict=reject&reviewed=false", "Sampled passes": "verdict=pass&reviewed=false", Reviewed: "reviewed=true" };
// A picture takes no verdict until it has been up this long, so a double click cannot review one unseen.
const LOOK_MS = 400;
const keyOf = (kept) => `${kept.epoch}-${kept.item}`;

const which = el("select", { id: "which", "aria-label": "Queue", onchange: () => refill() },
  Object.entries(QUEUES).map(([text, value]) => el("option", { value }, text)));
const queue = el("div", { id: "queue", class: "scroll" }), stage = el("div", { id: "stage" }), panel = el("div", { id: "panel" });
const suggestions = el("datalist", { id: "labels" }), known = new Set();

function learn(labels) {
  for (const label of labels) known.add(label);
  suggestions.replaceChildren(...[...known].sort().map((value) => el("option", { value })));
}

function close(text) {
  stage.replaceChildren(empty(text));
  panel.replaceChildren();
}

function open(kept) {
  const boxes = structuredClone(kept.review?.boxes ?? kept.findings.filter(({ box }) => box).map(({ label, box }) => ({ label, box })));
  const list = el("div", { id: "boxes" });
  const verdicts = el("fieldset", { class: "pair verdicts", disabled: true },
    el("button", { id: "good", class: "pass", onclick: () => save("pass") }, "Good"),
    el("button", { id: "bad", class: "reject", onclick: () => save("reject") }, "Reject"));
  const marking = editor(kept, boxes, {
    newLabel: () => boxes.at(-1)?.label ?? "",
    changed: () => relist(),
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
    verdicts.disabled = true;
    try {
      await post(`/api/kept/${kept.epoch}/${kept.item}/review`, { verdict, boxes: verdict === "pass" ? [] : boxes });
    } catch (error) {
      verdicts.disabled = false;
      return say(error.message, true);
    }
    learn(boxes.map(({ label }) => label));
    say(`${keyOf(kept)} is saved as ${verdict === "pass" ? "good" : "a reject"}.`);
    await refill();
  }

  stage.replaceChildren(marking.node);
  panel.replaceChildren(el("div", {},
    el("p", { class: "caption" }, chip(kept.verdict), el("b", { id: "open" }, keyOf(kept))),
    el("p", { class: "note" }, [grounds(kept), date(kept.at), kept.lot, kept.model].filter(Boolean).join(" · ")),
    kept.review && el("p", { id: "reviewed" }, chip(kept.review.verdict), ` by ${kept.review.actor}, ${date(kept.review.at)}`),
    list,
    el("p", { class: "note" }, "Drag to add a box, to move one, or to pull a corner."),
    el("div", { class: "pair" },
      el("button", { onclick: () => marking.zoomBy(0.5) }, "Zoom out"),
      el("button", { id: "zoom", onclick: () => marking.zoomBy(2) }, "Zoom in")),
    el("div", { class: "views" }, kept.views.map((src, view) => el("img", { src, alt: `View ${view + 1}, unrolled` })))),
    verdicts);
  relist();
  for (const entry of queue.children) entry.setAttribute("aria-current", entry.dataset.key === keyOf(kept));
}

async function refill(wanted = null) {
  try {
    const { kept } = await get(`/api/kept?${which.value}`);
    learn(kept.flatMap((one) => [...one.findings, ...(one.review?.boxes ?? [])]).map(({ label }) => label));
    queue.replaceChildren(...kept.map((one) => el("button", { "data-key": keyOf(one), onclick: () => open(one) },
      el("b", {}, keyOf(one)), " ", grounds(one), el("small", {}, date(one.at)))));
    const first = wanted ? await get(`/api/kept/${wanted[1]}/${wanted[2]}`) : kept[0];
    if (first) open(first);
    else close("Nothing here to review");
  } catch (error) {
    close(error.message);
  }
}

await frame({
  content: [card("queue", "Kept pictures", which, queue), el("section", { class: "card" }, stage), card("panel", "Your verdict", panel, suggestions)],
  show(status) {
    const fresh = Object.keys(status.classes).filter((label) => label !== "(other)" && !known.has(label));
    if (fresh.length) learn(fresh);
  },
});
refill(/^(\d+)-(\d+)$/.exec(new URLSearchParams(location.search).get("item")));
