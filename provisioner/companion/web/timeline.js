// A workspace's calls, wakes and sleeps: a row for each, with filters and a search to find one.

import { h } from "./dom.js";
import { describe } from "./event.js";
import { details } from "./event-details.js";
import { clock, day, duration, number } from "./format.js";
import { icon } from "./icons.js";
import { badge, button, empty, hint } from "./widgets.js";

const PAGE = 100;
const FILTERS = [["", "All", "all"], ["failed", "Failed"], ["changed", "Changed"], ["deleted", "Deleted"], ["running", "Running"]];

export function timeline(app, { events: stored, earlier, counts, has_searched_all }) {
  const { query, view } = app;
  const events = withWakesFirst(stored);
  if (!counts.all && !events.length) {
    return empty("clock", "Nothing has happened yet", h("p", "Each call appears here with its command, its output and what it did to files, and can be undone from here."));
  }
  view.open ??= Number(app.route.item) || 0;
  view.newer ??= query.before ? [undefined] : [];
  // New calls must not push the open one off the page.
  const opened = events.findIndex((event) => event.began_us === view.open);
  if (opened >= 0) query.limit = Math.max(PAGE, opened + PAGE / 2);
  const turn = async (before) => {
    Object.assign(query, { before, limit: undefined });
    view.open = 0;
    await app.refresh();
    document.querySelector(".timeline")?.scrollIntoView({ block: "start" });
  };
  const newer = () => button("Newer", () => turn(view.newer.pop()), { symbol: "back", kind: "small" });
  const older = () => query.before !== earlier && view.newer.push(query.before) && turn(earlier);
  const dayOf = (event) => event && day(event.began_us / 1000);
  const heading = (event, index) => dayOf(event) !== dayOf(events[index - 1]) && h("h2", { key: dayOf(event) }, dayOf(event));
  return h("section.card.timeline", { "aria-label": "Timeline" },
    toolbar(app, counts),
    h("div.events",
      query.before && h("div.pager", newer(), h("small", "Newer events are not shown")),
      !has_searched_all && h("p.caution", "Some calls changed so many files that not all could be searched in time."),
      events.flatMap((event, index) => [heading(event, index), row(app, event)].filter(Boolean)),
      !events.length && h("div.none", hint(query.search ? "No event matches." : "There are none."))),
    earlier && h("footer", button("Earlier", older, { symbol: "forward", kind: "small" })));
}

/** A call begins before the wake that it asks for, but runs after it. The newest is first. */
function withWakesFirst(stored) {
  const events = [...stored];
  stored.forEach((wake, index) => {
    const call = stored[index + 1];
    if (wake.kind !== "wake" || call?.kind !== "call" || day(call.began_us / 1000) !== day(wake.began_us / 1000)) return;
    if (call.outcome === "running" || call.began_us + call.took_us >= wake.began_us) events.splice(index, 2, call, wake);
  });
  return events;
}

function toolbar(app, counts) {
  const choose = (change) => {
    Object.assign(app.query, change, { before: undefined, limit: undefined });
    Object.assign(app.view, { open: 0, newer: [] });
    app.draw();
    app.refresh();
  };
  const choice = ([show, label, name = show]) => {
    const isChosen = (app.query.show ?? "") === show;
    return (name !== "running" || isChosen || counts.running > 0) && h("button",
      { type: "button", "aria-pressed": String(isChosen), onclick: () => choose({ show }) },
      label, ["changed", "deleted"].includes(name) && h("i.wide", " files"), h(`span.${name === "failed" && counts.failed ? "bad" : ""}`, number(counts[name])));
  };
  const oninput = (event) => choose({ search: event.target.value });
  const onkeydown = (event) => {
    if (event.key === "Escape") event.target.blur();
  };
  return h("header",
    h("div.segments", { role: "group", "aria-label": "Show" }, FILTERS.map(choice)),
    h("label.search", icon("search"),
      h("input", { type: "search", value: app.query.search, maxlength: 500, placeholder: "Command, path or output", "aria-label": "Search the timeline", oninput, onkeydown })));
}

function row(app, event) {
  const { kind, began_us, took_us, error, changes, undone } = event;
  const { symbol, tone, text, verdict, note } = describe(event);
  const canOpen = ["call", "change"].includes(kind) || Boolean(error);
  const isOpen = canOpen && app.view.open === began_us;
  const onclick = () => {
    app.view.open = isOpen ? 0 : began_us;
    app.draw();
  };
  const phrase = (text) => h(`span.${text.startsWith("deleted ") ? "gone" : ""}`, text, " ");
  const cells = [
    h("small.at", clock(began_us / 1000)),
    h(`span.orb.${tone}`, icon(symbol)),
    h("span.what",
      h("span.headline", text),
      note && h("small", note),
      error && !isOpen && h("small.why", error),
      changes && h("small.files", changes.split("; ").map(phrase))),
    h("span.verdicts", verdict, undone && badge(undone === "wholly" ? "Undone" : "Partly undone", "busy")),
    h("small.took", ["call", "wake"].includes(kind) && duration(took_us / 1000)),
  ];
  return h(`div.event.${kind}.${tone === "bad" ? "failed" : ""}.${isOpen ? "open" : ""}.${undone === "wholly" ? "undone" : ""}`, { key: `${kind} ${began_us}` },
    canOpen ? h("button.line", { type: "button", "aria-expanded": String(isOpen), onclick }, cells) : h("div.line", cells),
    isOpen && details(app, event));
}
