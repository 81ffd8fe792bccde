// A workspace's calls, wakes and sleeps.

import { h } from "./dom.js";
import { clock, day, duration } from "./format.js";
import { icon } from "./icons.js";
import { badge, button, code, empty } from "./widgets.js";

const PAGE = 100;
const ONE_BURST_US = 60e6;
const WAKES = { initialize: "on request", prewarm: "at the start (prewarm)" };
const SLEEPS = {
  idle: "after being idle",
  pool: "to make room for another",
  close: "when it was closed",
  reset: "to be reset",
  replace: "to be replaced",
};
const known = (reasons, subject) => Object.hasOwn(reasons, subject) && reasons[subject];

export const wakeReason = (subject) => known(WAKES, subject) || h("span", "for ", code(subject));
export const sleepReason = (subject) => known(SLEEPS, subject) || `(${subject})`;

/** Joins each workspace's calls that succeeded in a row and that `areAlike`. The first event gets all their `names`. */
export function condense(events, areAlike) {
  const [rows, last] = [[], new Map()];
  const isPlainCall = (event) => event?.kind === "call" && event.outcome === "ok";
  for (const event of events) {
    const row = last.get(event.workspace);
    if (isPlainCall(row) && isPlainCall(event) && areAlike(row, event)) {
      row.names.push(event.subject);
      row.took_us += event.took_us;
    } else {
      rows.push({ ...event, names: [event.subject] });
      last.set(event.workspace, rows.at(-1));
    }
  }
  return rows;
}

function calls(names) {
  const times = (name) => names.filter((other) => other === name).length;
  return [...new Set(names)].map((name) => h("span.called", code(name), times(name) > 1 && h("small", ` ×${times(name)}`)));
}

export function describe({ kind, subject, outcome, names }) {
  const isOk = outcome === "ok";
  switch (kind) {
    case "wake":
      return { symbol: isOk ? "sun" : "alert", tone: isOk ? "good" : "bad", text: [h("b", isOk ? "Woke " : "Did not wake "), wakeReason(subject)] };
    case "sleep":
      return { symbol: "moon", tone: "busy", text: [h("b", "Went to sleep "), sleepReason(subject)] };
    case "reset":
      return { symbol: "reset", tone: "warn", text: [h("b", "Reset "), `by the ${subject}`] };
    default:
      return { symbol: "call", tone: outcome === "failed" ? "bad" : "calm", text: [...calls(names), !isOk && badge(outcome === "failed" ? outcome : "cancelled")] };
  }
}

export function timeline(app, { events }) {
  if (!events.length) {
    return empty("clock", "Nothing has happened yet", h("p", "Each tool call appears here, and each wake with its reason. Arguments and results are never recorded."));
  }
  const dayOf = (event) => event && day(event.began_us / 1000);
  const rows = condense(events, (row, event) => row.subject === event.subject && row.began_us - event.began_us < ONE_BURST_US);
  const shown = rows.slice(0, app.rows ?? PAGE);
  const more = () => {
    app.rows = shown.length + 2 * PAGE;
    app.draw();
  };
  return h("section.card.timeline", { "aria-label": "Timeline" },
    shown.map((event, index) => [dayOf(event) !== dayOf(shown[index - 1]) && h("h2", dayOf(event)), entry(event)].filter(Boolean)),
    shown.length < rows.length && button("Show earlier", more, { kind: "quiet" }));
}

function entry(event) {
  const { symbol, tone, text } = describe(event);
  return h(`div.event.${event.kind}`, { key: `${event.kind} ${event.began_us}` },
    h("small", clock(event.began_us / 1000)),
    h(`span.orb.${tone}`, icon(symbol)),
    h("span.grow", text),
    h("small", ["call", "wake"].includes(event.kind) && duration(event.took_us / 1000)));
}
