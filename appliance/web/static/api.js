// Talks to the station. The operator's token stays in this browser, and travels only in a header.

import { ask } from "./dialog.js";
import { el } from "./dom.js";

const PROXY_ERRORS = [502, 503, 504];

// Resolves to the response, if it is a success.
export async function request(path, options) {
  const response = await fetch(path, options).catch(() => null);
  if (!response || PROXY_ERRORS.includes(response.status)) throw new Error("The station does not answer.");
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({ error: `The request failed, with status ${response.status}.` }));
  throw Object.assign(new Error(answer.error), { status: response.status });
}

const call = async (path, options) => (await request(path, options)).json();

export const get = (path, signal) => call(path, { signal });

const send = (path, token, body) =>
  call(path, {
    method: "POST",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

export const unlocked = () => localStorage.getItem("token") !== null;

export function lock() {
  localStorage.removeItem("token");
  localStorage.removeItem("operator");
}

// The cookie goes too, so a page that needs a token asks for one again.
export async function signOut() {
  lock();
  await call("/api/session", { method: "DELETE" });
  location.reload();
}

// Gives whether the token is the operator's, and throws if it is nobody's.
export async function signIn(token) {
  const { operator } = await send("/api/session", token.trim(), {});
  if (operator) localStorage.setItem("token", token.trim());
  return operator;
}

// A launcher hands the token over in the fragment, which is never sent to a server. It takes the place of any that
// was stored, except on the person's screen: that has no button, and may share its browser with the operator's.
export async function signInFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  history.replaceState(null, "", location.pathname + location.search);
  if (location.pathname !== "/person") localStorage.removeItem("token");
  return signIn(token).then(() => true, () => false);
}

// A launcher's address may be given to a page that is already open.
addEventListener("hashchange", () => location.hash.includes("token=") && location.reload());

// Resolves to whether a good token was given.
export function askForToken(toAct) {
  const token = el("input", { type: "password", name: "token", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const name = el("input", { name: "operator", maxlength: 64 });
  const fields = [
    el("p", {}, "On the box, ", el("code", {}, "linesift page STATION.yaml"), " prints it."),
    el("label", {}, "Token", token),
    el("label", {}, "Your name, for the audit trail (optional)", name),
  ];
  return ask(toAct ? "Operator's token" : "Sign in", fields, async () => {
    try {
      if (!(await signIn(token.value)) && toAct) return "That token can only look.";
    } catch (error) {
      return error.status === 401 ? "That token was not accepted." : error.message;
    }
    localStorage.setItem("operator", name.value.trim());
  });
}

// For what only the operator may see. Resolves to the response.
export async function getAsOperator(path) {
  try {
    return await request(path, { headers: { Authorization: `Bearer ${localStorage.getItem("token")}` } });
  } catch (error) {
    if (error.status === 401) lock();
    throw error;
  }
}

export async function post(path, body) {
  if (!unlocked() && !(await askForToken(true))) throw new Error("Nothing was done: it needs the operator's token.");
  try {
    return await send(path, localStorage.getItem("token"), { ...body, operator: localStorage.getItem("operator") ?? "" });
  } catch (error) {
    if (error.status === 401) lock();
    throw error;
  }
}
