// Questions to the operator, and brief messages.

import { h } from "./dom.js";
import { button } from "./widgets.js";

export function toast(text) {
  const element = h("div.toast", { onclick: () => element.remove() }, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), 10_000);
}

/** `submit` gets the form's values. If it fails, the dialog stays, with what was typed. */
export function ask(title, body, { verb, submit, kind = "primary" } = {}) {
  const failure = h("p.failure", { role: "alert" });
  const confirm = verb && h(`button.button.${kind}`, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close();
    } catch (error) {
      failure.textContent = error.message;
      confirm.disabled = false;
    }
  };
  const footer = h("footer", button(verb ? "Cancel" : "Close", () => dialog.close()), confirm);
  const dialog = h("dialog", { "aria-label": title }, h("form", { onsubmit }, h("h2", title), body, failure, footer));
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

export const field = (label, control) => h("label.field", h("span", label), control);

/** Sets the goal and limits of `plan`, which has no id if it is new. */
export function askForGoal(app, plan) {
  const limit = (name, value, max) => h("input", { name, type: "number", value, min: 1, max, required: true });
  const body = [
    field("Goal", h("textarea", { name: "goal", rows: 3, required: true }, plan.goal ?? "")),
    field("Constraints, one on each line", h("textarea", { name: "constraints", rows: 3 }, plan.constraints?.join("\n") ?? "")),
    h("div.pair",
      field("Step limit", limit("max_steps", plan.max_steps ?? 12, 50)),
      plan.kind === "plan" && field("Iteration budget", limit("max_iterations", plan.max_iterations ?? 24, 1000))),
    h("label.check", h("input", { name: "needs_approval", type: "checkbox", checked: plan.needs_approval ?? true }), "Each revision needs my approval"),
  ];
  const submit = async (values) => {
    const { id } = await app.act({
      action: "set_goal",
      id: plan.id,
      is_mission: plan.kind === "mission",
      goal: values.goal,
      constraints: values.constraints.split("\n"),
      max_steps: Number(values.max_steps),
      max_iterations: values.max_iterations && Number(values.max_iterations),
      needs_approval: "needs_approval" in values,
    });
    app.go(app.route.workspace, `${plan.kind}s`, id);
  };
  ask(plan.id ? "Goal and limits" : `New ${plan.kind}`, body, { verb: "Save", submit });
}
