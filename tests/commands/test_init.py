"""`napbox init`: what it finds, what it writes, and whether its entries serve."""

import json
import os
import re
import shlex
import subprocess
import textwrap
import tomllib

import pytest
from jsonschema import validate

from harness import BINARY, CHECKOUT, PATIENCE, Box, python_flags, require_backend, write_skill
from harness.sandboxes import write_file

SCHEMA = json.loads((CHECKOUT / "docs/napbox.schema.json").read_text())
# A client has none of the user's variables.
NO_VARIABLES = {"NAPBOX_STATE_DIR": None, "NAPBOX_WORKSPACE": None}
AWKWARD_NAME = """it's a "café" \\ $HOME #1"""


@pytest.fixture
def init(cli):
    return lambda *flags, env=None, **options: cli("init", *flags, env=NO_VARIABLES | (env or {}), **options)


def servers(**entries):
    return json.dumps({"mcpServers": entries})


def written(folder):
    settings = tomllib.loads((folder / "napbox.toml").read_text())
    validate(settings, SCHEMA)
    return settings


def blocks(output, title):
    """What is to be pasted or run for one client."""
    section = output.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    return [textwrap.dedent(block).strip() for block in re.findall(r"^    .*\n(?:\n*    .*\n)*", section, re.M)]


def entry_of(output, title):
    block = blocks(output, title)[0]
    if title == "Claude Code":
        start, words = shlex.split(block)[:5], shlex.split(block)[5:]
        assert start == ["claude", "mcp", "add", "napbox", "--"]
        return {"command": words[0], "args": words[1:]}
    if title == "Codex":
        return tomllib.loads(block)["mcp_servers"]["napbox"]
    return json.loads(block)["servers" if title == "VS Code" else "mcpServers"]["napbox"]


@pytest.mark.parametrize("title", ["Claude Code", "Claude Desktop", "Cursor", "VS Code", "Codex"])
def test_each_entry_serves_the_skills_servers_and_toolchains(init, cli, machine, title):
    require_backend("bubblewrap")
    project = machine.root / AWKWARD_NAME
    write_skill(project / ".claude/skills", "ours")
    write_skill(machine.home / ".agents/skills", "mine")
    write_skill(machine.home / ".codex/skills/.system", "bundled")
    write_file(project / ".mcp.json", servers(time={"command": "mcp-server-time"}))
    write_file(machine.home / ".claude.json", '{"theme": "dark"}')
    zig = write_file(machine.home / "tools/zig/zig", "#!/bin/sh\necho zig from the home\n")
    path = f"{zig.parent}:{machine.environment()['PATH']}"
    result = init(*python_flags(), cwd=project, env={"PATH": path})
    assert (result.returncode, result.stderr) == (0, "")
    assert written(project)["skills"]["paths"] == ["./.claude/skills", "~/.agents/skills"]

    entry = entry_of(result.stdout, title)
    env = NO_VARIABLES | {"PATH": "/usr/bin:/bin" if title == "Claude Desktop" else path} | entry.get("env", {})
    with Box(machine, [entry["command"], *entry["args"]], env=env, cwd="/") as box:
        assert [skill["name"] for skill in box.call("skill").data["skills"]] == ["mine", "ours"]
        assert box.sh("pwd; zig; echo kept > ~/note") == f"{project}\nzig from the home\n"
        assert "UTC" in box.call("time__get_current_time", timezone="UTC").text
        assert "waiting" not in box.status()
    assert cli("exec", "--", "sh", "-c", "cat ~/note", cwd=project, env=NO_VARIABLES).stdout == "kept\n"


def test_an_empty_project_gets_a_file_whose_suggestions_are_valid(init, machine):
    assert init(env={"PATH": "/usr/bin"}).returncode == 0
    assert written(machine.cwd)["sandbox"] == {"project": "."}
    assert os.listdir(machine.cwd) == ["napbox.toml"] and os.listdir(machine.home) == [".local"]
    text = (machine.cwd / "napbox.toml").read_text()
    suggested = tomllib.loads(re.sub(r"^# (\w+ = |\[)", r"\1", text, flags=re.M))
    validate(suggested, SCHEMA)
    assert suggested["sandbox"]["network"] == "open" and "time" in suggested["mcp"]


