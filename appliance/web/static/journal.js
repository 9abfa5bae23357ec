// The journal's search page.

import { get } from "./api.js";
import { chip, date, el, grounds, number } from "./dom.js";
import { frame } from "./frame.js";
import { field, listing, period } from "./listing.js";

const VERDICTS = ["pass", "reject", "fault"];
// Where decimals have a comma, spreadsheets expect semicolons.
const DECIMAL_COMMA = (0.5).toLocaleString().includes(",");
const csv = el("a", { id: "csv", class: "button", download: true }, "Export CSV"), totals = el("div", { id: "totals" });
let pictured = false;

function gap({ epoch, first, last, since, until, reason }) {
  const ids = first <= last ? `${epoch}-${first} to ${epoch}-${last}` : "items not counted";
  return el("li", {}, `${date(since)} until ${until ? date(until) : "now"}, ${ids}: ${reason}`);
}

async function total(terms, signal) {
  csv.href = `/api/items.csv?${terms}&semicolons=${DECIMAL_COMMA}`;
  totals.replaceChildren("Counting…");
  try {
    const { counts, classes, gaps, gap_count } = await get(`/api/summary?${terms}`, signal);
    totals.replaceChildren(
      ...VERDICTS.map((verdict) => el("span", {}, el("b", {}, number(counts[verdict])), " ", chip(verdict))),
      ...Object.entries(classes).map(([label, count]) => el("span", { class: "note" }, `${label} ${number(count)}`)),
      gap_count ? el("details", {}, el("summary", {}, `Gaps in the record: ${gap_count}`), el("ul", {}, gaps.map(gap))) : "");
  } catch (error) {
    if (!signal.aborted) totals.replaceChildren(`No totals: ${error.message}`);
  }
}

const { nodes, search } = listing({
  route: "items",
  first: "since=8h",
  fields: [
    period(),
    el("label", {}, "Verdict", el("select", { name: "verdict" },
      el("option", { value: "" }, "any"), VERDICTS.map((verdict) => el("option", {}, verdict)))),
    field("Class", "class"), field("Lot", "lot"), field("Tag", "tag"),
  ],
  extras: csv,
  above: totals,
  searched: total,
  columns: {
    Time: (row) => date(row.at),
    Item: ({ epoch, item, verdict }) =>
      pictured && verdict !== "pass" ? el("a", { href: `/review?item=${epoch}-${item}` }, `${epoch}-${item}`) : `${epoch}-${item}`,
    Verdict: (row) => [chip(row.verdict), row.sample && ` challenge: ${row.sample}`],
    Reason: grounds,
    Score: (row) => number(row.score, 2),
    ms: (row) => number(row.latency_ms),
    Lot: (row) => row.lot,
    Tag: (row) => row.tag,
    Model: (row) => row.model,
  },
});

let begun = false;
frame({
  content: nodes,
  show({ kind }) {
    pictured = kind !== "kiosk";
    if (!begun) search();
    begun = true;
  },
});
