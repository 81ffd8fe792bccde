// Requests to napbox. The token stays in this tab's storage, and travels only in a header.

const TOKEN = "napbox-token";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  // No header can carry other characters, and no token has them.
  else sessionStorage.setItem(TOKEN, token.trim().replace(/[^ -~]/g, "?"));
}

export async function send(path, { body, token } = {}) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}`, "Napbox-Dashboard": "1" } : {},
  }).catch(() => {
    throw new Refusal(0, "napbox does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  throw new Refusal(response.status, failure?.error?.message ?? `napbox answered with the status ${response.status}.`);
}

const asOperator = (path, body) => send(path, { body, token: sessionStorage.getItem(TOKEN) });

export async function get(path, query) {
  const given = Object.entries(query).filter(([, value]) => value);
  return (await asOperator(`/dashboard/workspaces${path}?${new URLSearchParams(given)}`)).json();
}

export async function act(workspace, body) {
  return (await asOperator(`/dashboard/workspaces/${encodeURIComponent(workspace)}`, body)).json();
}

export const fetchFile = (workspace, path) => asOperator(`/dashboard/workspaces/${workspace}/file?${new URLSearchParams({ path })}`);

export async function download(workspace, path) {
  const content = await (await fetchFile(workspace, path)).blob();
  // With its own type, a page among the files could be opened with this page's origin.
  const href = URL.createObjectURL(content.slice(0, content.size, "application/octet-stream"));
  Object.assign(document.createElement("a"), { href, download: path.split("/").pop() }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
