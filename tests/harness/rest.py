"""The REST API of a running server, over connections that are kept open."""

import io
import json
import os
import zipfile
from typing import Any

import httpx2

from .archives import manifest
from .eras import LEGACY_VERSION, MODERN_VERSION, hello, modern_meta
from .http import HttpServer
from .support import PATIENCE

# The proofs are small by default, and have their full size with NAPBOX_FULL_SIZE=1.
FULL_SIZE = os.environ.get("NAPBOX_FULL_SIZE") == "1"


class Api:
    """Uses the server's token unless it is given another. Any number of threads may share it."""

    def __init__(self, server: HttpServer, token: str | None = None) -> None:
        self.server, self.token = server, token or server.token
        self.client = server.close_later(
            httpx2.Client(
                base_url=server.origin,
                headers={"Authorization": f"Bearer {self.token}"},
                timeout=PATIENCE,
                trust_env=False,
                verify=False,  # There is no TLS, and loading certificates is slow.
            )
        )

    def __getitem__(self, workspace: str) -> "RestWorkspace":
        return RestWorkspace(self, workspace)

    def workspaces(self, **query: Any) -> list[str]:
        """The ids on every page."""
        ids, cursor = [], {}
        while True:
            page = succeeded(self.client.get("/v1/workspaces", params=query | cursor))
            ids += [workspace["id"] for workspace in page["workspaces"]]
            if page["next_cursor"] is None:
                return ids
            cursor = {"cursor": page["next_cursor"]}

    def metrics(self) -> dict[str, float]:
        lines = self.client.get("/metrics").raise_for_status().text.splitlines()
        return {name: float(value) for name, value in (line.split() for line in lines if not line.startswith("#"))}


class RestWorkspace:
    """`options` go to httpx."""

    def __init__(self, api: Api, workspace: str) -> None:
        self.api, self.id = api, workspace

    def send(self, method: str, path: str = "", **options: Any) -> httpx2.Response:
        return self.api.client.request(method, f"/v1/workspaces/{self.id}{path and '/'}{path}", **options)

    def __call__(self, method: str, path: str = "", **options: Any) -> Any:
        """The JSON of an answer that must be a success."""
        return succeeded(self.send(method, path, **options))

    def refusal(self, method: str, path: str = "", **options: Any) -> tuple[int, str]:
        return failed(self.send(method, path, **options))

    def names(self, kind: str) -> list[str]:
        """Of its `skills`, `tools` or `mcps`."""
        return sorted(item["name"] for item in self("GET", kind)[kind])

    def download(self, path: str) -> bytes:
        return self.send("GET", f"files/{path}").raise_for_status().content

    def with_own_token(self, **limits: Any) -> "RestWorkspace":
        return Api(self.api.server, self("POST", "token", json=limits or None)["token"])[self.id]

    @property
    def mcp(self) -> HttpServer:
        """Its MCP endpoint, with the same token."""
        return self.api.server.at(f"/workspaces/{self.id}/mcp", self.api.token)

    def open_session(self) -> dict[str, str]:
        """Shakes hands, and gives the headers for `ask`."""
        opened = self._post({}, id=0, method="initialize", params=hello({})).raise_for_status()
        session = {"MCP-Protocol-Version": LEGACY_VERSION, "Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
        self._post(session, method="notifications/initialized").raise_for_status()
        return session

    def ask(self, method: str, session: dict[str, str] | None = None, **params: Any) -> Any:
        """The result of an MCP request, which without a session is a modern one."""
        headers = session or {"MCP-Protocol-Version": MODERN_VERSION, "Mcp-Method": method}
        if not session:
            params["_meta"] = modern_meta({})
            headers |= {"Mcp-Name": params["name"]} if "name" in params else {}
        text = self._post(headers, id=1, method=method, params=params).raise_for_status().text
        answer = json.loads(text.rpartition("\ndata: ")[2])
        assert "result" in answer, answer
        return answer["result"]

    def sh(self, command: str) -> str:
        """The standard output of a command that must succeed."""
        result = self.ask("tools/call", name="bash", arguments={"command": command})
        assert result.get("structuredContent", {}).get("exit_code") == 0, result
        return result["structuredContent"]["stdout"]

    def _post(self, headers: dict[str, str], **message: Any) -> httpx2.Response:
        return self.api.client.post(f"/workspaces/{self.id}/mcp", headers=headers, json={"jsonrpc": "2.0", **message})


def failed(response: httpx2.Response) -> tuple[int, str]:
    """The status and the message of an answer that must be an error."""
    assert response.is_error, response.text
    return response.status_code, response.json()["error"]["message"]


def succeeded(response: httpx2.Response) -> Any:
    assert response.status_code == 200, response.text
    return response.json()


def skill_archive(name: str, files: dict[str, str] | None = None) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in {"SKILL.md": manifest("", name).data, **(files or {})}.items():
            archive.writestr(f"{name}/{path}", content)
    return packed.getvalue()
