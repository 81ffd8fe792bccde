// The dashboard's state, which napbox's news of changes keeps current. Views are functions from that state to elements.

import * as api from "./api.js";
import { SILENCE_MS, listen, pause } from "./changes.js";
import { field, toast } from "./dialogs.js";
import { h, render } from "./dom.js";
import { link, setClock } from "./format.js";
import { inbox, loadInbox, waiting } from "./inbox.js";
import { listenForKeys } from "./keys.js";
import { overview } from "./overview.js";
import { sidebar } from "./sidebar.js";
import { loadUsage, usage } from "./usage.js";
import { code, hint, notice } from "./widgets.js";
import { TABS, workspace } from "./workspace.js";

const NO_FILTER = { search: "", state: "", limit: 100 };
/** The pages that are no workspace's, by their addresses. */
const PLACES = new Map([
  ["#inbox", { load: loadInbox, view: inbox }],
  ["#usage", { load: loadUsage, view: usage }],
]);
const [MIN_REST_MS, MAX_REST_MS, RETRY_MS] = [150, 5000, 2000];

let loading, newest, stream, isDue, isCatchingUp, tabLayout;

const app = {
  route: {},
  filter: { ...NO_FILTER },
  /** How many rows of a long list are shown; unset for its default. */
  rows: undefined,
  /** What else the page asks for, and what its view remembers. Each address starts them afresh. */
  query: {},
  view: {},
  list: null,
  page: null,
  /** Why the workspace's page cannot be shown, why the last refresh failed, and why no news comes. */
  missing: null,
  failure: null,
  silence: null,
  get trouble() {
    return app.failure ?? app.silence;
  },
  isLocked: false,
  busy: new Set(),
  draw,
  refresh,
  go: (...parts) => (location.hash = link(...parts)),
  act: (body) => api.act(app.route.workspace, body).finally(refresh),

  /** As `act`, for a button: it is busy meanwhile, and a failure is shown. */
  press: (body) => app.once(`${app.route.workspace} ${body.action}${body.id ? ` ${body.id}` : ""}`, () => app.act(body)),

  /** Does `work` unless something of this `name` is under way. */
  async once(name, work) {
    if (app.busy.has(name)) return;
    app.busy.add(name);
    draw();
    await work().catch((error) => toast(error.message));
    app.busy.delete(name);
    draw();
  },

  signOut() {
    api.setToken(null);
    app.filter = { ...NO_FILTER };
    refresh();
  },
};

function followAddress() {
  if (location.hash.startsWith("#token=")) {
    api.setToken(decode(location.hash.slice("#token=".length)));
    history.replaceState(null, "", "/");
  }
  const [id, tab, item] = location.hash.split("/").slice(1).map(decode);
  app.page = id && id === app.route.workspace && app.page ? { ...app.page, tab: null } : null;
  app.route = { workspace: id, tab: TABS.some(({ name }) => name === tab) ? tab : "timeline", item, place: PLACES.get(location.hash) };
  app.missing = app.rows = undefined;
  app.query = app.route.tab === "timeline" && Number(item) ? { before: Number(item) + 1 } : {};
  app.view = {};
  document.querySelector("dialog")?.close();
  draw();
  document.querySelector("main")?.scrollTo(0, 0);
  refresh();
}

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Resolves once the page shows what was asked for now, or later. */
function refresh() {
  loading?.abort();
  const { signal } = (loading = new AbortController());
  return (newest = load(signal).then(() => signal.aborted && newest));
}

async function load(signal) {
  const { workspace: id, tab, item, place } = app.route;
  const [path, query] = id ? [`/dashboard/workspaces/${encodeURIComponent(id)}`, { tab, item, limit: app.rows }] : ["/dashboard", {}];
  const watchdog = setTimeout(() => {
    app.failure = api.noAnswer().message;
    draw();
  }, SILENCE_MS);
  const [list, page] = await Promise.allSettled([
    api.read("/dashboard/workspaces", app.filter, signal),
    id ? api.read(path, { ...query, ...app.query }, signal) : place?.load(app, signal),
  ]);
  clearTimeout(watchdog);
  if (signal.aborted) return;
  app.isLocked = [401, 403].includes(list.reason?.status);
  app.failure = list.reason?.message;
  if (list.value) {
    setClock(list.value.now_ms);
    Object.assign(app, { list: list.value, page: page.value, missing: page.reason?.message });
  } else if (app.isLocked) {
    Object.assign(app, { list: null, page: null, silence: null, filter: { ...NO_FILTER }, query: {}, view: {} });
  }
  draw();
  follow(!app.isLocked && api.address(`${path}/changes`, query), app.page?.served_by);
  if ([list, page].some(({ reason }) => reason && !(reason.status >= 400 && reason.status < 500))) setTimeout(() => signal.aborted || catchUp(), RETRY_MS);
}

/** There is one stream, for the page that is shown, from the process that serves it. */
function follow(address, server) {
  if (stream?.address === address && stream.server === server) return;
  stream?.ending.abort();
  stream = { address, server, ending: new AbortController() };
  if (!address) return;
  listen((signal) => api.asOperator(address, { signal }), stream.ending.signal, (trouble) => {
    // The refresh says what is wrong with a refused address or token.
    app.silence = trouble && !(trouble.status >= 400 && trouble.status < 500) ? trouble.message : null;
    if (app.silence) draw();
    else catchUp();
  });
}

/** One refresh at a time, with a rest in which a slow server gets to its other work. */
async function catchUp() {
  isDue = true;
  if (isCatchingUp) return;
  isCatchingUp = true;
  try {
    while (isDue) {
      await newest.catch(() => {});
      isDue = false;
      const began = performance.now();
      await refresh();
      await pause(Math.min(MAX_REST_MS, Math.max(MIN_REST_MS, 3 * (performance.now() - began))));
    }
  } finally {
    isCatchingUp = false;
  }
}

function draw() {
  const count = app.list && waiting(app.list);
  document.title = `${count ? `(${count}) ` : ""}${app.route.workspace ? `${app.route.workspace} · ` : ""}napbox`;
  const trouble = app.trouble && notice("bad", h("p", app.trouble, " This page keeps trying."));
  const view = app.route.workspace ? workspace : (app.route.place?.view ?? overview);
  const shell = () => h(`div.shell.${view === overview ? "home" : "inside"}`, { key: "shell" }, sidebar(app), h("main", h("div.page", trouble, view(app))));
  render(document.getElementById("app"), app.isLocked ? signIn() : app.list ? shell() : h("main.gate", trouble));
  revealTab();
}

/** Only when the tabs or their room have changed, so that the operator can scroll them. */
function revealTab() {
  const tab = document.querySelector(".tabs [aria-current]");
  const tabs = tab?.parentElement;
  const layout = tab && [tab.href, tabs.clientWidth, tabs.scrollWidth].join();
  if (tab && layout !== tabLayout) {
    const [inner, outer] = [tab, tabs].map((element) => element.getBoundingClientRect());
    tabs.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
  }
  tabLayout = layout;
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
addEventListener("resize", revealTab);
// Times such as "2 min ago" change by themselves.
setInterval(() => document.hidden || draw(), 1000);
listenForKeys(app);
followAddress();
