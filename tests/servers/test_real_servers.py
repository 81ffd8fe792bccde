"""The reference servers, started by `npx` and `uvx` in one sandbox, answer the official clients as they do directly."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import CHECKOUT, MODERN_VERSION, VENV_BIN, Box, Machine, python_paths, require
from harness.conversation import ANSWERS, callbacks
from harness.eras import META
from harness.node import SOURCES, Node, require_node
from harness.servers import mcp_config
from harness.workbench import DOWNLOAD_VARIABLES

# The first test fetches Node and the servers.
pytestmark = pytest.mark.timeout(900)


@dataclass
class Setup:
    """A user with a git repository and an ordinary `.mcp.json`."""

    machine: Machine
    node: Node
    project: Path

    @property
    def answers(self):
        return ANSWERS | {
            "elicitation/create": {"action": "accept", "content": {"name": "Ada"}},
            "roots/list": {"roots": [{"uri": self.project.as_uri(), "name": "project"}]},
        }

    @property
    def env(self):
        return {"PATH": f"{VENV_BIN}:{self.node.search_path}"}

    def napbox(self, network="open", **variables):
        toolchains = [
            path for path in [*python_paths(), self.node.program.parents[1]] if not path.is_relative_to("/usr")
        ]
        sandbox = {
            "network": network,
            "project": str(self.project),
            "read_only": [str(path) for path in toolchains],
            "env": {name: os.environ[name] for name in DOWNLOAD_VARIABLES if name in os.environ} | variables,
        }
        config = mcp_config(workspace={"discovery_timeout": "5m", "max_tool_name_length": 64}, sandbox=sandbox)
        return self.machine.command("serve", "--mcp-config", self.machine.root / ".mcp.json", config=config)

    def direct(self, server):
        return {
            "everything": self.node.command("server-everything"),
            "files": self.node.command("server-filesystem", self.project),
            "git": [str(VENV_BIN / "mcp-server-git")],
        }[server]

    def requests(self, server, prefix):
        def call(name, **arguments):
            return ["tools/call", {"name": prefix + name, "arguments": arguments}]

        project = str(self.project)
        completable = {"type": "ref/prompt", "name": prefix + "completable-prompt"}
        return {
            "everything": [
                call("echo", message="héllo 🌍"),
                call("get-sum", a=0.1, b=0.2),
                call("get-sum", a="one"),
                call("get-tiny-image"),
                call("get-annotated-message", messageType="error", includeImage=True),
                call("get-resource-links", count=3),
                call("get-structured-content", location="Chicago"),
                call("trigger-long-running-operation", duration=0.2, steps=2),
                call("trigger-sampling-request", prompt="Capital?"),
                call("trigger-elicitation-request"),
                ["prompts/get", {"name": prefix + "args-prompt", "arguments": {"city": "Oslo"}}],
                ["resources/read", {"uri": "demo://resource/static/document/architecture.md"}],
                ["completion/complete", {"ref": completable, "argument": {"name": "department", "value": "E"}}],
            ],
            "files": [
                call("read_text_file", path=f"{project}/notes.txt"),
                call("list_directory", path=project),
                call("edit_file", path=f"{project}/notes.txt", edits=[{"oldText": "two", "newText": "2"}], dryRun=True),
                call("read_text_file", path=f"{project}/missing.txt"),
            ],
            "git": [
                call("git_status", repo_path=project),
                call("git_log", repo_path=project),
                call("git_diff_unstaged", repo_path=project),
            ],
        }[server]


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    """The servers have been started once, and so are downloaded."""
    require(shutil.which("git"), "needs git")
    machine = Machine(tmp_path_factory.mktemp("real-servers"))
    setup = Setup(machine, require_node(), machine.root / "project")
    setup.project.mkdir()
    history = "git init -q && echo one > notes.txt && git add . && git commit -qm First && echo two >> notes.txt"
    identity = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    subprocess.run(history, shell=True, cwd=setup.project, env=machine.environment(identity), check=True)

    versions = json.loads((SOURCES / "package.json").read_text())["dependencies"]
    [git_server] = [line for line in (CHECKOUT / "tests/requirements.txt").read_text().split() if "server-git" in line]

    def npx(name, *arguments):
        package = f"@modelcontextprotocol/{name}"
        return {"command": "npx", "args": ["-y", f"{package}@{versions[package]}", *arguments]}

    servers = {
        "everything": npx("server-everything"),
        "files": npx("server-filesystem", str(setup.project)),
        "git": {"command": "uvx", "args": [git_server]},
    }
    (machine.root / ".mcp.json").write_text(json.dumps({"mcpServers": servers}, indent=2))
    with Box(machine, setup.napbox(), env=setup.env, read_timeout_seconds=600) as box:
        box.tools()
        assert all(server["tools"] for server in box.status()["servers"]), box.status()["servers"]
    return setup


def python_client(setup, command, era, requests):
    with Box(setup.machine, command, era=era, env=setup.env, **callbacks(setup.answers)) as box:
        senders = {
            "tools/list": box.client.list_tools,
            "tools/call": box.client.call_tool,
            "prompts/get": box.client.get_prompt,
            "resources/read": box.client.read_resource,
            "completion/complete": box.client.complete,
        }
        pending = [
            box.portal.start_task_soon(lambda m=m, params=params: senders[m](**params)) for m, params in requests
        ]
        return [future.result().model_dump(mode="json", by_alias=True, exclude_none=True) for future in pending]


def typescript_client(setup, command, era, requests):
    server = {"command": command[0], "args": command[1:], "env": setup.machine.environment(setup.env)}
    mode = {"legacy": "legacy", "modern": "auto"}[era]
    plan = {"server": server, "mode": mode, "answers": setup.answers, "requests": requests}
    # Evaluated in the folder of the packages, so that its imports are found.
    client = [setup.node.program, "--input-type=module", "--eval", (SOURCES / "client.js").read_text()]
    ran = subprocess.run(
        client, cwd=setup.node.project, input=json.dumps(plan), stdout=subprocess.PIPE, text=True, check=True
    )
    report = json.loads(ran.stdout)
    assert (report["version"] == MODERN_VERSION) == (era == "modern")
    return report["results"]


def without_era(result):
    """The npm servers know only the handshake, so a direct result lacks what the modern era adds."""
    meta = {key: value for key, value in result.get("_meta", {}).items() if key != META + "serverInfo"}
    return result | {"_meta": meta, "resultType": None, "ttlMs": None, "cacheScope": None}


SERVERS = ["everything", "files", "git"]
LIST_TOOLS = ["tools/list", {}]


@pytest.mark.parametrize("client", [python_client, typescript_client])
def test_three_servers_at_once_give_what_they_give_directly(setup, client, era):
    requests = [request for server in SERVERS for request in setup.requests(server, f"{server}__")]

    listing, *results = client(setup, setup.napbox(), era, [LIST_TOOLS, *requests])

    expected = []
    for server in SERVERS:
        own_listing, *own = client(setup, setup.direct(server), "legacy", [LIST_TOOLS, *setup.requests(server, "")])
        expected += own
        if client is typescript_client and era == "modern":
            # That revision has no such field, and this client removes it.
            own_listing["tools"] = [
                {k: v for k, v in tool.items() if k != "execution"} for tool in own_listing["tools"]
            ]
        listed = {tool["name"]: tool for tool in listing["tools"] if tool["name"].startswith(f"{server}__")}
        renamed = [tool | {"name": f"{server}__{tool['name']}"} for tool in own_listing["tools"]]
        assert listed == {tool["name"]: tool for tool in renamed}
    for request, result, direct in zip(requests, results, expected, strict=True):
        # Another server that starts meanwhile fills its caches, and the history tells of that.
        if result.get("content") and result["content"][-1].get("text", "").startswith("[checkpoint "):
            result["content"].pop()
        assert without_era(result) == without_era(direct), request
    assert sum(bool(result.get("isError")) for result in results) == 2, "only the two wrong calls fail"


def call_each_server(setup, box):
    for server in SERVERS:
        _, params = setup.requests(server, f"{server}__")[0]
        result = box.call(params["name"], params["arguments"])
        assert not result.is_error, result.text


def test_a_later_start_downloads_nothing(setup):
    # Each package's files, with the time at which they were put there.
    installed = "find ~/.npm/_npx/*/node_modules/*/ ~/.cache/uv/archive-v0 -type f ! -name '*.pyc' -printf '%p %T@\\n'"
    with Box(setup.machine, setup.napbox(), env=setup.env) as box:
        before = box.sh(f"set -o pipefail; {installed} | sort | cksum")
        call_each_server(setup, box)
        assert box.sh(f"set -o pipefail; {installed} | sort | cksum") == before


def test_a_later_start_needs_no_network(setup):
    # Told nothing, npx waits for a minute before it does without the registry.
    command = setup.napbox(network="none", npm_config_offline="true", UV_OFFLINE="1")
    with Box(setup.machine, command, env=setup.env) as box:
        call_each_server(setup, box)
