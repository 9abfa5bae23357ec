// What every operator's page has: the links, the state with its reason, the notices, and a line for answers.

import { askForToken, lock, post, signInFromAddress, signOut, unlocked } from "./api.js";
import { draw, el } from "./dom.js";
import { follow } from "./follow.js";

const RECORDS = { "/journal": "Journal", "/audit": "Audit trail" };
const LINKS = {
  line: { "/": "Line", "/review": "Review", "/setup": "Set-up", ...RECORDS },
  baggage: { "/": "Lane", "/review": "Review", ...RECORDS },
  kiosk: { "/operator": "Operator", "/person": "Person", ...RECORDS },
};
const WORDS = { starting: "Starting", ready: "Running", fault: "Fault", alarm: "Alarm", lost: "Station lost" };

const answer = el("p", { id: "answer", role: "status", hidden: true });
let fading;

export function say(text, bad = false) {
  Object.assign(answer, { textContent: text, className: bad ? "bad" : "", hidden: !text });
  clearTimeout(fading);
  fading = setTimeout(() => (answer.hidden = true), bad ? 15000 : 5000);
}

export async function order(verb, terms = {}) {
  await post(`/api/orders/${verb}`, terms).then(({ text }) => say(text), (error) => say(error.message, true));
}

// A double click is one click, and so is a click while the last is still being carried out.
export function button(id, text, act, primary = false) {
  let busy = false;
  async function onclick(event) {
    if (busy || event.detail > 1) return;
    busy = true;
    try {
      await act();
    } finally {
      busy = false;
    }
  }
  return el("button", { id, type: "button", class: primary && "primary", disabled: true, onclick }, text);
}

// `show` gets each status that came from the station. `buttons` stand in the banner, and are off while it is lost.
// `word` may name the state, and `advice` adds a line to its reason.
export async function frame({ content, show = () => {}, buttons = [], everyMs = 500, word = () => null, advice = () => "", kind = null }) {
  await signInFromAddress();
  const name = el("strong"), links = el("nav"), facts = el("div", { class: "facts" });
  const key = el("button", { id: "key", onclick: () => (unlocked() ? lock() : askForToken(true)) });
  const leave = el("button", { id: "sign-out", onclick: () => signOut().catch((error) => say(error.message, true)) }, "Sign out");
  const state = el("h1", { id: "state" }, "Connecting"), reason = el("p", { id: "reason" });
  const notices = el("ul", { id: "notices" });
  document.body.append(
    el("header", {}, name, links, facts, key, leave),
    el("div", { id: "banner", role: "status" }, state, reason, el("div", { class: "buttons" }, buttons)),
    notices, el("main", {}, content), answer);

  follow(everyMs, (status) => {
    if (status.kind && status.kind !== (kind ??= status.kind)) location.reload();
    const title = (status.state !== "lost" && word(status)) || WORDS[status.state];
    document.body.dataset.state = status.state;
    document.title = `${title} · ${status.name || status.kind || "linesift"}`;
    draw(state, title);
    draw(reason, [status.reason, status.state !== "lost" && advice(status)], ([why, what]) => [why, !!what && el("b", { id: "advice" }, what)]);
    draw(key, unlocked() ? "Lock" : "Unlock");
    draw(notices, status.notices, (all) => all.map(({ topic, text, warning }) =>
      el("li", { class: warning && "warning" }, el("b", {}, topic), text)));
    if (status.kind) {
      draw(name, status.name || status.kind);
      draw(links, LINKS[kind] ?? RECORDS, (all) => Object.entries(all).map(([href, text]) =>
        el("a", { href, "aria-current": [location.pathname, `/${document.body.dataset.screen}`].includes(href) && "page" }, text)));
      draw(facts, { Lot: status.lot, Job: status.job_name || (status.jobs.length > 1 && `${status.job}`), Model: status.model }, (all) =>
        Object.entries(all).map(([label, value]) => !!value && el("span", {}, `${label} `, el("b", {}, value))));
      show(status);
    }
    if (status.state === "lost") for (const one of buttons) one.disabled = true;
  });
}
