// How an event of the timeline reads, in any list.

import { h } from "./dom.js";
import { badge, code } from "./widgets.js";

const WAKES = { initialize: "on request", prewarm: "at the start (prewarm)" };
const SLEEPS = {
  idle: "after being idle",
  pool: "to make room for another",
  share: "to give way to another owner, which ended its jobs",
  close: "when it was closed",
  operator: "at the operator's request",
  shutdown: "when napbox stopped",
  reset: "to be reset",
  replace: "to be replaced",
  destroy: "to be destroyed",
  hide: "in order to hide a new file",
  protect: "since it kept changing a protected file",
};
const CUTS = {
  events: "Earlier events are missing. The timeline keeps the last 5,000 calls, or fewer on a crowded server.",
  checkpoints: "From here back, changes cannot be undone. Their checkpoints were purged, or dropped for room.",
  overload: "Some events are missing here. They came faster than they could be stored.",
};
const known = (reasons, subject) => Object.hasOwn(reasons, subject) && reasons[subject];

export function wakeReason(subject) {
  const server = /^discovery of (.*)/s.exec(subject)?.[1];
  return known(WAKES, subject) || (server ? h("span", "to list the tools of ", code(server)) : h("span", "for ", code(subject)));
}

export const sleepReason = (subject) => known(SLEEPS, subject) || `(${subject})`;

/** `text` says what happened, `verdict` how it ended, and `note` anything more. */
export function describe(event) {
  const { kind, subject, outcome, remark } = event;
  const line = (symbol, tone, what, rest, note) => ({ symbol, tone, text: [h("b", what), rest && " ", rest], note });
  switch (kind) {
    case "wake": {
      const [symbol, tone, what] = { ok: ["sun", "good", "Woke"], running: ["spinner", "busy", "Waking"], failed: ["alert", "bad", "Failed to wake"] }[outcome] ?? ["alert", "warn", "Did not wake"];
      return line(symbol, tone, what, wakeReason(subject), tone === "warn" ? "It was stopped, or napbox was, before it was ready" : remark);
    }
    case "sleep":
      return line("moon", "busy", "Went to sleep", sleepReason(subject), remark);
    case "loss":
      return line("alert", "bad", "Lost its sandbox", subject === "unrecorded" && "some time after this, as when napbox is killed");
    case "reset":
      return line("reset", "warn", "Reset", `by the ${subject}`);
    case "cut":
      return { symbol: "clock", tone: "warn", text: known(CUTS, subject) };
    case "change":
      if (subject === "background") return line("file", "calm", "Files changed", "between calls");
      if (subject === "undo") return line("reset", "busy", "Undid", undid(event));
      return line("reset", "busy", "Restored", remark.startsWith("before-") ? `to before checkpoint ${remark.slice("before-".length)}` : `checkpoint ${remark}`);
    default:
      return describeCall(event);
  }
}

function undid({ undid, remark }) {
  if (!undid || ["undo", "restore"].includes(undid.tool)) return undid ? `the ${undid.tool} in checkpoint ${remark}` : `checkpoint ${remark}`;
  return undid.tool ? h("span", undid.tool, " ", code(undid.subject), ` (checkpoint ${remark})`) : `changes between calls (checkpoint ${remark})`;
}

function describeCall({ subject, outcome, about, remark, exit_code }) {
  const [symbol, tone, verdict] = {
    ok: /(held|refused)$/.test(remark) ? ["alert", "warn", remark] : [remark && exit_code !== 0 ? "clock" : "check", "calm", remark || null],
    running: ["spinner", "busy", "Running"],
    failed: ["cross", "bad", remark || (exit_code ? `Exit code ${exit_code}` : "Failed")],
    unfinished: ["stop", "warn", "Cut short"],
    unknown: ["alert", "warn", "Outcome unknown"],
  }[outcome];
  const note = { unfinished: "It was cancelled or interrupted, and may have done part of its work", unknown: "napbox ended or hung while it ran" }[outcome];
  return { symbol, tone, text: [h("b.tool", subject), " ", code(about)], verdict: verdict && badge(verdict, tone), note };
}
