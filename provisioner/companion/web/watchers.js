// File watchers, and what they have noticed.

import { h } from "./dom.js";
import { ago, count, number } from "./format.js";
import { icon } from "./icons.js";
import { badge, card, empty, hint, iconButton, toolsetAdvice } from "./widgets.js";

/** As the watcher has it, whichever project this napbox was given. */
function placeOf({ project, path, root }) {
  if (path.startsWith("/") && !project) return path;
  const start = project ? `Project ${project}` : root?.start;
  if (path === ".") return start ?? (root ? "The workdir" : "Where commands start");
  return start ? `${start}/${path}` : path;
}

export function watchers(app, { watchers, changes }) {
  if (!watchers.length) {
    return empty("eye", "No watchers", h("p", "Ask the agent to watch a folder. It can then ask what has changed there, even while napbox was not running."), toolsetAdvice(app));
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
      h("code.grow.changed-path", path),
      h("small.wide.source", source ? (source.label ?? placeOf(source)) : "A removed watcher"),
      h("small.when", ago(noticed_ms)));
  };
  const total = changes[0]?.seq ?? 0;
  const extent = total > changes.length ? `The last ${changes.length} of ${number(total)}, by when they were noticed` : "By when they were noticed";
  const quiet = watchers.some(({ problem }) => problem) ? "No change was noticed, but not every watcher can look." : "Nothing has changed yet.";
  return [
    card("Watchers", null, watchers.map(watcher)),
    card("Changes", total > 0 && h("small", extent), changes.length ? changes.map(change) : h("div.body", hint(quiet))),
  ];
}
