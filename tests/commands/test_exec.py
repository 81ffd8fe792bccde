"""`napbox exec`."""

import os
import random
import shlex
import signal
import subprocess
from contextlib import ExitStack

import pytest

from harness import PATIENCE, descendants, wait_until
from harness.servers import mcp_config, scripted_server


@pytest.fixture
def run(cli, backend):
    return lambda *command, **options: cli("exec", "--backend", backend, "--", *command, **options)


@pytest.fixture
def start(machine, backend):
    """Starts a shell script with a pipe on each stream."""
    with ExitStack() as stack:

        def start(script, **options):
            command = machine.command("exec", "--backend", backend, "--", "sh", "-c", script)
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            options = pipes | options | {"env": machine.environment(), "bufsize": 0, "start_new_session": True}
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.kill)
            return process

        yield start


def test_arguments_reach_the_program_untouched(run):
    result = run("printf", "%s|", "$HOME", "a b", "", "*", "--help", "\udcff", text=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"$HOME|a b||*|--help|\xff|", b"")


def test_streams_stay_apart_and_files_stay_between_runs(run):
    result = run("sh", "-c", "cat > kept; echo out; echo err >&2; exit 42", input="in")
    assert (result.returncode, result.stdout, result.stderr) == (42, "out\n", "err\n")
    assert run("cat", "kept").stdout == "in"


def test_exit_codes_are_a_shells(run):
    missing = run("no-such-program")
    assert missing.returncode == 127 and "no-such-program" in missing.stderr
    assert run("/dev/null").returncode == 126
    assert run("sh", "-c", "kill -KILL $$").returncode == 137


def test_a_large_input_comes_back_byte_for_byte(run):
    data = random.Random(1).randbytes(8 << 20)
    assert run("cat", input=data, text=False).stdout == data
    early = run("head", "-c", "3", input=data, text=False)
    assert (early.returncode, early.stdout) == (0, data[:3])


def test_it_converses_and_ends_with_the_command_though_the_input_is_open(start):
    process = start('sleep 900 & echo ready; read line; echo "got $line"')
    assert process.stdout.readline() == b"ready\n"
    inside = descendants(process.pid)
    process.stdin.write(b"this\n")
    assert process.stdout.readline() == b"got this\n"
    assert process.wait(PATIENCE) == 0
    wait_until(lambda: not any(child.alive for child in inside), "the sandbox to end")


def test_a_closed_output_ends_the_command_as_in_a_pipeline(start):
    process = start("exec yes")
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    assert (process.wait(PATIENCE), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_passed_on(start, number):
    process = start("trap 'echo tidied; exit 9' INT TERM; echo ready; while :; do sleep 0.05; done")
    assert process.stdout.readline() == b"ready\n"
    # To the whole group, as a terminal sends it.
    os.killpg(process.pid, number)
    assert (process.wait(PATIENCE), process.stdout.read()) == (9, b"tidied\n")


def test_a_signal_that_was_ignored_stays_ignored(start):
    script = "echo ready; read line; echo done"
    process = start(script, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(signal.SIGHUP)
    assert (process.communicate(timeout=PATIENCE)[0], process.returncode) == (b"done\n", 0)


def test_streams_that_do_not_block_lose_nothing(start):
    def unblock():
        os.set_blocking(0, False)
        os.set_blocking(1, False)

    process = start("echo ready; cat", preexec_fn=unblock)
    assert process.stdout.readline() == b"ready\n"
    data = random.Random(2).randbytes(2 << 20)
    assert process.communicate(data, PATIENCE) == (data, b"")


def test_a_second_interrupt_ends_a_command_that_goes_on(start):
    process = start("trap 'echo ignored' INT; echo ready; while :; do sleep 0.05; done")
    assert process.stdout.readline() == b"ready\n"
    inside = descendants(process.pid)
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == b"ignored\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    wait_until(lambda: not any(child.alive for child in inside), "the sandbox to end")


def test_a_lost_sandbox_is_not_reported_as_success(start):
    process = start("echo ready; read line")
    assert process.stdout.readline() == b"ready\n"
    os.kill(descendants(process.pid)[0].pid, signal.SIGKILL)
    assert process.wait(PATIENCE) == 1
    [line] = process.stderr.read().splitlines()
    assert b"unknown" in line


@pytest.mark.parametrize("network", ["none", "open"])
def test_a_failed_start_is_told_once(cli, backend, network):
    config = f'[sandbox]\nbackend = "{backend}"\nsetup = ["echo broken; false"]\nsetup_network = "{network}"'
    result = cli("exec", "--", "true", config=config)
    assert (result.returncode, result.stderr.count("broken")) == (1, 1), result.stderr


def test_a_command_line_in_one_word_gets_a_hint_that_works(run):
    result = run("echo 'a b' | tr a c")
    assert result.returncode == 127
    suggested = shlex.split(result.stderr.partition("`napbox exec -- ")[2].rpartition("`")[0])
    assert run(*suggested).stdout == "c b\n"
    assert "sh -c" not in run("no-such-program", "a b").stderr


def test_a_script_reaches_the_servers_tools(cli):
    config = mcp_config(s=scripted_server(tools=["alpha"]))
    assert cli("mcp", "discover", config=config).returncode == 0
    assert '"s__alpha"' in cli("exec", "--", "napbox-gateway", "tools", config=config).stdout
