// What was run and what came of it: a plan's loop, and a mission's runs.

import { h } from "./dom.js";
import { ago, duration, plain } from "./format.js";
import { icon } from "./icons.js";
import { badge, button, card, code, hint, toneOf } from "./widgets.js";

export function triggerOf({ trigger, by }) {
  if (trigger.schedule) return "scheduled";
  return `${trigger === "resume" ? "resumed" : "started"}${by ? ` by ${by === "agent" ? "the agent" : "you"}` : ""}`;
}

/** For the state of a plan or of a run. Only what runs have shown is green. */
export const toneOfState = (state) => (state === "claimed_done" ? "warn" : toneOf(state));
export const stateBadge = (state) => badge(state, toneOfState(state));

/** All of an action, since this is what the operator approves. */
export function actionText({ tool, arguments: given }) {
  const isPlain = tool === "bash" && Object.keys(given).length === 1 && typeof given.command === "string";
  return isPlain ? `$ ${given.command}` : [tool, ...Object.entries(given).map(([name, value]) => `${name}=${JSON.stringify(value)}`)].join(" ");
}

export function loop(app, { iterations, max_iterations: budget }, history) {
  const iteration = (run) => {
    const [attempt] = run.steps;
    const aside = attempt?.is_side_run && hint("This is not the step's own command, so it neither passes nor fails the step.");
    return fold(run, attempt?.title ?? "", history, h("dl.trace",
      h("dt", "Reason"), h("dd.prose", run.reason),
      attempt && [h("dt", "Action"), h("dd", code(actionText(attempt.action)), aside), h("dt", "Observation"), h("dd", observation(attempt, run))]));
  };
  const used = [h("small", `${iterations} of ${budget} iterations`), h("progress", { value: iterations, max: budget, "aria-label": "Iterations used" })];
  return card("Agentic loop", used, list(app, history, iteration, "Each time the agent runs a step, its reason, the action and what was observed appear here."));
}

export function missionRuns(app, history) {
  const step = (run) => (attempt) => h("div.attempt", h("strong", attempt.title), code(actionText(attempt.action)), observation(attempt, run));
  const row = (run) => fold(run, `Revision ${run.revision}, ${triggerOf(run)}`, history, run.steps.map(step(run)));
  return card("Runs", null, list(app, history, row, "It has not run yet."));
}

function list(app, { runs, runs_kept }, row, advice) {
  const all = () => {
    app.rows = runs_kept;
    app.refresh();
  };
  if (!runs.length) return h("div.body", hint(advice));
  return [runs.map(row), runs.length < runs_kept && h("footer", button(`Show the last ${runs_kept}`, all, { kind: "small.quiet" }))];
}

function fold(run, title, history, body) {
  const isAside = run.steps[0]?.is_side_run;
  return h("details.item", { key: run.id, open: run === history.runs[0] },
    h("summary.row.tight", icon("forward"), h("span.grow", h("b", `${run.id} `), title), h("small", ago(run.began_ms)),
      isAside && badge("side_run"), !(isAside && run.state === "passed") && badge(run.state)),
    h("div.body", body));
}

function observation({ observation: seen }, run) {
  if (!seen) return hint({ running: "Running…", stopped: "It was stopped before its end." }[run.state] ?? "It was cut off before its end was recorded, so its outcome is unknown.");
  const verdict = seen.passed ? "good" : run.state === "interrupted" ? "warn" : "bad";
  const ending = seen.timed_out ? "Timed out" : seen.exit_code === null ? "Did not run to its end" : `Exit code ${seen.exit_code}`;
  const output = (text, tone, label) => text && h(`pre.output.${tone}`, { "aria-label": label, tabindex: 0 }, plain(text).trimEnd());
  return h("div.observation",
    h("small", h(`b.verdict.${verdict}`, ending), ` · ${duration(seen.took_ms)}`, seen.run_id && ` · ${seen.run_id}`),
    output(seen.stdout, "plain", "Standard output"),
    output(seen.stderr, seen.passed ? "plain" : "bad", "Standard error"),
    output(seen.error, "bad", "Error"),
    seen.notes?.map((note) => h("small.prose", note)));
}
