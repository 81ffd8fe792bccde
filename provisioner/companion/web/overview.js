// The first page: all workspaces at a glance.

import { h } from "./dom.js";
import { describe } from "./event.js";
import { ago, count, link, number } from "./format.js";
import { icon } from "./icons.js";
import { plansToApprove, waiting } from "./inbox.js";
import { failedServers } from "./servers.js";
import { card, code, empty, hint, notice } from "./widgets.js";

export function overview(app) {
  const { counts, requests, events } = app.list;
  const asked = requests.length > 0 && notice("warn",
    h("p", h("b", count(requests.length, "request")), requests.length === 1 ? " waits for you." : " wait for you."),
    h("a.button.small", { href: "#inbox" }, "Review"));
  if (!counts.total) {
    return [asked, empty("moon", "All quiet",
      h("p", "A workspace appears here as soon as an agent uses it, and sleeps until a command needs its sandbox. To see one wake:"),
      h("pre", "napbox exec --workspace hello -- date"),
      h("p", "Beside a stdio server, this page needs the same ", code("--state-dir"), "."))];
  }
  const figure = (value, label, symbol, tone) =>
    h(`div.card.figure.${value ? tone : "calm"}`, h("span.orb", icon(symbol)), h("strong", number(value)), h("span", label));
  return h("div.stack", { key: "overview" },
    h("header.title", h("div", h("h1", "Overview"), hint("Looking at a workspace never wakes it."))),
    h("div.figures",
      figure(counts.awake, "awake", "sun", "good"),
      figure(counts.asleep, "asleep", "moon", "busy"),
      figure(waiting(app.list), "to approve", "inbox", "warn")),
    asked,
    plansToApprove(app),
    failedServers(app),
    card("Recent activity", null, events.length ? events.map(activity) : h("div.body", hint("Calls, wakes and sleeps appear here as they happen."))));
}

function activity(event) {
  const { workspace, kind, began_us, changes } = event;
  const { symbol, tone, text, verdict } = describe(event);
  return h("a.row.tight", { key: `${workspace} ${kind} ${began_us}`, href: link(workspace, "timeline", began_us) },
    h(`span.orb.${tone}`, icon(symbol)),
    h("strong.who", workspace),
    h("span.grow", text, changes && h("small", ` · ${changes}`)),
    verdict,
    h("small.when.wide", ago(began_us / 1000)));
}
