// File watchers, and what they have noticed.

import { h } from "./dom.js";
import { ago, count } from "./format.js";
import { icon } from "./icons.js";
import { badge, card, empty, hint, iconButton, toolsetAdvice } from "./widgets.js";

const placeOf = ({ project, path }) => (project ? `Project ${project}${path === "." ? "" : `/${path}`}` : path === "." ? "The whole workspace" : path);

export function watchers(app, { watchers, changes }) {
  if (!watchers.length) {
    return empty("eye", "No watchers", h("p", "Ask the agent to watch a folder. It then learns of every edit there, even one made while napbox was not running."), toolsetAdvice(app));
  }
  const watcher = (one) => h("div.row", { key: one.id },
    icon("eye"),
    h("span.lines",
      h("strong", one.label ?? placeOf(one)),
      h("small", [one.label && placeOf(one), one.patterns.join(", "), !one.recursive && "not its folders", count(one.files, "file")].filter(Boolean).join(" · ")),
      one.problem && h("small.caution", one.problem)),
    iconButton(`Remove watcher ${one.id}`, "cross", () => app.press({ action: "unwatch", id: one.id })));
  const change = ({ seq, watch_id, event, path, noticed_ms }) => {
    const source = watchers.find(({ id }) => id === watch_id);
    return h("div.row.tight", { key: seq },
      h("span.kind", badge(event)),
      h("code.grow", path),
      h("small.wide", source && (source.label ?? placeOf(source))),
      h("small.when", ago(noticed_ms)));
  };
  return [
    card("Watchers", null, watchers.map(watcher)),
    card("Changes", null, changes.length ? changes.map(change) : h("div.body", hint("Nothing has changed yet."))),
  ];
}