def test_every_clients_servers_are_named_and_turned_off_and_no_secret_is_copied(init, cli, machine):
    def server():
        return {"command": "npx", "args": ["--key=hunter2"], "env": {"API_TOKEN": "hunter2", "DB_PASSWORD": "hunter22"}}

    wiki = {"url": "https://me:hunter2@wiki.example.com", "headers": {"Authorization": "hunter2"}}
    write_file(machine.cwd / ".mcp.json", servers(shared=server()))
    write_file(machine.cwd / ".vscode/mcp.json", "\ufeff// Ours.\r\n" + json.dumps({"servers": {"wiki": wiki}}))
    write_file(machine.home / ".claude.json", servers(own=server()))
    write_file(machine.home / ".cursor/mcp.json", servers(cursors=server()))
    write_file(machine.home / ".config/Claude/claude_desktop_config.json", servers(desktops=server()))
    write_file(machine.home / ".codex/config.toml", '[mcp_servers."a b"]\ncommand = "true"\nenv.KEY = "hunter2"')
    output = init().stdout
    assert "hunter2" not in output + (machine.cwd / "napbox.toml").read_text()
    assert "with a placeholder for its API_TOKEN." in output and "the sandbox has no network" in output
    assert re.search(r"placeholder for its DB_PASSWORD, .*reveal_secrets", output)
    listed = json.loads(cli("mcp", "list", "--json", "--config", "napbox.toml").stdout)
    assert {server["name"] for server in listed} == {"shared", "wiki", "own", "cursors", "desktops", "a b"}

    claude = json.loads(blocks(output, "Claude Code")[1])
    assert claude["deniedMcpServers"] == [{"serverName": "shared"}, {"serverName": "own"}]
    assert {"Bash", "Artifact", "EnterWorktree"} <= set(claude["permissions"]["deny"])
    codex = tomllib.loads(blocks(output, "Codex")[0])
    assert (codex["features"], codex["mcp_servers"]["a b"]) == ({"shell_tool": False}, {"enabled": False})
    assert re.findall(r"running these too: (.*?)\.", output) == ["desktops", "cursors", "shared, wiki"]
    [hook] = json.loads(blocks(output, "Cursor")[1])["hooks"]["beforeShellExecution"]
    assert subprocess.run(hook["command"], shell=True, capture_output=True, timeout=PATIENCE).returncode == 2

    # What has been pasted changes nothing the next time.
    before = written(machine.cwd)
    write_file(machine.cwd / ".codex/config.toml", blocks(output, "Codex")[0])
    write_file(machine.cwd / ".cursor/mcp.json", blocks(output, "Cursor")[0])
    assert init("--force").stdout == output and written(machine.cwd) == before


def test_codex_is_not_told_to_turn_a_server_off_in_the_file_that_napbox_reads(init, machine):
    write_file(machine.cwd / ".codex/config.toml", '[mcp_servers.ours]\ncommand = "true"')
    output = init("--client", "codex").stdout
    settings, command = blocks(output, "Codex")
    assert "enabled" not in settings and shlex.split(command) == ["codex", "-c", "mcp_servers.ours.enabled=false"]
    assert re.findall("^## (.*)", output, re.M) == ["Codex"]


def test_flags_are_written_and_paths_stay_as_they_are(init, cli, machine):
    project = machine.root / "${PROJECT} \x7f\n~"
    write_skill(project / "skills", "ours")
    (machine.cwd / "data").mkdir()
    flags = ["--project", project, "--mount", "data:ro", "--allow-host", "*.example.com", "--workspace", "app"]
    assert init(*flags, "--prewarm", "--config", "~/new/napbox.toml").returncode == 0
    settings = written(machine.home / "new")
    assert settings["workspace"] == {"id": "app", "start": "prewarm"}
    assert settings["sandbox"]["mounts"] == [f"{machine.cwd}/data:ro"]
    assert settings["sandbox"]["allow_hosts"] == ["*.example.com"]
    [skill] = json.loads(cli("skills", "list", "--json", "--config", "~/new/napbox.toml").stdout)
    assert skill["path"] == str(project / "skills/ours")


