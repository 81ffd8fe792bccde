// Requests to napbox. The token stays in this tab's storage, and travels only in a header.

const TOKEN = "napbox-token";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const noAnswer = () => new Refusal(0, "napbox does not answer. Is it still running?");

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  // No header can carry other characters, and no token has them.
  else sessionStorage.setItem(TOKEN, token.trim().replace(/[^ -~]/g, "?"));
}

export async function send(path, { body, token, signal } = {}) {
  const response = await fetch(path, {
    signal,
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}`, "Napbox-Dashboard": "1" } : {},
  }).catch(() => {
    throw noAnswer();
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  throw new Refusal(response.status, failure?.error?.message ?? `napbox answered with the status ${response.status}.`);
}

export const asOperator = (path, options) => send(path, { ...options, token: sessionStorage.getItem(TOKEN) });

/** Leaves out what in `query` is empty. */
export const address = (path, query = {}) => `${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;

export const read = async (path, query, signal) => (await asOperator(address(path, query), { signal })).json();
export const post = async (path, body) => (await asOperator(path, { body })).json();
export const act = (workspace, body) => post(`/dashboard/workspaces/${encodeURIComponent(workspace)}`, body);

export const fetchFile = (workspace, path) => asOperator(`/dashboard/workspaces/${workspace}/file?${new URLSearchParams({ path })}`);

export async function download(workspace, path) {
  const content = await (await fetchFile(workspace, path)).blob();
  // With its own type, a page among the files could be opened with this page's origin.
  const href = URL.createObjectURL(content.slice(0, content.size, "application/octet-stream"));
  Object.assign(document.createElement("a"), { href, download: path.split("/").pop() }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
