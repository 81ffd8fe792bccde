// The tabs for what a workspace holds: skills, servers and files.

import { download } from "./api.js";
import { toast } from "./dialogs.js";
import { h } from "./dom.js";
import { ago, count, link, number, size } from "./format.js";
import { icon } from "./icons.js";
import { badge, card, empty, hint, iconButton } from "./widgets.js";

const STANDINGS = ["edited", "made_in_sandbox", "delivered", "in_memory"];

export function skills(_, { skills }) {
  if (!skills.length) {
    return empty("skill", "No skills", h("p", "A skill is served from memory, and delivered to the sandbox only when a command needs it. Name a folder of them:"), h("pre", "napbox serve --skills ./skills"));
  }
  const groups = STANDINGS.map((standing) => [standing, skills.filter((skill) => skill.standing === standing)]);
  const totals = groups.filter(([, group]) => group.length).map(([standing, group]) => `${number(group.length)} ${standing.replaceAll("_", " ")}`);
  const row = ({ name, description, standing, hidden, warnings }) => h("div.row", { key: name },
    icon("skill"),
    h("span.lines", h("strong", name), h("small", { title: description }, description), warnings.map((text) => h("small.caution", text))),
    hidden && badge("hidden"),
    badge(standing));
  return card("Skills", h("small", totals.join(" · ")), groups.flatMap(([, group]) => group.map(row)));
}

export function servers({ page }) {
  if (!page.servers.length) {
    return empty("server", "No MCP servers", h("p", "napbox starts each server on its first use, in the sandbox or on the host. Bring those of another tool:"), h("pre", "napbox serve --mcp-config .mcp.json"));
  }
  const row = ({ name, location, state, tools, error }) => h("div.item", { key: name },
    h("div.row",
      icon("server"),
      h("span.lines", h("strong", name), location && h("small", location === "host" ? "On the host" : "In the sandbox", tools !== null && ` · ${count(tools, "tool")}`)),
      badge(state, state === "running" ? "good" : undefined)),
    error && h("pre.output.bad", error));
  return card("MCP servers", null, page.servers.map(row));
}

export function files({ page, route }, { entries, next, incomplete }) {
  const names = route.item?.split("/") ?? [];
  if (!entries.length && !names.length) {
    return empty("folder", "No files yet", h("p", "What the agent writes in its workdir appears here, and can be downloaded while the sandbox sleeps."));
  }
  const crumb = (name, depth) => h("a", { href: link(page.id, "files", names.slice(0, depth).join("/")) }, name);
  const row = ({ path, type, size: bytes, modified }) => {
    const name = path.split("/").pop();
    const cells = [h("strong.grow", name), h("small", type === "file" ? size(bytes) : type !== "folder" && type), h("small.when", ago(Date.parse(modified)))];
    if (type === "folder") return h("a.row.tight", { key: path, href: link(page.id, "files", path) }, icon("folder"), cells, h("span.slot", icon("forward")));
    const save = () => download(page.id, path).catch((error) => toast(error.message));
    return h("div.row.tight", { key: path }, icon("file"), cells, h("span.slot", type !== "other" && iconButton(`Download ${name}`, "download", save)));
  };
  const sorted = entries.toSorted((left, right) => (right.type === "folder") - (left.type === "folder"));
  return h("section.card", { "aria-label": "Files" },
    h("header", h("nav.crumbs", { "aria-label": "Folder" }, ["Workdir", ...names].map(crumb))),
    sorted.map(row),
    !entries.length && h("div.body", hint("This folder is empty.")),
    (next !== null || incomplete) && h("div.body", hint(`Only ${number(entries.length)} entries are shown. The REST API pages through all that can be read.`)));
}
