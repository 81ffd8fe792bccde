// The lists of plans and of missions.

import { h } from "./dom.js";
import { ago, planLink, sentence } from "./format.js";
import { askForGoal } from "./goal.js";
import { icon } from "./icons.js";
import { family, planPage } from "./plan.js";
import { stateBadge, triggerOf } from "./runs.js";
import { rhythm } from "./schedule.js";
import { badge, button, card, empty, toolsetAdvice } from "./widgets.js";

const PURPOSES = {
  plan: "The agent writes the steps and runs them one by one. napbox keeps the record, and tells what passed from what was only claimed.",
  mission: "A mission's steps run by themselves: workbench projects and Foundry tools or, in a cluster, commands. It resumes from a failed step, and can repeat on a schedule.",
};

export function plans(app, tab, kind) {
  if (tab.plan) return planPage(app, tab);
  const all = app.page.plans.filter((plan) => plan.kind === kind);
  const lacksWorkbench = kind === "mission" && !app.page.has_missions;
  const workbenchAdvice = lacksWorkbench && [h("p", "Missions need the workbench. To turn it on:"), h("pre", '[workbench]\nprojects_dir = "~/napbox-projects"')];
  const create = (look) => app.page.has_companion && !lacksWorkbench && button("Set a goal", () => askForGoal(app, { kind }), { symbol: "plus", kind: look });
  if (!all.length) return empty(kind, `No ${kind}s yet`, h("p", PURPOSES[kind]), toolsetAdvice(app), workbenchAdvice, create("primary"));
  const runs = kind === "mission" ? tab.activity.filter((run) => all.some(({ id }) => id === run.plan_id)) : [];
  return [
    card(`${sentence(kind)}s`, create("small"), family(all, (plan) => row(app, plan, tab.has_scheduler))),
    runs.length > 0 && card("Recent activity", null, runs.map((run) => activity(app, run, all.find(({ id }) => id === run.plan_id)))),
  ];
}

function row(app, plan, hasScheduler) {
  const { passed, failed, claimed_without_a_run: claimed, open } = plan.facts;
  const marks = [[passed, "good"], [claimed, "warn"], [failed, "bad"], [open, "calm"]].flatMap(([ids, tone]) => ids.map(() => h(`i.${tone}`)));
  const tally = (amount, word, tone) => amount > 0 && [" · ", h(`span.verdict.${tone}`, `${amount} ${word}`)];
  const progress = marks.length ? `${passed.length} of ${marks.length} passed` : "no steps yet";
  const facts = [
    tally(failed.length, "failed", "bad"),
    tally(plan.dropped_failure_count, "failed and dropped", "bad"),
    tally(claimed.length, "claimed", "warn"),
    plan.schedule && [" · ", rhythm(plan, hasScheduler)],
  ];
  return h("a.row.plan", { href: planLink(app.page.id, plan) },
    icon(plan.kind),
    h("span.lines", h("strong", plan.goal), h("small", `#${plan.id} · ${progress}`, facts, " · ", ago(plan.updated_ms))),
    h("span.marks", marks),
    h("span.status", stateBadge(plan.state)));
}

function activity(app, run, mission) {
  return h("a.row.tight", { key: `${run.plan_id} ${run.id}`, href: planLink(app.page.id, mission) },
    h("span.grow", mission.goal),
    h("small.wide", `Run ${run.id} · ${triggerOf(run)}`),
    h("small.when", ago(run.ended_ms)),
    badge(run.state));
}
