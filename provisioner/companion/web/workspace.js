// One workspace: its state, its controls and its tabs.

import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { sleepReason, wakeReason } from "./event.js";
import { files } from "./files.js";
import { ago, link } from "./format.js";
import { icon } from "./icons.js";
import { plans } from "./plans.js";
import { screen } from "./screen-tab.js";
import { servers } from "./servers.js";
import { skills } from "./skills.js";
import { sleep } from "./sleep.js";
import { timeline } from "./timeline.js";
import { watchers } from "./watchers.js";
import { badge, button, empty, notice } from "./widgets.js";

/** A bare number counts all. Those that need attention are counted with the `words` that say why. */
function tally(items, state, words, tone) {
  const urgent = items.filter((item) => item.state === state).length;
  return items.length > 0 && (urgent ? h(`span.tally.${tone}`, `${urgent} ${words}`) : h("span.tally.calm", items.length));
}

const tallyOf = (kind) => (page) =>
  tally(page.plans.filter((plan) => plan.kind === kind), "awaiting_approval", "waiting", "warn");

export const TABS = [
  { name: "timeline", label: "Timeline", view: timeline },
  { name: "skills", label: "Skills", view: skills },
  { name: "servers", label: "Servers", view: servers, mark: (page) => tally(page.servers, "failed", "failed", "bad") },
  { name: "files", label: "Files", view: files },
  { name: "plans", label: "Plans", view: (app, tab) => plans(app, tab, "plan"), mark: tallyOf("plan") },
  { name: "missions", label: "Missions", view: (app, tab) => plans(app, tab, "mission"), mark: tallyOf("mission") },
  { name: "watchers", label: "Watchers", view: watchers, mark: (page) => page.watchers > 0 && h("span.tally.calm", page.watchers) },
  { name: "screen", label: "Screen", view: screen, mark: (page) => page.has_screen && h("span.tally.busy", 1) },
];

export function workspace(app) {
  const { page, route } = app;
  if (app.missing) return empty("search", "Cannot show this workspace", h("p", app.missing), h("a.button", { href: link() }, "Overview"));
  if (!page) return null;
  const tab = ({ name, label, mark }) =>
    h("a", { href: link(page.id, name), "aria-current": name === route.tab && "page" }, label, mark?.(page));
  return h("div.stack", { key: page.id },
    h("a.up.narrow", { href: link() }, icon("back"), "All workspaces"),
    h("header.title",
      h("div", h("div.name", h("h1", page.id), h("span.state", badge(page.state))), h("p.hint.story", story(page))),
      controls(app)),
    page.problem && notice("bad", h("p", page.problem)),
    page.caveat && notice("warn", h("p", page.caveat)),
    h("nav.tabs", { "aria-label": "Views" }, TABS.map(tab)),
    h("div.stack", { key: `${route.tab} ${route.item}` }, content(app)));
}

function content(app) {
  const { page, route } = app;
  if (!page.tab) return null;
  if (!page.tab.error) return TABS.find(({ name }) => name === route.tab).view(app, page.tab);
  return empty("alert", "Cannot show this", h("p", page.tab.error), route.item && h("a.button", { href: link(page.id, route.tab) }, "Back"));
}

/** Only a stdio server is known to have a client. A caveat says itself who serves the workspace. */
function presence({ served_by, is_stand_in, is_awake_here, caveat }) {
  if (served_by) return `An agent is connected (napbox pid ${served_by})`;
  return is_stand_in && !caveat && `No agent is connected${is_awake_here ? ", and the sandbox is the dashboard's own" : ""}`;
}

function story(page) {
  const { state, last_wake: wake, last_sleep: slept, backend, owner, labels } = page;
  const when = (event) => ago(event.began_us / 1000);
  let life = backend ? "Its sandbox is not running" : "Has never needed a sandbox";
  if (state === "waking") life = "Its sandbox is starting";
  else if (state === "awake") life = wake ? ["Woke ", when(wake), " ", wakeReason(wake.subject)] : "Its sandbox is running";
  else if (slept && !(wake?.began_us > slept.began_us)) life = ["Went to sleep ", when(slept), " ", sleepReason(slept.subject)];
  const facts = [presence(page), life, backend, owner, ...Object.entries(labels).map(([name, value]) => `${name}=${value}`)];
  return facts.filter(Boolean).map((fact) => h("span", fact));
}

function controls(app) {
  const { id, state } = app.page;
  const control = (action, label, symbol, press = () => app.press({ action })) => {
    const disabled = app.busy.has(`${id} ${action}`);
    return button(label, press, { symbol: disabled ? "spinner" : symbol, disabled });
  };
  const warning = h("p", "This ends its processes, and drops every change to its skills and servers. It also deletes the long results and old messages that were saved for the agent to read later. Its other files and its plans stay.");
  const reset = () => ask(`Reset ${id}?`, warning, { verb: "Reset", kind: "danger", submit: () => app.act({ action: "reset" }) });
  return h("div.controls",
    state === "asleep" ? control("wake", "Wake", "sun") : control("sleep", "Sleep", "moon", () => sleep(app)),
    button("Reset", reset, { symbol: "reset" }));
}