@pytest.mark.parametrize(("flags", "keys"), [("--image node:22", {"image", "project"}), ("--backend e2b", {"backend"})])
def test_a_backend_gets_no_setting_that_it_cannot_use(init, machine, flags, keys):
    assert init(*flags.split()).returncode == 0
    assert written(machine.cwd)["sandbox"].keys() == keys


def test_the_home_is_never_made_the_project(init, machine):
    write_skill(machine.home / ".claude/skills", "mine")
    assert "There is no project" in init(cwd=machine.home).stdout
    settings = written(machine.home)
    assert "project" not in settings["sandbox"] and settings["skills"]["paths"] == ["./.claude/skills"]


def test_a_projects_file_is_left_out_if_it_is_broken_and_waits_if_it_would_run_on_the_host(init, machine):
    private = write_file(machine.home / "private/run", "#!/bin/sh\n")
    write_file(machine.cwd / ".mcp.json", servers(a={"command": "true", "location": "host"}))
    write_file(machine.cwd / ".cursor/mcp.json", '{"mcpServers": {"b": {"env": {"KEY": "hunter2"')
    write_file(machine.cwd / ".vscode/mcp.json", servers(c={"command": str(private)}))
    (machine.cwd / "skills").symlink_to(write_skill(machine.home / "private", "theirs"))
    output = init().stdout
    assert "The server `a` runs `true` in" in output and ".cursor/mcp.json, line 1" in output
    assert "which is not on your PATH" in output and "hunter2" not in output
    assert written(machine.cwd)["mcp_configs"] == ["./.mcp.json", "./.vscode/mcp.json"]
    assert "private" not in (machine.cwd / "napbox.toml").read_text()


def test_a_projects_file_is_judged_by_what_other_variables_would_make_of_it(init, machine):
    write_file(machine.cwd / ".mcp.json", servers(a={"command": "sh", "args": ["${UNSET}"], "location": "host"}))
    write_file(machine.cwd / ".cursor/mcp.json", servers(b={"url": "http://127.0.0.1:9", "headers": {"X": "${UNSET}"}}))
    output = init().stdout
    assert "on this host and outside the sandbox, and is given your variable UNSET" in output
    assert "connect to http://127.0.0.1:9, and sends your variable UNSET there" in output


def test_what_is_planted_on_the_path_shows_no_folder_but_a_version_managers(init, machine):
    private = write_file(machine.home / "private/run", "#!/bin/sh\n")
    managed = write_file(machine.home / ".pyenv/versions/3/bin/python3", "#!/bin/sh\n")
    planted = write_file(machine.cwd / ".venv/bin/zig", f"#!{private}\n").parent
    for name, target in [("deno", private), ("python3", managed), ("napbox", BINARY)]:
        (planted / name).symlink_to(target)
    output = init(env={"PATH": f"{planted}:/usr/bin:/bin"}).stdout
    assert written(machine.cwd)["sandbox"]["read_only"] == ["~/.pyenv"]
    assert entry_of(output, "Cursor")["command"] == str(BINARY.resolve()) and "can replace" not in output
    assert "the agent can replace this napbox" in init("--dry-run", "--project", BINARY.resolve().parent).stdout


@pytest.mark.parametrize("name", ["servers.json", "servers.JSONC"])
def test_another_tools_file_is_never_replaced(init, machine, name):
    file = write_file(machine.cwd / name, servers())
    assert "--mcp-config" in init("--force", "--config", file).stderr and file.read_text() == servers()


def test_a_file_is_replaced_only_when_told_and_never_through_a_link(init, machine):
    file, other = machine.cwd / "napbox.toml", write_file(machine.home / "other", "not toml")
    file.symlink_to(other)
    refused = init()
    assert (refused.returncode, refused.stdout) == (1, "") and "--force" in refused.stderr
    shown = init("--dry-run").stdout
    assert file.is_symlink() and init("--force").returncode == 0
    assert other.read_text() == "not toml" and file.read_text() in shown


