// The workspace's MCP servers, and the marks by which the lists show one that has failed.

import { h } from "./dom.js";
import { count, link, plain } from "./format.js";
import { icon } from "./icons.js";
import { badge, card, code, empty, hint, requestText, withCode } from "./widgets.js";

export function servers({ page }) {
  if (!page.servers.length) {
    return empty("server", "No MCP servers", h("p", "napbox starts each server on its first use, in the sandbox or on the host. Bring those of another tool:"), h("pre", "napbox serve --mcp-config .mcp.json"));
  }
  const unapproved = new Map(Object.entries(page.unapproved_servers));
  const row = ({ name, location, state, tools, error }) => h("div.item", { key: name },
    h("div.row",
      icon("server"),
      h("span.lines", h("strong", name), location && h("small", location === "host" ? "On the host" : "In the sandbox", tools !== null && ` · ${count(tools, "tool")}`)),
      badge(state, state === "running" ? "good" : undefined)),
    error && (state === "disabled" && unapproved.has(name) ? whyUnapproved(unapproved.get(name)) : whyNotRunning(state, error)));
  const [failed, others] = [true, false].map((hasFailed) => page.servers.filter(({ state }) => (state === "failed") === hasFailed));
  const advice = failed.length > 0 && h("div.body", hint("A failure stays until the server works or its definition changes. The next call to it tries again."));
  const aside = page.is_stand_in && h("small", "As its last napbox had them, with this dashboard's variables");
  return card("MCP servers", aside, [...failed, ...others].map(row), advice);
}

/** The first line is napbox's. The others are the server's own, and stay as they are. */
function whyNotRunning(state, error) {
  const [first, ...rest] = plain(error).split("\n");
  return h(`div.output.${state === "failed" ? "bad" : "warn"}`, h("p", withCode(first)), rest.length > 0 && h("pre", rest.join("\n")));
}

function whyUnapproved({ is_denied, description, command }) {
  if (!is_denied) return h("div.output.warn", h("p", "It is off until you approve it in ", h("a.link", { href: "#inbox" }, "the inbox"), "."));
  return h("div.output.warn",
    h("p", "You denied this, so it stays off: ", requestText(description)),
    h("p", "To allow it after all, run ", code(command)));
}

const sayFailed = (names) => `${names.length === 1 ? "The server" : "The servers"} ${names.join(", ")} failed`;

/** For a row of the sidebar. */
export function failureMark(names) {
  return names.length > 0 && h("span.failure-mark", { role: "img", title: sayFailed(names), "aria-label": sayFailed(names) }, icon("alert"));
}

/** For the overview. */
export function failedServers({ list: { failures } }) {
  const row = ({ workspace, servers: names }) => h("a.row.tight", { key: workspace, href: link(workspace, "servers") },
    h("span.orb.bad", icon("server")),
    h("strong.who", workspace),
    h("span.grow", names.join(", ")),
    icon("forward"));
  return failures.length > 0 && card("Failed servers", null, failures.map(row));
}
