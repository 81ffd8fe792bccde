"""The command line itself: help, completions, exit codes, logs, closed streams and `gateway`."""

import contextlib
import os
import re
import shlex
import stat
import subprocess

import pytest

from harness import PATIENCE
from harness.sandboxes import write_file

FLAGS = "config state-dir workspace skills mcp-config backend project mount read-only network prewarm"


@contextlib.contextmanager
def pipe_without_reader():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        yield pipe


def test_help_explains_every_flag(cli):
    result = cli("serve", "--help")
    assert result.returncode == 0
    for flag in FLAGS.split():
        assert re.search(rf"--{flag}( <\S+>)?\s+[A-Z]\w* \w+", result.stdout), flag


def helps(cli, *path):
    """The help of a command and of each beneath it, by their words."""
    text = cli(*path, "--help").stdout
    listed = re.findall(r"^  (\S+)", text.partition("\nCommands:\n")[2].partition("\n\n")[0], re.M)
    yield path, text
    for name in listed:
        if name != "help":
            yield from helps(cli, *path, name)


def test_every_command_has_examples_that_parse(cli):
    found = dict(helps(cli))
    assert {("init",), ("mcp", "add"), ("workspace", "prune")} <= found.keys()
    for path, text in found.items():
        examples = text.partition("\nExamples:\n")[2].partition("\n\n")[0].splitlines()
        assert examples, path
        for example in examples:
            words = shlex.split(re.split(r" [<>] ", example)[0])
            assert tuple(words[: len(path) + 1]) == ("napbox", *path)
            # The level is checked just after the command line, and before anything is done.
            assert "NAPBOX_LOG must be" in cli(*words[1:], env={"NAPBOX_LOG": "loud"}).stderr, example


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ini", "init"),
        ("workspace ex", "export"),
        ("serve --backend d", "docker daytona"),
        ("init --client v", "vscode"),
    ],
)
def test_bash_completes(cli, line, offered):
    script = cli("completions", "bash").stdout + (
        'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _napbox napbox "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}"'
    )
    command = ["bash", "-s", "napbox", *line.split()]
    assert (
        subprocess.run(command, input=script, capture_output=True, text=True, timeout=PATIENCE).stdout == offered + "\n"
    )


@pytest.mark.parametrize("arguments", ["completions zsh", "completions fish", "schema"])
def test_what_needs_no_configuration_ignores_a_broken_one(cli, machine, arguments):
    write_file(machine.user_config, "not toml")
    result = cli(*arguments.split())
    assert result.returncode == 0 and "bubblewrap" in result.stdout


def test_another_tools_file_as_the_configuration_gets_a_hint(cli, machine):
    write_file(machine.cwd / ".mcp.json", '{"mcpServers": {}}')
    result = cli("serve", "--config", ".mcp.json")
    assert result.returncode == 2 and "with --mcp-config" in result.stderr
    assert "--mcp-config" not in cli("serve", config="not toml").stderr


def test_version(cli):
    assert re.fullmatch(r"napbox \d+\.\d+\.\d+\n", cli("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "Usage"),
        (["srve"], "'serve'"),
        (["serve", "--skils", "x"], "'--skills'"),
        (["serve", "--skills"], "a value is required"),
        (["serve", "--skills", os.fsdecode(b"caf\xe9")], "UTF-8"),
        (["gateway"], "--output"),
    ],
)
def test_a_usage_error_exits_with_2_and_leaves_stdout_alone(cli, arguments, expected):
    result = cli(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert expected in result.stderr


def test_logs_go_to_stderr_at_the_chosen_level(cli, tmp_path):
    (tmp_path / "empty.json").write_text("{}")
    (tmp_path / "own.json").write_text('{"mcpServers": {"box": {"command": "napbox"}}}')

    def log(level):
        files = ["--mcp-config", tmp_path / "empty.json", "--mcp-config", tmp_path / "own.json"]
        result = cli("serve", *files, env={"NAPBOX_LOG": level})
        assert result.stdout == ""
        return result.stderr

    assert "defines no MCP servers" in log(None) and "own entry" not in log(None)
    assert "own entry" in log("DEBUG")
    assert log("error") == ""
    assert "NAPBOX_LOG must be" in log("loud")


def test_the_most_detailed_log_leaves_out_messages(raw):
    client = raw(env={"NAPBOX_LOG": "trace"})
    client.initialize()
    client.request("tools/list", {"_meta": {"token": "hunter2"}})
    client.close()
    assert "hunter2" not in client.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["completions", "bash"], ["schema"], ["gateway", "--output", "-"]])
def test_a_closed_stdout_is_no_failure(cli, arguments):
    with pipe_without_reader() as pipe:
        result = cli(*arguments, stdout=pipe)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_closed_stderr_keeps_the_exit_code(cli, tmp_path):
    (tmp_path / "empty.json").write_text("{}")
    with pipe_without_reader() as pipe:
        assert cli("serve", "--network", "maybe", stderr=pipe).returncode == 2
        assert cli("serve", "--mcp-config", tmp_path / "empty.json", stderr=pipe).returncode == 0


def test_a_full_stdout_is_a_failure(cli):
    with open("/dev/full", "wb") as full:
        result = cli("gateway", "--output", "-", stdout=full)
    assert result.returncode == 1
    assert "standard output" in result.stderr


def test_the_written_gateway_is_a_static_program(cli, machine):
    gateway = machine.cwd / "new/folder/gateway"
    assert cli("gateway", "--output", "new/folder/gateway").returncode == 0
    assert list(gateway.parent.iterdir()) == [gateway]
    assert gateway.stat().st_mode & stat.S_IXUSR
    assert gateway.read_bytes().startswith(b"\x7fELF")
    assert gateway.read_bytes() == cli("gateway", "--output", "-", text=False).stdout
    ldd = subprocess.run(["ldd", gateway], capture_output=True, text=True, timeout=PATIENCE)
    assert re.search("statically linked|not a dynamic executable", ldd.stdout + ldd.stderr)
    assert not machine.state_dir.exists()


def test_the_gateway_is_chosen_by_processor(cli, machine):
    own = cli("gateway", "--output", "-", text=False).stdout
    assert cli("gateway", "--processor", os.uname().machine, "--output", "-", text=False).stdout == own
    refused = cli("gateway", "--processor", "vax", "--output", "gateway")
    assert refused.returncode == 1 and re.search("carries a gateway for a(md|rm)64", refused.stderr)
    assert not (machine.cwd / "gateway").exists()


def test_the_gateway_replaces_a_file_whole_and_keeps_a_link(cli, tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    with open(tmp_path / "real") as in_use:
        assert cli("gateway", "--output", tmp_path / "link").returncode == 0
        assert in_use.read() == "old"
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes().startswith(b"\x7fELF")


def test_a_gateway_that_cannot_be_written_names_the_path(cli, tmp_path):
    (tmp_path / "file").touch()
    for output in [tmp_path, tmp_path / "file/gateway"]:
        result = cli("gateway", "--output", output)
        assert result.returncode == 1
        assert str(output) in result.stderr
