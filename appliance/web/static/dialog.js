// Questions to the operator. The browser's own prompt would stop the page, which would then go on showing green.

import { el } from "./dom.js";

// Resolves to whether it was answered. `objection` may say why an answer will not do.
export function ask(title, fields, objection = () => "") {
  const problem = el("p", { class: "problem", role: "alert" });
  async function submit(event) {
    event.preventDefault();
    problem.textContent = (await objection()) ?? "";
    if (!problem.textContent) dialog.close("answered");
  }
  const dialog = el("dialog", {}, el("form", { onsubmit: submit }, el("h2", {}, title), fields, problem,
    el("div", { class: "buttons" },
      el("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      el("button", { class: "primary" }, "Continue"))));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "answered");
  }));
}

// Resolves to the text given, or to null.
export async function askFor(title, label, attributes = {}) {
  const input = el("input", attributes);
  return (await ask(title, el("label", {}, label, input))) ? input.value : null;
}
