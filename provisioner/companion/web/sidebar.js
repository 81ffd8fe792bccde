// The list of workspaces.

import { hasToken } from "./api.js";
import { h } from "./dom.js";
import { ago, link, number, sentence } from "./format.js";
import { icon } from "./icons.js";
import { showKeys } from "./keys.js";
import { failureMark } from "./servers.js";
import { toggleTheme } from "./theme.js";
import { wakeReason } from "./timeline.js";
import { button, hint, iconButton } from "./widgets.js";

const MAX_ROWS = 2000;

export function sidebar(app) {
  const { counts, workspaces, matching } = app.list;
  const filter = (change) => {
    Object.assign(app.filter, change);
    app.draw();
    app.refresh();
  };
  const choice = (state, label, total) => h("button",
    { type: "button", "aria-pressed": String(app.filter.state === state), onclick: () => filter({ state }) },
    label, h("span", number(total)));
  const onkeydown = (event) => {
    if (event.key === "Enter" && workspaces.length) app.go(workspaces[0].id);
    if (["Enter", "Escape"].includes(event.key)) event.target.blur();
  };
  const oninput = (event) => filter({ search: event.target.value });
  const more = workspaces.length < MAX_ROWS
    ? button(`Show more of ${number(matching)}`, () => filter({ limit: app.filter.limit + 200 }), { kind: "quiet" })
    : hint("Search to find the others.");
  return h("aside.sidebar",
    h("header",
      h("a.brand", { href: link(), title: "Overview" }, h("span.logo"), "napbox"),
      h(`span.live.${app.trouble ? "bad" : "good"}`, app.trouble ? "Offline" : "Live"),
      iconButton("Light or dark", "contrast", toggleTheme),
      iconButton("Keyboard shortcuts", "keyboard", showKeys),
      hasToken() && iconButton("Sign out", "leave", app.signOut)),
    h("label.search", icon("search"),
      h("input", { type: "search", placeholder: "Find by id or owner", "aria-label": "Find a workspace", oninput, onkeydown }),
      h("kbd", "/")),
    h("div.segments", { role: "group", "aria-label": "State" },
      choice("", "All", counts.total), choice("awake", "Awake", counts.awake), choice("asleep", "Asleep", counts.asleep)),
    h("nav.workspaces", { "aria-label": "Workspaces" },
      workspaces.map((one) => row(one, app.route)),
      matching > workspaces.length && more,
      !matching && hint(counts.total ? "No workspace matches." : "No workspaces yet.")));
}

function row({ id, state, owner, last_wake, last_used_ms, awaits_approval, failed_servers }, route) {
  const cause = state === "awake" && last_wake ? [" ", wakeReason(last_wake.subject)] : "";
  return h(`a.workspace.${state}`, { key: id, href: link(id, route.workspace && route.tab), "aria-current": id === route.workspace && "page" },
    h("span.orb", icon({ awake: "sun", waking: "spinner", asleep: "moon" }[state])),
    h("span.lines", h("strong", { title: id }, id), h("small", sentence(state), cause, owner && ` · ${owner}`)),
    failureMark(failed_servers),
    awaits_approval ? h("span.badge.warn", "Approve") : h("small", ago(last_used_ms)));
}
