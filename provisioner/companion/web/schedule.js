// A mission's schedule, and whether it will really run.

import { ask, field } from "./dialogs.js";
import { h } from "./dom.js";
import { ago, count, duration, isPast, until } from "./format.js";
import { badge, button, card, code, hint } from "./widgets.js";

export const interval = ({ every_ms }) => duration(every_ms).replace(/^1 day$/, "day");

/** A word for its badge, the word's tone, and what happens next. */
function outlook({ state, schedule }, hasScheduler) {
  const { next_ms, paused_by, is_imported, failures_in_a_row: failures } = schedule;
  if (is_imported) return ["paused", "warn", "Paused since it was imported."];
  // 0.1.0 could lose the count.
  if (paused_by === "failures") return ["paused", "bad", `Paused after ${failures ? `${count(failures, "failure")} in a row` : "repeated failures"}.`];
  if (paused_by) return ["paused", "warn", `Paused by ${paused_by === "agent" ? "the agent" : "you"}.`];
  if (state === "awaiting_approval") return ["on_hold", "warn", "Its turns are skipped until you approve the mission."];
  if (state === "draft") return ["on_hold", "warn", "Its turns are skipped until the mission has steps."];
  if (hasScheduler) return ["on", "good", ["Next turn ", until(next_ms), "."]];
  const due = isPast(next_ms) ? ["A turn fell due ", ago(next_ms)] : ["A turn falls due ", until(next_ms)];
  return ["no_server", "warn", [...due, ", but no running napbox keeps this schedule. Start the workspace's server, or have cron call ", code("napbox tick"), "."]];
}

/** For a mission's row in the list. */
export function rhythm(plan, hasScheduler) {
  const [word, tone] = outlook(plan, hasScheduler);
  const every = `every ${interval(plan.schedule)}`;
  return word === "on" ? every : h(`span.verdict.${tone}`, `${every}, ${word.replace("_", " ")}`);
}

export function scheduleCard(app, plan, hasScheduler) {
  const { id, schedule } = plan;
  const press = (label, action, symbol) => button(label, () => app.press({ action, id }), { kind: "small", symbol });
  const edit = () => ask("Schedule", [
    field("Run every", h("input", { name: "every", value: schedule && duration(schedule.every_ms), placeholder: "30m, 6h, 1d", required: true })),
    schedule?.paused_by ? hint("It stays paused until you continue it.") : hint("It fires while a napbox server runs, or when cron calls ", code("napbox tick"), "."),
  ], { verb: "Save", submit: ({ every }) => app.act({ action: "schedule", id, every }) });
  if (!schedule) return card("Schedule", null, h("div.body", hint("Runs only when asked.")), h("footer", button("Set a schedule", edit, { kind: "small", symbol: "clock" })));
  const { paused_by, set_by, skipped } = schedule;
  const [word, tone, next] = outlook(plan, hasScheduler);
  return card("Schedule", badge(word, tone),
    h("div.body",
      h("p.goal", `Every ${interval(schedule)}`),
      hint(next),
      (set_by || skipped > 0) && h("small",
        set_by && `Set by ${set_by === "agent" ? "the agent" : "you"}. `,
        skipped > 0 && `Skipped ${count(skipped, "turn")} at which it could not start.`)),
    h("footer",
      paused_by ? press("Continue", "schedule", "play") : press("Pause", "pause", "pause"),
      button("Change", edit, { kind: "small" }),
      button("Remove", () => app.press({ action: "unschedule", id }), { kind: "small.quiet" })));
}
