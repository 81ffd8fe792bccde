// The dashboard's state, and the loop that keeps it current. Views are functions from that state to elements.

import * as api from "./api.js";
import { field, toast } from "./dialogs.js";
import { h, render } from "./dom.js";
import { link, setClock } from "./format.js";
import { listenForKeys } from "./keys.js";
import { overview } from "./overview.js";
import { sidebar } from "./sidebar.js";
import { code, hint, notice } from "./widgets.js";
import { TABS, workspace } from "./workspace.js";

const POLL_MS = 700;
let round = 0;
let timer;

const app = {
  route: {},
  filter: { search: "", state: "", limit: 100 },
  /** How many rows of a long list are shown; unset for its default. */
  rows: undefined,
  list: null,
  page: null,
  /** Why the workspace's page cannot be shown, and why nothing can be updated. */
  missing: null,
  trouble: null,
  isLocked: false,
  busy: new Set(),
  draw,
  refresh,
  go: (...parts) => (location.hash = link(...parts)),
  act: (body) => api.act(app.route.workspace, body).finally(refresh),

  /** As `act`, for a button: it is busy meanwhile, and a failure is shown. */
  async press(body) {
    const name = `${app.route.workspace} ${body.action}`;
    app.busy.add(name);
    draw();
    await app.act(body).catch((error) => toast(error.message));
    app.busy.delete(name);
  },

  signOut() {
    api.setToken(null);
    refresh();
  },
};

function followAddress() {
  if (location.hash.startsWith("#token=")) {
    api.setToken(decode(location.hash.slice("#token=".length)));
    history.replaceState(null, "", "/");
  }
  const [id, tab, item] = location.hash.split("/").slice(1).map(decode);
  app.page = id === app.route.workspace && app.page ? { ...app.page, tab: null } : null;
  app.route = { workspace: id, tab: TABS.some(({ name }) => name === tab) ? tab : "timeline", item };
  app.missing = app.rows = undefined;
  document.querySelector("dialog")?.close();
  draw();
  document.querySelector("main")?.scrollTo(0, 0);
  document.querySelector(".tabs [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  refresh();
}

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

async function refresh() {
  clearTimeout(timer);
  const [mine, began, { workspace: id, tab, item }] = [++round, performance.now(), app.route];
  const [list, page] = await Promise.allSettled([
    api.get("", app.filter),
    id ? api.get(`/${encodeURIComponent(id)}`, { tab, item, limit: app.rows }) : null,
  ]);
  if (mine !== round) return;
  app.isLocked = [401, 403].includes(list.reason?.status);
  app.trouble = list.reason?.message;
  if (list.value) {
    setClock(list.value.now_ms);
    Object.assign(app, { list: list.value, page: page.value, missing: page.reason?.message });
  } else if (app.isLocked) {
    app.list = app.page = null;
  }
  draw();
  // A slow server gets time for its other work.
  if (!app.isLocked && !document.hidden) timer = setTimeout(refresh, Math.max(POLL_MS, 3 * (performance.now() - began)));
}

function draw() {
  const approvals = app.list?.counts.approvals;
  document.title = `${approvals ? `(${approvals}) ` : ""}${app.route.workspace ? `${app.route.workspace} · ` : ""}napbox`;
  const trouble = app.trouble && notice("bad", h("p", app.trouble, " This page keeps trying."));
  const shell = () => h(`div.shell.${app.route.workspace ? "inside" : "home"}`, { key: "shell" },
    sidebar(app),
    h("main", h("div.page", trouble, app.route.workspace ? workspace(app) : overview(app))));
  render(document.getElementById("app"), app.isLocked ? signIn() : app.list ? shell() : h("main.gate", trouble));
}

function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    api.setToken(new FormData(event.target).get("token"));
    refresh();
  };
  const isWorkspaceToken = app.trouble.includes("workspace's token");
  return h("main.gate", { key: "gate" }, h("form.card", { onsubmit },
    h("span.logo"),
    h("h1", "Sign in to napbox"),
    hint("The token is ", code("NAPBOX_TOKEN"), ", or the one that napbox printed when it started. It stays in this tab."),
    field("Operator's token", h("input", { name: "token", type: "password", required: true, autofocus: true })),
    h("p.failure", { role: "alert" }, api.hasToken() && (isWorkspaceToken ? "That token is for one workspace." : "That is not the operator's token.")),
    h("button.button.primary", "Sign in")));
}

addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
listenForKeys(app);
followAddress();
