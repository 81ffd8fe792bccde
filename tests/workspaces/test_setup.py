"""`setup`, `extra_pip` and `setup_network`."""

import socket
import subprocess

import pytest

from harness import require, wait_until, write_skill
from harness.rest import Api
from harness.servers import SYSTEM_PYTHON, mcp_config
from harness.wheels import write_wheel


def configured(*setup, **keys):
    return mcp_config(sandbox={"setup": setup, **keys})


def run(cli, config, script="true", *flags):
    return cli("exec", *flags, "--", "sh", "-c", script, config=config)


def output(cli, config, script, *flags):
    result = run(cli, config, script, *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def dial():
    """A command that succeeds where it can reach this test's own listener."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"bash -c ': </dev/tcp/127.0.0.1/{listener.getsockname()[1]}'"


def test_setup_runs_once_for_each_workspace_and_again_when_it_changes(cli):
    first, changed = configured("echo a >> log", "echo b >> log"), configured("echo c >> log")
    assert [output(cli, first, "cat log") for _ in range(2)] == ["a\nb\n", "a\nb\n"]
    assert output(cli, first, "cat log", "--workspace", "other") == "a\nb\n"
    assert [output(cli, changed, "cat log") for _ in range(2)] == ["a\nb\nc\n", "a\nb\nc\n"]
    assert cli("workspace", "reset").returncode == 0
    assert output(cli, changed, "cat log") == "a\nb\nc\n"
    assert cli("workspace", "destroy").returncode == 0
    assert output(cli, changed, "cat log") == "c\n"


def test_setup_waits_for_the_first_wake_and_leaves_no_process(serve, machine, backend, tmp_path):
    write_skill(tmp_path / "skills", "tool", files={"install.sh": "#!/bin/sh\necho installed >> log\n"})
    config = configured("skills/tool/install.sh", "sleep 974 >/dev/null 2>&1 &")
    box = serve("--backend", backend, "--skills", tmp_path / "skills", config=config)
    assert "bash" in box.tools() and not box.call("skill", name="tool").is_error
    assert not (machine.workspace_dir / "workdir/log").exists()
    calls = [box.start("bash", command="cat log") for _ in range(4)]
    assert {call.result().data["stdout"] for call in calls} == {"installed\n"}
    assert box.status()["wakes"] == 1 and "sleep 974" not in [process.command for process in box.descendants()]


def test_two_processes_run_it_once(serve):
    config = configured("echo ran >> log")
    calls = [box.start("bash", command="cat log") for box in [serve(config=config), serve(config=config)]]
    assert [call.result().data["stdout"] for call in calls] == ["ran\n", "ran\n"]


def test_a_command_has_the_sandboxs_variables_and_none_of_the_hosts(cli):
    config = configured('echo "${GIVEN}-${HOSTS}" > log', env={"GIVEN": "yes"})
    assert cli("exec", "--", "cat", "log", config=config, env={"HOSTS": "leaked"}).stdout == "yes-\n"


def test_a_failure_gives_its_output_and_the_next_call_starts_over(http):
    fails = "test -e mended || { echo said-out; echo said-err >&2; exit 7; }"
    api = Api(http(config=configured("echo first >> log", fails, "echo last >> log")))
    chat = api["chat"]
    result = chat.mcp.connect().call("bash", command="touch ran")
    status, message = chat.refusal("POST", "initialize")
    for part in ("command 2 of `setup`", "exit code 7", "said-out", "said-err", "setup_network"):
        assert part in result.text and part in message
    assert (result.is_error, status, chat("GET")["state"]) == (True, 503, "asleep")
    assert api.metrics()["napbox_wake_failures_total"] == 2
    chat("PUT", "files/mended")
    assert chat.sh("test ! -e ran && cat log") == "first\nfirst\nfirst\nlast\n"


def test_a_command_that_does_not_end_is_stopped_at_the_timeout(serve):
    box = serve(config=configured("echo so far; sleep 975", timeout="1500ms"))
    result = box.call("bash", command="true")
    assert result.is_error and "Raise `timeout`" in result.text and "so far" in result.text
    wait_until(lambda: not box.descendants(), "the setup to end")


def test_a_setup_that_was_killed_runs_again(serve, machine):
    config = configured("echo ran >> log; until test -e go; do sleep 0.02; done")
    box, workdir = serve("--prewarm", config=config), machine.workspace_dir / "workdir"
    wait_until(lambda: (workdir / "log").exists() and (workdir / "log").read_text(), "the setup to begin")
    box.kill()
    (workdir / "go").touch()
    assert serve(config=config).sh("cat log") == "ran\nran\n"


@pytest.mark.parametrize(
    ("keys", "seen"),
    [
        ({}, "closed closed"),
        ({"setup_network": "open"}, "open closed"),
        ({"network": "open"}, "open open"),
        ({"network": "open", "setup_network": "none"}, "closed open"),
    ],
)
def test_the_setups_network_is_its_own(cli, backend, dial, keys, seen):
    note = f"if {dial}; then echo open; else echo closed; fi >> log"
    assert output(cli, configured(note, backend=backend, **keys), f"{note}; cat log").split() == seen.split()


def test_the_network_is_withheld_once_an_agent_has_worked(cli, dial):
    output(cli, configured(dial, setup_network="open"), "true")
    changed = [f"{dial} && echo again > log"]
    withheld = run(cli, configured(*changed, setup_network="open"))
    assert withheld.returncode == 1 and "an agent has worked" in withheld.stderr and "always-open" in withheld.stderr
    assert output(cli, configured(*changed, setup_network="open"), "cat log", "--workspace", "new") == "again\n"
    assert output(cli, configured(*changed, setup_network="always-open"), "cat log") == "again\n"


def test_what_an_agents_token_uploaded_never_runs_with_the_setups_network(http, dial):
    agent = Api(http(config=configured("sh install.sh", setup_network="open")))["chat"].with_own_token()
    agent("PUT", "files/install.sh", content=f"if {dial}; then echo open; else echo closed; fi > log")
    assert agent.sh("cat log") == "closed\n"


def test_a_setup_with_a_network_never_runs_beside_an_agent(serve, cli):
    box, config = serve(), configured("touch log", setup_network="always-open")
    box.sh("true")
    refused = run(cli, config)
    assert refused.returncode == 1 and "has it awake" in refused.stderr
    box.close()
    assert output(cli, config, "ls log") == "log\n"


def test_extra_pip_installs_into_a_venv_on_the_path_before_the_commands(cli, serve, tmp_path):
    has_venv = subprocess.run([SYSTEM_PYTHON, "-c", "import ensurepip"], capture_output=True).returncode == 0
    require(has_venv, f"needs {SYSTEM_PYTHON} with venv")
    (wheels := tmp_path / "wheels").mkdir()
    write_wheel(wheels, "greeter")
    offline = {"read_only": [str(wheels)], "env": {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}}

    config = configured("greeter >> log", extra_pip=["greeter>=1"], **offline)
    script = "cat log; greeter; python3 -c 'import greeter'; test $VIRTUAL_ENV = $PWD/.napbox-venv"
    assert [output(cli, config, script) for _ in range(2)] == ["greeter ran\n" * 2] * 2
    with serve(config='toolsets = ["python"]\n' + config) as box:
        assert "greeter" in box.call("python", code="import greeter; greeter.__file__").data["value"]

    failed = run(cli, configured(extra_pip=["greeter", "absent"], **offline))
    assert failed.returncode == 1 and "`extra_pip` failed" in failed.stderr
    assert "No matching distribution found for absent" in failed.stderr
