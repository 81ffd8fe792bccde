"""Drives napbox as an agent would, and shows at which step the sandbox wakes. `scripts/demo` runs it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import TextContent

SKILLS = Path(__file__).resolve().parents[1] / "examples/skills"
TEXT = "The sandbox sleeps. The agent talks. The sandbox wakes."


def write_config(folder: Path) -> Path:
    """Two skills, and the real time server from this Python environment, which the sandbox is let see."""
    toolchain = sorted({sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"})
    config = folder / "napbox.toml"
    config.write_text(
        f"state_dir = 'state'\n"
        f"skills.paths = {json.dumps([str(SKILLS)], ensure_ascii=False)}\n"
        f"sandbox.read_only = {json.dumps(toolchain, ensure_ascii=False)}\n"
        f"mcp.time.command = {json.dumps(f'{sys.prefix}/bin/mcp-server-time', ensure_ascii=False)}\n"
    )
    return config


class Conversation:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def report(self, step: str, began: float, outcome: str) -> None:
        elapsed = (time.perf_counter() - began) * 1000
        print(f"{step:<34}{elapsed:>7.1f} ms  {(await self.status())['state']:<8} {outcome}")

    async def call(self, tool: str, **arguments: Any) -> str:
        result = await self.client.call_tool(tool, arguments)
        text = "".join(block.text for block in result.content if isinstance(block, TextContent))
        if result.is_error:
            sys.exit(f"{tool} failed: {text}")
        return text

    async def status(self) -> Any:
        return json.loads(await self.call("workspace_status"))


async def converse(napbox: str, config: Path, environment: dict[str, str]) -> None:
    server = StdioServerParameters(command=napbox, args=["serve", "--config", str(config)], env=environment)
    print(f"{'step':<34}{'time':>10}  {'sandbox':<8} result")
    async with AsyncExitStack() as stack:
        began = time.perf_counter()
        client = await stack.enter_async_context(Client(stdio_client(server)))
        tools = (await client.list_tools()).tools
        talk = Conversation(client)
        await talk.report("chat turn: connect, list tools", began, f"{len(tools)} tools, and the skills in the prompt")

        began = time.perf_counter()
        skill = await talk.call("skill", name="word-count")
        await talk.report("read a skill", began, f"{len(skill)} characters of word-count")

        began = time.perf_counter()
        words = await talk.call("bash", command="sh skills/word-count/scripts/top-words.sh 2", stdin=TEXT)
        await talk.report("run the skill's script", began, " ".join(words.split()))

        for step in ["call an MCP server in the sandbox", "call it again"]:
            began = time.perf_counter()
            now = json.loads(await talk.call("time__get_current_time", timezone="UTC"))
            await talk.report(step, began, now["datetime"])

        status = await talk.status()
    print(f"\nThe {status['backend']} sandbox woke {status['wakes']} time, for {status['last_wake_reason']}.")
    print(f"Skills delivered to it: {', '.join(status['materialized_skills'])}.")


def main() -> None:
    napbox = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory(prefix="napbox-demo-") as scratch:
        config = write_config(Path(scratch))
        environment = {"HOME": scratch, "PATH": os.environ["PATH"]}
        print("Once, ahead of any conversation: napbox mcp discover", flush=True)
        discover = [napbox, "mcp", "discover", "--config", str(config), "--workspace", "discovery"]
        if subprocess.run(discover, env=environment, check=False).returncode:
            sys.exit(f"`{napbox} doctor` says what this machine lacks.")
        print()
        anyio.run(converse, napbox, config, environment)
    entry = {"mcpServers": {"napbox": {"command": napbox, "args": ["serve", "--skills", str(SKILLS)]}}}
    print(f"\nTo use it from your MCP client:\n{json.dumps(entry)}")


if __name__ == "__main__":
    main()
