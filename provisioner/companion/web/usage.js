// What each owner's workspaces have used.

import * as api from "./api.js";
import { h } from "./dom.js";
import { count, duration, number, size } from "./format.js";
import { empty, hint, notice, title } from "./widgets.js";

const PERIODS = [[1, "24 hours"], [7, "7 days"], [30, "30 days"], [400, "All"]];

const daysOf = (app) => app.query.days ?? 7;

export const loadUsage = (app, signal) => api.read("/dashboard/usage", { days: daysOf(app) }, signal);

export function usage(app) {
  const choose = (days) => {
    app.query.days = days;
    app.refresh();
  };
  const choice = ([days, label]) => h("button", { type: "button", "aria-pressed": String(days === daysOf(app)), onclick: () => choose(days) }, label);
  return h("div.stack", { key: "usage" },
    title("Usage", "What each owner's sandboxes have used.", h("div.segments", { role: "group", "aria-label": "Period" }, PERIODS.map(choice))),
    app.missing && notice("bad", h("p", app.missing)),
    app.page && (app.page.owners.length ? table(app.page) : empty("chart", "Nothing was used", h("p", "A workspace that only talks uses nothing. One that wakes appears here, under its owner."))));
}

function table({ owners, left_out, total }) {
  const isAlone = owners.length === 1 && !left_out;
  const time = (ms) => (ms ? duration(ms) : "0 s");
  const row = (name, sum) => h("tr",
    h("th", { scope: "row" }, name),
    h("td.wide", sum !== total && !isAlone && h("progress", { value: sum.awake_ms, max: total.awake_ms || 1, "aria-label": "Share of the time awake" })),
    h("td", time(sum.awake_ms)), h("td", time(sum.cpu_ms)), h("td", number(sum.wakes)), h("td.wide", number(sum.workspaces)), h("td", size(sum.bytes)));
  const head = (text, look = "") => h(`th.${look}`, { scope: "col" }, text);
  return [
    h("section.card", { "aria-label": "Usage by owner" }, h("table.usage",
      h("thead", h("tr", head("Owner"), head("", "wide"), head("Awake"), head("CPU"), head("Wakes"), head("Workspaces", "wide"), head("Stored"))),
      h("tbody", owners.map(([owner, sum]) => row(owner ?? (isAlone ? "All workspaces" : h("span.hint", "No owner")), sum))),
      !isAlone && h("tfoot", row("Total", total)))),
    hint(left_out > 0 && `The total includes ${count(left_out, "more owner")}. `, "Stored is the workdirs and the homes as last measured."),
  ];
}
