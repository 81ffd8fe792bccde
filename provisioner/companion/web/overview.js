// The first page: all workspaces at a glance.

import { h } from "./dom.js";
import { ago, link, number, planLink, sentence } from "./format.js";
import { icon } from "./icons.js";
import { failedServers } from "./servers.js";
import { condense, describe } from "./timeline.js";
import { card, code, empty, hint } from "./widgets.js";

const RECENT = 20;

export function overview(app) {
  const { counts, approvals, events } = app.list;
  if (!counts.total) {
    return empty("moon", "All quiet",
      h("p", "A workspace appears here as soon as an agent uses it, and sleeps until a command needs its sandbox. To see one wake:"),
      h("pre", "napbox exec --workspace hello -- date"),
      h("p", "Beside a stdio server, this page needs the same ", code("--state-dir"), "."));
  }
  const figure = (value, label, symbol, tone) =>
    h(`div.card.figure.${value ? tone : "calm"}`, h("span.orb", icon(symbol)), h("strong", number(value)), h("span", label));
  return h("div.stack", { key: "overview" },
    h("header.title", h("div", h("h1", "Overview"), hint("Looking at a workspace never wakes it."))),
    h("div.figures",
      figure(counts.awake, "awake", "sun", "good"),
      figure(counts.asleep, "asleep", "moon", "busy"),
      figure(counts.approvals, "to approve", "plan", "warn")),
    approvals.length > 0 && card("Waiting for your approval", null, approvals.map(approval)),
    failedServers(app),
    card("Recent activity", null, events.length ? condense(events, () => true).slice(0, RECENT).map(activity) : h("div.body", hint("Calls, wakes and sleeps appear here as they happen."))));
}

function approval({ workspace, plan }) {
  return h("a.row", { key: `${workspace} ${plan.id}`, href: planLink(workspace, plan) },
    icon(plan.kind),
    h("span.lines", h("strong", plan.goal), h("small", `${sentence(plan.kind)} ${plan.id} in ${workspace}`)),
    h("small", ago(plan.updated_ms)),
    icon("forward"));
}

function activity(event) {
  const { symbol, tone, text } = describe(event);
  return h("a.row.tight", { key: `${event.workspace} ${event.kind} ${event.began_us}`, href: link(event.workspace) },
    h(`span.orb.${tone}`, icon(symbol)),
    h("strong.who", event.workspace),
    h("span.grow", text),
    h("small", ago(event.began_us / 1000)));
}
