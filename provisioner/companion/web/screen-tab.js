// The workspace's screen, within the dashboard.

import { h } from "./dom.js";
import { ago } from "./format.js";
import { icon } from "./icons.js";
import "./viewer.js";
import { badge, card, code, empty, hint, notice, toolsetAdvice } from "./widgets.js";

export function screen(app, { key, current, clicks, screen_dir }) {
  const problem = current.problem && notice("warn", h("p", current.problem));
  const click = ({ seq, choice, text, selected, screen_id, timestamp }) => {
    const isEarlier = seq <= current.clicks_before || screen_id !== current.screen_id;
    return h(`div.row.tight.${isEarlier ? "earlier" : ""}`, { key: seq },
      code(choice), h("span.grow", text), !selected && badge("unselected"), isEarlier && h("small", "Earlier screen"), h("small.when.wide", ago(timestamp)));
  };
  const record = card("Clicks", h("small", "A preference, never an approval"), clicks.length ? clicks.map(click) : h("div.body", hint("Nothing has been chosen yet.")));
  if (current.is_blank) {
    const advice = h("p", "Ask the agent to show you a mock-up or some options. An HTML file that it writes into ", code(screen_dir), " appears here too.");
    return [problem, empty("screen", "Nothing on screen", advice, toolsetAdvice(app)), clicks.length > 0 && record];
  }
  const own = h("a.button.small", { href: `/screens/${app.page.id}#${key}`, target: "_blank", rel: "noopener" }, icon("open"), "Open alone");
  return [
    problem,
    card("The agent's screen", [h("small", current.title), own],
      h("napbox-screen", { key, workspace: app.page.id, "screen-key": key }),
      current.selection.length > 0 && h("footer.chosen", h("small", "Chosen"), current.selection.map((choice) => code(choice)))),
    record,
  ];
}
