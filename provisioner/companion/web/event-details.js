// An opened event: its arguments, its output and what it did to files, with the ways to take that back.

import * as api from "./api.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { number, plain } from "./format.js";
import { badge, button, code, diff, hint, iconButton, notice } from "./widgets.js";

const MAX_FILES = 30;
const COMMANDS = ["command", "cmd", "code"];

export function details(app, event) {
  const { loaded, failure, said } = current(app, event);
  if (!loaded) return h("div.details", failure ? notice("bad", h("p", failure)) : hint("Loading…"));
  const { arguments: given, output, changes } = loaded;
  const [name, command] = Object.entries(given ?? {}).find(([name, value]) => COMMANDS.includes(name) && typeof value === "string") ?? [];
  const others = Object.entries(given ?? {}).filter(([other, value]) => other !== name && !["null", "{}"].includes(JSON.stringify(value)));
  const argument = ([name, value]) => [h("dt", name), h("dd", code(typeof value === "string" ? value : JSON.stringify(value)))];
  return h("div.details",
    others.length > 0 && h("dl.arguments", { "aria-label": "Arguments" }, others.map(argument)),
    event.kind === "call" && !given && hint("Its arguments and output are not kept."),
    (name || output) && h("div.terminal",
      name && h("pre.command", { "aria-label": "Command", tabindex: 0 }, command),
      output && h("pre.result", { "aria-label": "Output", tabindex: 0 }, h("span", plain(output).trimEnd()))),
    changes && files(app, event, changes, said));
}

/** They are fetched again only when the event has changed, since a diff takes work. */
function current(app, { began_us, outcome, took_us, checkpoint, is_kept, about }) {
  if (app.view.details?.began_us !== began_us) app.view.details = { began_us };
  const [state, version] = [app.view.details, [outcome, took_us, checkpoint, is_kept, about].join()];
  if (state.version !== version) {
    state.version = version;
    api.read(`/dashboard/workspaces/${app.page.id}/event`, { began: began_us })
      .then((loaded) => ({ loaded }), (error) => ({ failure: error.message }))
      .then((outcome) => state.version === version && Object.assign(state, outcome) && app.draw());
  }
  return state;
}

function files(app, { checkpoint, is_kept }, { error, changes, diff: patch, truncated, is_masked }, said) {
  if (!is_kept) return hint(`Checkpoint ${checkpoint} is no longer kept, so these changes cannot be shown or undone.`);
  if (error) return notice("warn", h("p", error));
  const state = app.view.details;
  const say = async (outcome) => {
    state.said = outcome;
    await app.refresh();
    document.querySelector(".details .said")?.scrollIntoView({ block: "nearest" });
  };
  const revert = async (id, verb, path) => say(await api.post(`/v1/workspaces/${app.page.id}/checkpoints/${id}/${verb}`, { path }));
  const restore = (title, warning, path) => ask(title, h("p.prose", warning), { verb: "Restore", kind: "danger", submit: () => revert(`before-${checkpoint}`, "restore", path) });
  const undo = (path) => app.once("undo", () => revert(checkpoint, "undo", path).catch((refusal) => {
    if (path && refusal.message.includes("Conflicts")) return restore(`Replace ${path}?`, "It has changed since. Restore makes it as it was just before this, and can itself be undone.", path);
    return say({ message: refusal.message });
  }));
  const everything = "Every file becomes as it was just before this, so all later changes go too, yours included. The sandbox's processes and jobs are ended. A restore can itself be undone.";
  const isWhole = said?.checkpoint && [said.conflicts, said.lacks, said.held].every((paths) => !paths.length);
  const folders = new Set(changes.map(({ path }) => path.slice(0, Math.max(0, path.lastIndexOf("/")))));
  const own = changes.filter(({ path }) => !folders.has(path) && !/(^|\/)\.git\//.test(path));
  // The list, or the row itself, has said as much.
  const shown = patch.replace(/^[^ +\n-].*: (created|deleted), (a folder|empty)\n/gm, "");
  const disabled = app.busy.has("undo");
  return [
    h("div.actions",
      h("h3.grow", `Checkpoint ${checkpoint}`),
      button("Undo", () => undo(), { symbol: disabled ? "spinner" : "reset", kind: "small.primary", disabled }),
      button("Restore to before", () => restore("Restore all files?", everything), { kind: "small", disabled })),
    said && h(`p.said.prose.${isWhole ? "good" : "warn"}`, { role: "status" }, forOperator(said.message)),
    own.length > (said?.message.includes("Conflicts") ? 0 : 1) && fileList(own, app.query.search, undo),
    is_masked && hint("Text that may be a secret reads ", code("***"), " here. ", code(`napbox diff ${checkpoint} --workspace ${app.page.id}`), " shows the exact diff."),
    shown.trim() && diff(shown),
    truncated && hint("This is only the start. ", code(`napbox diff ${checkpoint} --path PATH`), " shows any file's."),
  ];
}

/** The message is the one that a model gets, which names the tool's arguments. */
const forOperator = (message) => message
  .replace("restore of checkpoint before-", "restore to before checkpoint ")
  .replace("a restore of before-ID with a path replaces one", "the arrow beside a file replaces it")
  .replace("until the user approves (`napbox requests`)", "until you approve them in the inbox");

/** What is searched for comes first, and then what was deleted. */
function fileList(own, search, undo) {
  const wanted = search?.trim().toLowerCase();
  const rank = ({ path, change }) => 2 * Boolean(wanted && path.toLowerCase().includes(wanted)) + (change === "deleted");
  const file = ({ path, change, kept }) => h("li", { key: path },
    h("span.kind", badge(change)),
    h("code.grow", { title: path }, path),
    kept ? iconButton(`Undo only ${path}`, "reset", () => undo(path)) : h("small", "No copy"));
  return h("ul.paths", { "aria-label": "Files" },
    own.sort((one, other) => rank(other) - rank(one)).slice(0, MAX_FILES).map(file),
    own.length > MAX_FILES && h("li", h("small", `And ${number(own.length - MAX_FILES)} more. Search for a path to bring it to the top.`)));
}
