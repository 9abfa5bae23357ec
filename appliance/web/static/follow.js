// Follows the station's status. A status is believed for TRUST_MS from when it was asked for, and no longer: silence
// needs no event to be noticed. Asking, unlike a stream, holds none of a browser's six connections to a host.

import { get } from "./api.js";

const TRUST_MS = 2000;
const GONE = "The station does not answer. What is shown below is out of date.";

// `show` gets each status. While the station is lost, it gets the last one with the state "lost".
export function follow(everyMs, show) {
  let last = { notices: [] };
  let trustedUntil = performance.now() + TRUST_MS;
  const lose = () => show({ ...last, state: "lost", step: "", reason: GONE });
  let expiry = setTimeout(lose, TRUST_MS);

  async function ask() {
    const asked = performance.now();
    try {
      last = await get("/api/status", AbortSignal.timeout(TRUST_MS));
      trustedUntil = asked + TRUST_MS;
      clearTimeout(expiry);
      expiry = setTimeout(lose, trustedUntil - performance.now());
      if (performance.now() < trustedUntil) show(last);
    } catch (error) {
      if (error.status === 401) location.reload();
      lose();
    } finally {
      setTimeout(ask, asked + everyMs - performance.now());
    }
  }

  // A hidden tab's timers run late, so it is checked before it is seen again.
  document.addEventListener("visibilitychange", () => performance.now() >= trustedUntil && lose());
  ask();
}
