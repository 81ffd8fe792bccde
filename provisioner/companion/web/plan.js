// One plan or mission, as cards.

import { ask, askForGoal, field } from "./dialogs.js";
import { h } from "./dom.js";
import { ago, count, duration, link, planLink, sentence, until } from "./format.js";
import { icon } from "./icons.js";
import { actionText, loop, missionRuns } from "./runs.js";
import { badge, button, card, code, hint, notice, toneOf } from "./widgets.js";

const UNREAD_MS = 2000;
let shown = {};

/** Whether the plan changed under the operator's eyes so lately that a click was meant for the revision before. */
function hasJustChanged(workspace, { id, revision }) {
  const isSamePlan = shown.workspace === workspace && shown.id === id;
  if (!isSamePlan || shown.revision !== revision) shown = { workspace, id, revision, changedAt: isSamePlan ? Date.now() : 0 };
  return Date.now() - shown.changedAt < UNREAD_MS;
}

export function planPage(app, { plan, history, lineage }) {
  const isMission = plan.kind === "mission";
  const disabled = hasJustChanged(app.page.id, plan);
  const relative = (one) => h("a.row.tight", { href: planLink(app.page.id, one), "aria-current": one.id === plan.id && "page" },
    h("span.lines", h("span", { title: one.goal }, one.goal), h("small", `#${one.id} · `, h(`span.verdict.${toneOf(one.state)}`, sentence(one.state)))));
  return [
    h("a.up", { href: link(app.page.id, `${plan.kind}s`) }, icon("back"), `All ${plan.kind}s`),
    plan.state === "awaiting_approval" && notice("warn",
      h("p", h("b", `Revision ${plan.revision} awaits your approval. `), "None of its steps runs until then."),
      button("Approve", () => app.press({ action: "approve", id: plan.id, revision: plan.revision }), { symbol: "check", kind: "primary", disabled })),
    h("div.columns",
      h("div.stack", planner(app, plan), isMission ? missionRuns(app, history) : loop(app, plan, history)),
      h("div.stack",
        isMission && schedule(app, plan),
        reflection(plan),
        lineage.family.length > 1 && card("Lineage", null, family(lineage.family, relative)),
        card("Revisions", null, history.revisions.map(revision)))),
  ];
}

/** Rows for `plans`, each beneath its parent. */
export function family(plans, row) {
  const branch = (plan) => h("div.branch", { key: plan.id }, row(plan), plans.filter((other) => other.parent_id === plan.id).map(branch));
  return plans.filter((plan) => !plans.some((other) => other.id === plan.parent_id)).map(branch);
}

function planner(app, plan) {
  const { id, state, steps } = plan;
  const press = (label, action, options) => button(label, () => app.press({ action, id }), { kind: "small", ...options });
  const submit = () => app.act({ action: "delete", id }).then(() => app.go(app.page.id, `${plan.kind}s`));
  const remove = () => ask(`Delete ${plan.kind} ${id}?`, h("p", "Its steps, runs and schedule go with it."), { verb: "Delete", kind: "danger", submit });
  const canRun = plan.kind === "mission" && !["running", "draft", "awaiting_approval"].includes(state);
  const canResume = canRun && !["done", "planned"].includes(state);
  const isCleared = plan.needs_approval && plan.approved;
  return card(plan.kind === "plan" ? "Planner" : "Mission", [plan.approved && badge("approved"), badge(state)],
    h("div.body",
      h("p.goal", plan.goal),
      hint(`#${id} · revision ${plan.revision} · ${steps.length} of at most ${count(plan.max_steps, "step")}`, plan.set_by_operator && " · goal set by you"),
      plan.constraints.length > 0 && h("ul.constraints", { "aria-label": "Constraints" }, plan.constraints.map((text) => h("li", text)))),
    steps.length ? h("ol.steps", steps.map(step)) : h("div.body", hint(`No steps yet. Ask the agent to write them for ${plan.kind} ${id}.`)),
    h("footer",
      state === "running" && press("Stop", "stop", { symbol: "stop" }),
      canResume && press("Resume", "resume", { symbol: "play", kind: "small.primary" }),
      canRun && press(canResume ? "Start over" : "Run", "run", canResume ? {} : { symbol: "play", kind: "small.primary" }),
      button("Goal and limits", () => askForGoal(app, plan), { kind: "small" }),
      (isCleared || !plan.needs_approval) && press(isCleared ? "Withdraw approval" : "Hold for approval", "hold"),
      state !== "running" && button("Delete", remove, { kind: "small.quiet" })));
}

