// All that waits for the operator: requests, each with what it would allow, and plans.

import * as api from "./api.js";
import { toast } from "./dialogs.js";
import { h } from "./dom.js";
import { ago, link, planLink, sentence } from "./format.js";
import { icon } from "./icons.js";
import { button, card, diff, empty, hint, notice, requestText, title } from "./widgets.js";

const KINDS = {
  power: ["server", "A configuration file asks for more"],
  file: ["file", "A change to a protected file"],
  host: ["globe", "A host"],
  key: ["key", "A key for a host"],
};
const APPLIES = { next_wake: "An approval holds from the next wake.", restart: "An approval holds once napbox is restarted." };

export const waiting = ({ counts, requests }) => counts.approvals + requests.length;

export async function loadInbox(_, signal) {
  const lists = await Promise.all([{}, { approved: true }].map((query) => api.read("/v1/requests", query, signal)));
  return { requests: lists[0].requests, approved: lists[1].requests };
}

export function inbox(app) {
  const { requests, approved } = app.page ?? {};
  const answer = (label, { id }, verb, { body = {}, ...look } = {}) => {
    const send = async () => {
      const answered = await api.post(`/v1/requests/${id}/${verb}`, body).finally(app.refresh);
      toast(`${verb === "approve" ? "Approved" : "Denied"}: ${answered.subject}`);
    };
    return button(label, () => app.once(`request ${id}`, send), { kind: "small", disabled: app.busy.has(`request ${id}`), ...look });
  };
  const origin = ({ workspace, created }) => [workspace && [h("a.link", { href: link(workspace) }, workspace), " · "], ago(Date.parse(created))];
  const request = (one) => h("article.request", { key: one.id, "aria-label": one.subject },
    h("span.orb.warn", icon(KINDS[one.kind][0])),
    h("div.lines.whole", h("strong", one.subject), h("small", KINDS[one.kind][1], " · ", origin(one))),
    h("div.body",
      h("p.prose", requestText(one.description)),
      one.diff && diff(one.diff),
      APPLIES[one.applies] && hint(APPLIES[one.applies]),
      one.kind === "host" && hint("Approve is for this workspace alone. The second button is for every workspace with the same configuration file."),
      h("div.actions",
        answer("Approve", one, "approve", { symbol: "check", kind: "small.primary" }),
        one.kind === "host" && answer("Approve for this configuration", one, "approve", { body: { always: true } }),
        answer("Deny", one, "deny"))));
  const grant = (one) => h("div.row", { key: one.id },
    icon(KINDS[one.kind][0]),
    h("span.lines.whole", h("span", one.description), h("small", origin(one))),
    answer("Take back", one, "deny"));
  const advice = h("p", "A request appears here when a sandbox wants a host or a key, changes a protected file, or a configuration file asks for more.");
  return h("div.stack", { key: "inbox" },
    title("Inbox", "Nothing here is allowed until you approve it."),
    app.missing && notice("bad", h("p", app.missing)),
    requests?.length > 0 && card("Requests", null, requests.map(request)),
    plansToApprove(app),
    requests?.length === 0 && !app.list.approvals.length && empty("inbox", "Nothing waits for you", advice),
    approved?.length > 0 && card("Approved hosts and keys", null, approved.map(grant)));
}

export function plansToApprove({ list: { approvals, counts } }) {
  const row = ({ workspace, plan }) => h("a.row", { key: `${workspace} ${plan.id}`, href: planLink(workspace, plan) },
    icon(plan.kind),
    h("span.lines", h("strong", plan.goal), h("small", `${sentence(plan.kind)} ${plan.id} in ${workspace}`)),
    h("small", ago(plan.updated_ms)),
    icon("forward"));
  const part = counts.approvals > approvals.length && h("small", `${approvals.length} of ${counts.approvals}`);
  return approvals.length > 0 && card("Waiting for your approval", part, approvals.map(row));
}
