// The audit trail's page.

import { date, el } from "./dom.js";
import { frame } from "./frame.js";
import { listing, period } from "./listing.js";

const { nodes, search } = listing({
  route: "events",
  fields: period(),
  columns: {
    Time: (row) => date(row.at),
    Epoch: (row) => `${row.epoch}`,
    Event: (row) => el("b", {}, row.kind),
    Detail: (row) => row.text,
    By: (row) => row.actor,
  },
});
await frame({ content: nodes });
search();