function step({ id, title, status, run, evidence }, index) {
  const [symbol, tone, verdict] = {
    pending: [null, "calm", null],
    in_progress: [evidence ? "spinner" : null, "busy", evidence ? "Running" : "In progress"],
    completed: evidence ? ["check", "good", "Passed"] : ["check", "warn", "Claimed, no run"],
    failed: ["cross", "bad", "Failed"],
  }[status];
  return h("li.row", { key: id },
    h(`span.orb.${tone}`, { title: `Step ${id}` }, symbol ? icon(symbol) : index + 1),
    h("span.lines.whole", h("strong", title), run && code(actionText(run))),
    verdict && h(`small.verdict.${tone}`, verdict));
}

function reflection({ reflection, facts: present, revision }) {
  const facts = reflection?.facts ?? present;
  const fact = (ids, label, tone) =>
    h(`div.fact.${ids.length ? tone : "calm"}`, { title: ids.length > 0 && `Steps ${ids.join(", ")}` }, h("strong", ids.length), " ", h("small", label));
  const isDated = reflection && (reflection.revision !== revision || JSON.stringify(facts) !== JSON.stringify(present));
  return card("Reflection", reflection && h("small", ago(reflection.at_ms)), h("div.body",
    h("div.facts",
      fact(facts.passed, "passed", "good"), fact(facts.failed, "failed", "bad"),
      fact(facts.claimed_without_a_run, "claimed", "warn"), fact(facts.open, "open", "calm")),
    reflection
      ? [h("h3", "The agent's account"), h("p.prose", reflection.outcome), reflection.notes && h("p.prose.hint", reflection.notes)]
      : hint("napbox counts these from the runs. The agent's own account will stand beside them."),
    isDated && h("small.caution", "The steps have changed since.")));
}

function schedule(app, { id, schedule }) {
  const press = (label, action, symbol) => button(label, () => app.press({ action, id }), { kind: "small", symbol });
  const edit = () => ask("Schedule",
    [field("Run every", h("input", { name: "every", placeholder: "30m, 6h, 1d", required: true })), hint("It fires while a napbox server runs, or when cron calls ", code("napbox tick"), ".")],
    { verb: "Save", submit: ({ every }) => app.act({ action: "schedule", id, every }) });
  if (!schedule) return card("Schedule", null, h("div.body", hint("Runs only when asked.")), h("footer", button("Set a schedule", edit, { kind: "small", symbol: "clock" })));
  const { every_ms, next_ms, paused_by, failures_in_a_row: failures, skipped } = schedule;
  const pause = paused_by === "failures" ? `Paused after ${count(failures, "failure")} in a row.` : `Paused by ${paused_by === "agent" ? "the agent" : "you"}.`;
  return card("Schedule", paused_by ? badge("paused") : badge("on", "good"),
    h("div.body",
      h("p.goal", `Every ${duration(every_ms)}`),
      hint(paused_by ? pause : ["Next run ", until(next_ms), "."], skipped > 0 && ` Skipped ${count(skipped, "turn")} while it ran or awaited approval.`)),
    h("footer",
      paused_by ? press("Continue", "schedule", "play") : press("Pause", "pause", "pause"),
      button("Change", edit, { kind: "small" }),
      button("Remove", () => app.press({ action: "unschedule", id }), { kind: "small.quiet" })));
}

function revision({ revision, by, at_ms, note, goal, steps }) {
  return h("details.item", { key: revision },
    h("summary.row.tight", icon("forward"), h("span.grow", h("b", `${revision} `), note ?? `By the ${by}`), h("small", ago(at_ms))),
    h("div.body", h("p.prose", goal), steps.length > 0 && h("ol.titles", steps.map((title) => h("li", title))), hint(`${sentence(by)}, ${count(steps.length, "step")}`)));
}
