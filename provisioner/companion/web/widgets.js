// The small parts that all views share.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { icon } from "./icons.js";

const TONES = {
  good: ["awake", "done", "passed", "delivered", "created", "added", "approved"],
  busy: ["waking", "running", "starting", "in_progress", "made_in_sandbox"],
  warn: ["awaiting_approval", "edited", "modified", "needs login", "interrupted", "paused"],
  bad: ["failed", "deleted"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "calm";
export const badge = (state, tone = toneOf(state)) => h(`span.badge.${tone}`, sentence(state));
export const code = (text) => h("code", text);

/** A message of napbox's, with what it has in backticks as code. */
export const withCode = (text) => text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? code(part) : part));

/** What a request would allow. Only backticks that must be napbox's become code: hiding those of a command would hide what it runs. */
export function requestText(text) {
  if (/^The server `[\w.-]+` runs `[^`]+`[^`]*$/.test(text)) return withCode(text);
  const [start = ""] = text.match(/^(The server |It takes away )?`[\w.-]+`/) ?? [];
  return [...withCode(start), text.slice(start.length)];
}

// A press changes the page, so the second click of a double click, or a held key, would land on another control.
const ignoreRepeat = (event) => {
  if (!(event.detail > 1 || (event.repeat && event.key === "Enter")) || !event.target.closest("button, a")) return;
  event.preventDefault();
  event.stopPropagation();
};
for (const type of ["click", "keydown"]) addEventListener(type, ignoreRepeat, { capture: true });

export function button(label, onclick, { symbol, kind = "", disabled = false } = {}) {
  return h(`button.button.${kind}`, { type: "button", onclick, disabled }, symbol && icon(symbol), label);
}

export function iconButton(label, symbol, onclick) {
  return h("button.button.quiet.square", { type: "button", onclick, title: label, "aria-label": label }, icon(symbol));
}

export function card(title, aside, ...body) {
  const heading = h("header", h("h2", title), h("div.aside", aside));
  return h("section.card", { key: title, "aria-label": title }, heading, ...body);
}

/** The head of a page that is no workspace's. */
export const title = (name, purpose, controls) => [
  h("a.up.narrow", { href: "#/" }, icon("back"), "All workspaces"),
  h("header.title", h("div", h("h1", name), hint(purpose)), controls),
];

/** A unified diff. Lines of one kind share an element, since there may be thousands. */
export function diff(patch) {
  const [runs, lines] = [[], patch.trimEnd().split("\n")];
  const isHeader = (index) => ["--- ", "+++ ", "@@ "].every((start, offset) => lines[index + offset]?.startsWith(start));
  lines.forEach((line, index) => {
    const kind = isHeader(index) || isHeader(index - 1) ? "names" : ({ "+": "good", "-": "bad", " ": "same" }[line[0]] ?? "hunk");
    if (runs.at(-1)?.kind === kind) runs.at(-1).lines.push(line);
    else runs.push({ kind, lines: [line] });
  });
  return h("pre.diff", { "aria-label": "Diff", tabindex: 0 }, runs.map(({ kind, lines }) => h(`span.${kind}`, lines.join("\n"))));
}

export function empty(symbol, title, ...advice) {
  return h("div.empty", h("div.emblem", icon(symbol)), h("h2", title), ...advice);
}

export const notice = (tone, ...content) => h(`div.notice.${tone}`, icon("alert"), ...content);
export const hint = (...text) => h("p.hint", ...text);

/** For the empty states of what only the companion's tools can fill. */
export function toolsetAdvice(app) {
  return !app.page.has_companion && [h("p", "The agent needs the companion's tools for this:"), h("pre", 'toolsets = ["core", "companion"]')];
}
