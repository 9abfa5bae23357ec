// The journal's search page.

import { get } from "./api.js";
import { chip, date, el, grounds, keyOf, measured, number } from "./dom.js";
import { frame } from "./frame.js";
import { field, listing, period } from "./listing.js";
import { lotChoice } from "./lots.js";

const VERDICTS = ["pass", "reject", "fault"];
// Where decimals have a comma, spreadsheets expect semicolons.
const DECIMAL_COMMA = (0.5).toLocaleString().includes(",");
const USUAL_PERIOD = "8h";
// Exporting searches first, so that the file, the form and the table agree.
const csv = el("a", { id: "csv", class: "button", download: true, onclick: () => table.search() }, "Export CSV");
const report = el("a", { id: "report", class: "button", download: true, onclick: () => table.search() }, "Report");
const totals = el("div", { id: "totals" });
const lot = lotChoice(new URLSearchParams(location.search).get("lot"), { onchange: showWholeLot });

// A period that nobody typed must not cut a lot short.
function showWholeLot() {
  const { since } = table.form.elements;
  if (lot.value && since.value === USUAL_PERIOD) since.value = "";
}

function gap({ epoch, first, last, since, until, reason }) {
  const ids = first <= last ? `${epoch}-${first} to ${epoch}-${last}` : "items not counted";
  return el("li", {}, `${date(since)} until ${until ? date(until) : "now"}, ${ids}: ${reason}`);
}

function aimExport() {
  csv.href = `/api/items.csv?${table.terms()}&semicolons=${DECIMAL_COMMA}`;
  // A report is of a whole lot or period, whatever verdict, class or tag is searched for.
  const whole = [...table.terms()].filter(([name]) => ["since", "until", "lot"].includes(name));
  report.href = `/api/report.html?${new URLSearchParams(whole)}`;
}

async function total(terms, signal) {
  aimExport();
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

const table = listing({
  route: "items",
  first: `since=${USUAL_PERIOD}`,
  fields: [
    period(),
    el("label", {}, "Verdict", el("select", { name: "verdict" },
      el("option", { value: "" }, "any"), VERDICTS.map((verdict) => el("option", {}, verdict)))),
    field("Class", "class"), el("label", {}, "Lot", lot), field("Tag", "tag"),
  ],
  extras: [csv, report],
  above: totals,
  searched: total,
  columns: {
    Time: (row) => date(row.at),
    Item: (row) => (row.kept ? el("a", { href: `/review?item=${keyOf(row)}` }, keyOf(row)) : keyOf(row)),
    Verdict: (row) => [chip(row.verdict), row.sample && ` challenge: ${row.sample}`],
    Reason: grounds,
    mm: measured,
    Score: (row) => number(row.score, 2),
    ms: (row) => number(row.latency_ms),
    Lot: (row) => row.lot,
    Job: (row) => row.job_name ?? row.job,
    Tag: (row) => row.tag,
    Model: (row) => row.model,
  },
});

table.form.addEventListener("change", aimExport);
await frame({ content: table.nodes });
table.search();
