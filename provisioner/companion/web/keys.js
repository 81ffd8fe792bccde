// The keyboard's shortcuts.

import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { toggleTheme } from "./theme.js";
import { TABS } from "./workspace.js";

const HELP = [
  [["/"], "Search the workspaces"],
  [["f"], "Search the timeline"],
  [["j", "k"], "Next and previous workspace"],
  [["1", "…", "8"], "The workspace's tabs"],
  [["Esc"], "Up one level"],
  [["i", "u"], "The inbox, and usage"],
  [["t"], "Light or dark"],
  [["?"], "This list"],
];

export function showKeys() {
  const keys = (names) => names.map((name) => (name === "…" ? name : h("kbd", name)));
  ask("Keyboard", h("dl.keys", HELP.map(([names, meaning]) => [h("dt", keys(names)), h("dd", meaning)])));
}

export function listenForKeys(app) {
  const move = (step) => {
    const rows = app.list.workspaces;
    const next = rows[rows.findIndex((row) => row.id === app.route.workspace) + step];
    if (!next) return;
    app.go(next.id, app.route.tab);
    document.querySelector(`.workspaces [data-key="${next.id}"]`)?.scrollIntoView({ block: "nearest" });
  };
  const actions = {
    "/": () => document.querySelector("[type=search]").select(),
    f: () => document.querySelector(".timeline [type=search]")?.select(),
    i: () => (location.hash = "#inbox"),
    u: () => (location.hash = "#usage"),
    j: () => move(1),
    k: () => move(-1),
    t: toggleTheme,
    "?": showKeys,
    Escape: () => (app.route.item ? app.go(app.route.workspace, app.route.tab) : app.go()),
  };
  TABS.forEach(({ name }, index) => (actions[index + 1] = () => app.route.workspace && app.go(app.route.workspace, name)));
  addEventListener("keydown", (event) => {
    const isTyping = event.target.closest("input, textarea") || document.querySelector("dialog");
    if (!app.list || isTyping || event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  });
}
