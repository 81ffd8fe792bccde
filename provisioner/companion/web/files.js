// The project and the workdir, a folder at a time.

import { h } from "./dom.js";
import { fileView, saveButton } from "./file.js";
import { ago, link, size } from "./format.js";
import { icon } from "./icons.js";
import { empty, hint } from "./widgets.js";

const WORKDIR = ".";
const SYMBOLS = { folder: "folder", link: "open" };

const nameOf = (path) => path.split("/").pop();

export function files(app, tab) {
  const { project, path, from, entries, file, refusal } = tab;
  if (!project && path === WORKDIR && !from && entries?.length === 0) {
    return empty("folder", "No files yet", h("p", "What the agent writes in its workdir appears here, and can be read while the sandbox sleeps."));
  }
  const isInProject = project !== null && `${path}/`.startsWith(`${project}/`);
  const root = (label, path, isCurrent) => h("a", { href: link(app.page.id, "files", path), "aria-current": isCurrent && "true" }, label);
  const aside = file ? [h("small", size(file.size), " · ", ago(Date.parse(file.modified))), saveButton(app, path)] : (from || tab.next) && jump(app, tab);
  return [
    project && h("div.roots",
      h("nav", { "aria-label": "Places" }, root("Project", project, isInProject), root("Workdir", WORKDIR, !isInProject)),
      h("small", isInProject ? project : "The sandbox's own folder")),
    h("section.card", { "aria-label": "Files" },
      h("header", crumbs(app, path, isInProject && project), h("div.aside", aside || null)),
      refusal && h("div.body", h("p.refusal", refusal[0].toUpperCase(), refusal.slice(1))),
      file && fileView(app, file, path),
      entries && listing(app, tab)),
  ];
}

function crumbs(app, path, project) {
  const inner = project ? path.slice(project.length) : path;
  const names = inner.split("/").filter((name) => name && name !== WORKDIR);
  const crumb = (name, depth) => {
    const parts = [project, ...names.slice(0, depth)].filter(Boolean);
    return h("a", { href: link(app.page.id, "files", parts.join("/") || WORKDIR) }, name);
  };
  return h("nav.crumbs", { "aria-label": "Folder" }, [project ? nameOf(project) : "Workdir", ...names].map(crumb));
}

function listing(app, { path, from, entries, next, incomplete }) {
  const isPaged = Boolean(from || next);
  const row = ({ path, type, size: bytes, modified }) => h("div.row.tight.entry", { key: path },
    icon(SYMBOLS[type] ?? "file"),
    type === "other" ? h("strong.grow", nameOf(path)) : h("a.grow", { href: link(app.page.id, "files", path) }, nameOf(path)),
    h("small", { file: size(bytes), link: "link", other: "special" }[type]),
    h("small.when", ago(Date.parse(modified))),
    h("span.slot", type === "file" && saveButton(app, path)));
  // Pages follow the order of the names, which folders at the top of each would hide.
  const sorted = isPaged ? entries : entries.toSorted((left, right) => (right.type === "folder") - (left.type === "folder"));
  const turn = (label, start) => h("a.button.small", { href: link(app.page.id, "files", start ? `${path}//${start}` : path) }, label);
  return [
    sorted.map(row),
    !entries.length && h("div.body", hint(from ? `No name sorts after ${from}.` : "This folder is empty.")),
    incomplete && h("div.body", hint("Some entries are left out: they cannot be read, or their names are not UTF-8.")),
    isPaged && h("footer.pages", from ? turn("First page") : null, next && turn("Next page", next)),
  ];
}

function jump(app, { path, from }) {
  const onsubmit = (event) => {
    event.preventDefault();
    const start = new FormData(event.target).get("from");
    app.go(app.page.id, "files", start ? `${path}//${start}` : path);
  };
  return h("form.search", { onsubmit }, icon("search"),
    h("input", { name: "from", value: from, placeholder: "Go to a name", "aria-label": "Go to a name", autocomplete: "off" }));
}
