// One plan or mission, as cards.

import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { ago, count, link, planLink, sentence } from "./format.js";
import { askForGoal } from "./goal.js";
import { icon } from "./icons.js";
import { actionText, loop, missionRuns, stateBadge, toneOfState } from "./runs.js";
import { interval, scheduleCard } from "./schedule.js";
import { badge, button, card, code, hint, notice } from "./widgets.js";

const UNREAD_MS = 2000;
let shown = {};

/** Whether the plan changed under the operator's eyes so lately that a click was meant for the revision before. */
function hasJustChanged(workspace, { id, revision }) {
  const isSamePlan = shown.workspace === workspace && shown.id === id;
  if (!isSamePlan || shown.revision !== revision) shown = { workspace, id, revision, changedAt: isSamePlan ? Date.now() : 0 };
  return Date.now() - shown.changedAt < UNREAD_MS;
}

export function planPage(app, { plan, history, lineage, has_scheduler }) {
  const isMission = plan.kind === "mission";
  const disabled = hasJustChanged(app.page.id, plan);
  const relative = (one) => h("a.row.tight", { href: planLink(app.page.id, one), "aria-current": one.id === plan.id && "page" },
    h("span.lines", h("span", { title: one.goal }, one.goal), h("small", `#${one.id} · `, h(`span.verdict.${toneOfState(one.state)}`, sentence(one.state)))));
  return [
    h("a.up", { href: link(app.page.id, `${plan.kind}s`) }, icon("back"), `All ${plan.kind}s`),
    plan.state === "awaiting_approval" && notice("warn",
      h("p", h("b", `Revision ${plan.revision} awaits your approval. `),
        plan.schedule && !plan.schedule.paused_by ? `Once approved, it runs every ${interval(plan.schedule)}.` : "None of its steps runs until then."),
      button("Approve", () => app.press({ action: "approve", id: plan.id, revision: plan.revision }), { symbol: "check", kind: "primary", disabled })),
    h("div.columns",
      h("div.stack", planner(app, plan), isMission ? missionRuns(app, history) : loop(app, plan, history)),
      h("div.stack",
        isMission && scheduleCard(app, plan, has_scheduler),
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
  return card(plan.kind === "plan" ? "Planner" : "Mission", [plan.approved && badge("approved", "calm"), stateBadge(state)],
    h("div.body",
      h("p.goal", plan.goal),
      hint(`#${id} · revision ${plan.revision} · ${steps.length} of at most ${count(plan.max_steps, "step")}`, plan.set_by_operator && " · goal set by you"),
      plan.constraints.length > 0 && h("ul.constraints", { "aria-label": "Constraints" }, plan.constraints.map((text) => h("li", text)))),
    steps.length ? h("ol.steps", steps.map(step)) : h("div.body", hint(`No steps yet. Ask the agent to write them for ${plan.kind} ${id}.`)),
    plan.dropped_failures.length > 0 && h("ul.steps.dropped", { "aria-label": "Dropped steps" }, plan.dropped_failures.map(droppedStep)),
    h("footer",
      state === "running" && press("Stop", "stop", { symbol: "stop" }),
      canResume && press("Resume", "resume", { symbol: "play", kind: "small.primary" }),
      canRun && press(canResume ? "Start over" : "Run", "run", canResume ? {} : { symbol: "play", kind: "small.primary" }),
      button("Goal and limits", () => askForGoal(app, plan), { kind: "small" }),
      (isCleared || !plan.needs_approval) && press(isCleared ? "Withdraw approval" : "Hold for approval", "hold"),
      state !== "running" && button("Delete", remove, { kind: "small.quiet" })));
}

function step({ id, title, status, run, ran, evidence, claim }, index) {
  const [symbol, tone, verdict] = {
    pending: [null, "calm", null],
    in_progress: [evidence ? "spinner" : null, "busy", evidence ? "Running" : "In progress"],
    completed: evidence ? ["check", "good", "Passed"] : ["check", "warn", "Claimed, no run"],
    failed: ["cross", "bad", evidence ? "Failed" : "Given up, no run"],
    stopped: ["stop", "calm", "Stopped"],
    interrupted: ["alert", "warn", "Interrupted"],
  }[status];
  return h("li.row", { key: id },
    h(`span.orb.${tone}`, { title: `Step ${id}` }, symbol ? icon(symbol) : index + 1),
    h("span.lines.whole",
      h("strong", title),
      (run ?? ran) && code(actionText(run ?? ran)),
      ran && h("small", "The agent chose this command when it ran the step."),
      claim && h("small.caution", `The agent marked it ${claim.replace("_", " ")}, which run ${evidence} does not show.`)),
    verdict && h(`small.verdict.${tone}`, verdict));
}

function droppedStep({ id, title, run, ran, evidence }) {
  return h("li.row", { key: id },
    h("span.orb.bad", icon("cross")),
    h("span.lines.whole", h("strong", title), (run ?? ran) && code(actionText(run ?? ran))),
    h("small.verdict.bad", { title: `In run ${evidence}` }, "Failed, then dropped"));
}

/** The tiles have the present facts, however old the agent's account is. */
function reflection({ reflection, facts, steps }) {
  const titles = (ids) => steps.filter(({ id }) => ids.includes(id)).map(({ title }) => title).join("\n");
  const fact = (ids, label, tone) => h(`div.fact.${ids.length ? tone : "calm"}`, { title: titles(ids) || null }, h("strong", ids.length), " ", h("small", label));
  return card("Reflection", null, h("div.body",
    h("div.facts",
      fact(facts.passed, "passed", "good"), fact(facts.failed, "failed", "bad"),
      fact(facts.claimed_without_a_run, "claimed", "warn"), fact(facts.open, "open", "calm")),
    reflection
      ? [h("h3", "The agent's account, ", ago(reflection.at_ms)), h("p.prose", reflection.outcome), reflection.notes && h("p.prose.hint", reflection.notes)]
      : hint("napbox counts these from the runs. The agent's own account will stand beside them."),
    reflection?.outdated && h("small.caution", "The plan or its results have changed since this was written.")));
}

function revision({ revision, by, at_ms, note, goal, steps }) {
  return h("details.item", { key: revision },
    h("summary.row.tight", icon("forward"), h("span.grow", h("b", `${revision} `), note ?? `By the ${by}`), h("small", ago(at_ms))),
    h("div.body", h("p.prose", goal), steps.length > 0 && h("ol.titles", steps.map((title) => h("li", title))), hint(`${sentence(by)}, ${count(steps.length, "step")}`)));
}