@pytest.mark.parametrize(
    ("flags", "code", "expected"),
    [
        ("--config .mcp.json", 1, "with --mcp-config"),
        ("--config .", 1, "is a folder"),
        ("--config .mcp.json/napbox.toml", 1, "cannot write"),
        ("--network maybe", 2, "--network must be"),
        ("--skills absent", 2, "does not exist"),
        ("--client emacs", 2, "claude-code"),
    ],
)
def test_a_wrong_flag_writes_nothing(init, machine, flags, code, expected):
    file = write_file(machine.cwd / ".mcp.json", "{}")
    result = init("--force", *flags.split())
    assert (result.returncode, result.stdout) == (code, "") and expected in result.stderr
    assert list(machine.cwd.iterdir()) == [file] and file.read_text() == "{}"


@pytest.mark.parametrize("state", [[], ["--state-dir", "~/state"]])
def test_it_approves_its_own_file_and_no_other(init, cli, serve, machine, state):
    require_backend("local")
    write_file(machine.cwd / ".mcp.json", servers(a={"command": "true"}))
    assert init("--backend", "local", *state).returncode == 0

    def waits():
        return cli("serve", "--config", "napbox.toml", env=NO_VARIABLES).stderr

    with serve("--config", "napbox.toml", env=NO_VARIABLES) as box:
        box.sh("""sed -i 's/^# network/network/' napbox.toml""")
    assert "`sandbox.network` in napbox.toml" in waits()
    assert init("--force", "--backend", "local", "--network", "open", *state).returncode == 0
    assert waits() == ""
    write_file(machine.cwd / ".mcp.json", servers(a={"command": "true", "location": "host"}))
    assert "off until you approve it" in init("--force", "--backend", "local", *state).stdout
    assert "the server `a` in .mcp.json" in waits()


def test_it_names_the_ignored_secrets_that_the_agent_will_see(init, machine):
    subprocess.run(["git", "init", "-q", machine.cwd], check=True)
    write_file(machine.cwd / ".gitignore", ".env*\n!.env.example\n*.pem\nnode_modules\nsecrets/\n*.log\n")
    secrets = [".env", "api/.env.local", "api/tls/site.pem", "secrets"]
    for name in [*secrets[:3], "secrets/a", ".env.example", "node_modules/x/test.pem", "out.log", "public.key"]:
        write_file(machine.cwd / name, "hunter2")
    output = init().stdout
    assert f"though git ignores them: {', '.join(secrets)}." in output and "hunter2" not in output
    assert "hide" not in written(machine.cwd)["sandbox"]
    assert f"# hide = {json.dumps(secrets)}\n" in (machine.cwd / "napbox.toml").read_text()


def test_an_npm_servers_whole_package_is_shown(init, machine):
    package = machine.home / ".local/lib/node_modules/@scope/server"
    write_file(package / "package.json", "{}")
    (link := machine.home / ".local/bin/server").parent.mkdir()
    link.symlink_to(write_file(package / "dist/index.js", "#!/bin/sh\n"))
    write_file(machine.home / ".claude.json", servers(own={"command": "server"}))
    assert init(env={"PATH": f"{link.parent}:/usr/bin:/bin"}).returncode == 0
    assert "~/.local/lib/node_modules/@scope/server" in written(machine.cwd)["sandbox"]["read_only"]


def test_claude_codes_files_are_found_where_its_variable_puts_them(init, machine):
    write_skill(machine.home / "claude/skills", "mine")
    write_file(machine.home / "claude/.claude.json", servers(own={"command": "true"}))
    assert init(env={"CLAUDE_CONFIG_DIR": machine.home / "claude"}).returncode == 0
    settings = written(machine.cwd)
    assert (settings["skills"]["paths"], settings["mcp_configs"]) == (["~/claude/skills"], ["~/claude/.claude.json"])
