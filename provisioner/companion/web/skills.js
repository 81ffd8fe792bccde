// The workspace's skills, and those that the agent does not have after all.

import { h } from "./dom.js";
import { number } from "./format.js";
import { icon } from "./icons.js";
import { badge, card, code, empty, hint } from "./widgets.js";

const LOADED = ["edited", "made_in_sandbox", "delivered", "in_memory"];
const MISSING = { broken: "bad", skipped: "warn", deleted: "bad", removed: "calm" };

export function skills(_, { skills }) {
  if (!skills.length) {
    return empty("skill", "No skills", h("p", "A skill is served from memory, and delivered to the sandbox only when a command needs it. Name a folder of them:"), h("pre", "napbox serve --skills ./skills"));
  }
  const canReturn = skills.some(({ standing }) => standing in MISSING && standing !== "skipped");
  const advice = canReturn && h("div.body", hint("Reset brings the configured skills back, and drops every change to skills."));
  return [group("Not available to the agent", Object.keys(MISSING), skills, advice), group("Skills", LOADED, skills)];
}

function group(title, standings, skills, advice) {
  const groups = standings.map((standing) => skills.filter((skill) => skill.standing === standing)).filter((group) => group.length);
  const totals = groups.map((group) => `${number(group.length)} ${group[0].standing.replaceAll("_", " ")}`);
  return groups.length > 0 && card(title, h("small", totals.join(" · ")), groups.flat().map(row), advice);
}

function row({ name, description, path, standing, cause, hidden, warnings }) {
  const details = cause
    ? [h("small.cause", prose(cause)), h("small", { title: path }, code(path))]
    : [h("small", { title: description }, description), ...warnings.map((text) => h("small.caution", prose(text)))];
  return h("div.row", { key: path },
    icon("skill"),
    h("span.lines", h("strong", name), details),
    hidden && badge("hidden"),
    badge(standing, MISSING[standing]));
}

/** A message of napbox's, with what it has in backticks as code. */
function prose(message) {
  const parts = (message.charAt(0).toUpperCase() + message.slice(1)).split(/`([^`]+)`/);
  return parts.map((part, index) => (index % 2 ? code(part) : part));
}
