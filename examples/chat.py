"""A chat app that gives each conversation a workspace, and pays for a sandbox only in those that run code.

    export NAPBOX_TOKEN=choose-a-secret
    napbox serve --http 8080 --skills examples/skills &
    pip install mcp
    python examples/chat.py http://127.0.0.1:8080 downloads

The model is scripted, so that this runs without a key. A real one takes the place of `ScriptedModel`.
"""

import os
import sys
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent, Tool

SALES = b"January,40\nFebruary,65\nMarch,90\n"
DRAW = """{
    echo '<svg xmlns="http://www.w3.org/2000/svg" width="120" height="100">'
    while IFS=, read -r month total; do
        echo "<rect x='$((40 * bars++))' y='$((100 - total))' width='30' height='$total'><title>$month</title></rect>"
    done < sales.csv
    echo '</svg>'
} > chart.svg"""


@dataclass
class ToolCall:
    name: str
    arguments: dict[str, Any]


class ScriptedModel:
    """Answers with the next step of its script: a call of a tool, or words that end its turn."""

    def __init__(self, *script: ToolCall | str) -> None:
        self.script = iter(script)

    def answer(self, instructions: str, tools: Sequence[Tool], history: Sequence[dict[str, str]]) -> ToolCall | str:
        return next(self.script)


class Conversation:
    """The model's calls go over MCP, and the app's own work over REST."""

    def __init__(self, mcp: Client, rest: httpx2.AsyncClient) -> None:
        self.mcp, self.rest = mcp, rest
        self.history: list[dict[str, str]] = []

    async def say(self, text: str, model: ScriptedModel, downloads: Path) -> None:
        print(f"user: {text}")
        self.history.append({"role": "user", "content": text})
        began = (await self.rest.get("files")).json()["as_of"]
        tools = (await self.mcp.list_tools()).tools
        while isinstance(step := model.answer(self.mcp.instructions or "", tools, self.history), ToolCall):
            result = await self.mcp.call_tool(step.name, step.arguments)
            output = "".join(block.text for block in result.content if isinstance(block, TextContent))
            print(f"  {step.name}: {'failed: ' + output if result.is_error else 'done'}")
            self.history.append({"role": "tool", "content": output})
        print(f"model: {step}")
        self.history.append({"role": "assistant", "content": step})
        await self.download_charts(began, downloads)

    async def upload(self, name: str, content: bytes) -> str:
        """Gives the path to tell the model."""
        return str((await self.rest.put(f"files/{quote(name)}", content=content)).json()["sandbox_path"])

    async def download_charts(self, since: str, folder: Path) -> None:
        for entry in (await self.rest.get("files", params={"since": since})).json()["entries"]:
            if entry["type"] == "file" and entry["path"].endswith(".svg"):
                chart = await self.rest.get(f"files/{quote(entry['path'])}")
                (saved := folder / Path(entry["path"]).name).write_bytes(chart.content)
                print(f"  saved {saved} ({chart.headers['Content-Type']})")

    async def offload(self) -> str:
        """Moves the history out of the model's window, and gives the path at which the model can read it."""
        path = (await self.rest.post("sessions/main/context", json={"messages": self.history})).json()["path"]
        self.history = [{"role": "system", "content": f"Earlier messages are in {path}."}]
        return str(path)


def client(url: str, token: str) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60)


async def check(response: httpx2.Response) -> None:
    if response.is_error:
        await response.aread()
        raise RuntimeError(response.json()["error"]["message"])


@asynccontextmanager
async def conversation(server: str, owner: str) -> AsyncIterator[Conversation]:
    """Only the app has the server's token. The conversation gets one that opens its own workspace alone."""
    workspace = f"chat-{uuid.uuid4()}"
    url = f"{server}/v1/workspaces/{workspace}"
    async with client(server, os.environ["NAPBOX_TOKEN"]) as app:
        app.event_hooks["response"] = [check]
        await app.put(url, json={"owner": owner})
        token = (await app.post(f"{url}/token")).json()["token"]
        async with (
            client(url, token) as rest,
            client(server, token) as transport,
            Client(streamable_http_client(f"{server}/workspaces/{workspace}/mcp", http_client=transport)) as mcp,
        ):
            rest.event_hooks["response"] = [check]
            yield Conversation(mcp, rest)
        print(f"sandboxes started: {(await app.get(url)).json()['wakes']}\n")
        await app.delete(url)


async def main(server: str, downloads: Path) -> None:
    downloads.mkdir(parents=True, exist_ok=True)

    async with conversation(server, owner="user-1") as chat:
        model = ScriptedModel(ToolCall("skill", {"name": "release-notes"}), "Group the changes by what users notice.")
        await chat.say("How do I write release notes?", model, downloads)
        earlier = await chat.offload()
        model = ScriptedModel(ToolCall("read", {"file_path": earlier}), "You asked about release notes.")
        await chat.say("What did I ask?", model, downloads)

    async with conversation(server, owner="user-2") as chat:
        sales = await chat.upload("sales.csv", SALES)
        model = ScriptedModel(
            ToolCall("read", {"file_path": sales}), ToolCall("bash", {"command": DRAW}), "Here it is."
        )
        await chat.say(f"Draw a chart of {sales}.", model, downloads)


if __name__ == "__main__":
    if len(sys.argv) != 3 or not os.environ.get("NAPBOX_TOKEN"):
        sys.exit("usage: NAPBOX_TOKEN=TOKEN python chat.py SERVER_URL DOWNLOAD_FOLDER")
    anyio.run(main, sys.argv[1].rstrip("/"), Path(sys.argv[2]))
