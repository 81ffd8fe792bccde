// The form for a plan's goal and limits.

import { ask, field } from "./dialogs.js";
import { h } from "./dom.js";

/** `plan` has no id if it is new. */
export function askForGoal(app, plan) {
  const limit = (value, min, max) => h("input", { type: "number", value, min: Math.max(1, Math.min(min ?? 1, value)), max, required: true });
  const goal = h("textarea", { rows: 3, required: true }, plan.goal ?? "");
  const constraints = h("textarea", { rows: 3 }, plan.constraints?.join("\n") ?? "");
  const steps = limit(plan.max_steps ?? 12, plan.steps?.length, 50);
  const iterations = limit(plan.max_iterations ?? 24, plan.iterations, 1000);
  const approval = h("input", { type: "checkbox", checked: plan.needs_approval ?? true });
  const values = () => ({
    goal: goal.value,
    constraints: constraints.value.split("\n"),
    max_steps: steps.valueAsNumber,
    max_iterations: iterations.valueAsNumber,
    needs_approval: approval.checked,
  });
  const before = plan.id ? values() : {};
  let wasWarned = false;
  const submit = async () => {
    // What was left alone may have been revised since the form was filled in.
    const changes = Object.entries(values()).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]));
    if (!changes.length) return;
    const { revision } = wasWarned ? app.page.tab.plan : plan;
    const body = { action: "set_goal", id: plan.id, revision, is_mission: plan.kind === "mission", ...Object.fromEntries(changes) };
    const { id } = await app.act(body).catch((refusal) => {
      wasWarned ||= refusal.message.includes("changed meanwhile");
      throw refusal;
    });
    app.go(app.route.workspace, `${plan.kind}s`, id);
  };
  ask(plan.id ? "Goal and limits" : `New ${plan.kind}`, [
    field("Goal", goal),
    field("Constraints, one on each line", constraints),
    h("div.pair", field("Step limit", steps), plan.kind === "plan" && field("Iteration budget", iterations)),
    h("label.check", approval, "Each revision needs my approval"),
  ], { verb: "Save", submit });
}
