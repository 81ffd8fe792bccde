// The list of workspaces.

import { hasToken } from "./api.js";
import { h } from "./dom.js";
import { wakeReason } from "./event.js";
import { ago, link, number, sentence } from "./format.js";
import { icon } from "./icons.js";
import { waiting } from "./inbox.js";
import { showKeys } from "./keys.js";
import { failureMark } from "./servers.js";
import { toggleTheme } from "./theme.js";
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
    if (event.key === "Enter") openFirst(app);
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
    h("nav.places", { "aria-label": "Pages" },
      place("#/", "Overview", !app.route.workspace && !app.route.place),
      place("#inbox", ["Inbox", waiting(app.list) > 0 && h("span.tally.warn", number(waiting(app.list)))]),
      place("#usage", "Usage")),
    h("label.search", icon("search"),
      h("input", { type: "search", value: app.filter.search, placeholder: "Find by id, owner or label", "aria-label": "Find a workspace", oninput, onkeydown }),
      h("kbd", "/")),
    h("div.segments", { role: "group", "aria-label": "State" },
      choice("", "All", counts.total), choice("awake", "Awake", counts.awake), choice("asleep", "Asleep", counts.asleep)),
    h("nav.workspaces", { "aria-label": "Workspaces" },
      workspaces.map((one) => row(one, app.route)),
      matching > workspaces.length && more,
      !matching && hint(counts.total ? "No workspace matches." : "No workspaces yet.")));
}

const place = (href, label, isCurrent = location.hash === href) => h("a", { href, "aria-current": isCurrent && "page" }, label);

/** The list that is shown may still be that of an earlier search. */
async function openFirst(app) {
  const [{ search }, { route }] = [app.filter, app];
  await app.refresh();
  const first = app.list?.workspaces[0];
  if (first && !app.failure && app.filter.search === search && app.route === route) app.go(first.id);
}

function row({ id, state, owner, last_wake, last_used_ms, waiting: unanswered, failed_servers }, route) {
  const cause = state === "awake" && last_wake ? [" ", wakeReason(last_wake.subject)] : "";
  return h(`a.workspace.${state}`, { key: id, href: link(id, route.workspace && route.tab), "aria-current": id === route.workspace && "page" },
    h("span.orb", icon({ awake: "sun", waking: "spinner", asleep: "moon" }[state])),
    h("span.lines", h("strong", { title: id }, id), h("small", sentence(state), cause, owner && ` · ${owner}`)),
    failureMark(failed_servers),
    h("small", unanswered ? h("span.verdict.warn", { title: "In the inbox" }, `${number(unanswered)} waiting`) : ago(last_used_ms)));
}
