"""Slow commands show what they wait for, on a terminal alone. `test_docker` has the pull."""

import random
import signal
import subprocess

import pytest

from harness import PATIENCE, require_backend
from harness.terminal import CLEAR_LINE, on_a_terminal

# Its second command waits for a file in the project.
SETUP = """
[sandbox]
project = "cwd"
setup = ["true", "until test -e go; do sleep 0.05; done; test ! -s go"]
"""


@pytest.fixture(autouse=True)
def a_backend():
    require_backend("bubblewrap")


@pytest.mark.parametrize("fails", [False, True])
def test_setup_has_a_bar_that_is_gone_before_anything_else_is_written(machine, fails):
    with on_a_terminal(machine, "exec", "--", "sh", "-c", "echo out; echo err >&2", config=SETUP) as terminal:
        terminal.wait_for("command 2 of `setup`", "[==========>", "50%")
        (machine.cwd / "answer").write_text("fail" * fails)
        (machine.cwd / "answer").rename(machine.cwd / "go")
        assert terminal.finish() == ((1, "") if fails else (0, "out\n"))
    last = terminal.text.rpartition(CLEAR_LINE)[2]
    assert last.startswith("napbox: cannot start") if fails else last == "err\r\n"


def test_an_interrupt_clears_the_bar(machine):
    with on_a_terminal(machine, "exec", "--", "true", config=SETUP) as terminal:
        terminal.wait_for("command 2 of `setup`")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == (130, "")
    assert terminal.text.endswith(CLEAR_LINE)


def test_a_pipe_gets_no_bar(machine):
    command = machine.command("exec", "--", "true", config='sandbox.setup = ["sleep 1"]')
    done = subprocess.run(command, env=machine.environment({"TERM": "xterm"}), capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.fixture
def export(cli, machine):
    noise = random.Random(1).randbytes(3_000_000)
    assert cli("exec", "--", "sh", "-c", "cat > noise", input=noise, text=False).returncode == 0
    assert cli("workspace", "export", "out.tar.gz").returncode == 0
    return machine.cwd / "out.tar.gz"


def test_an_import_from_a_pipe_counts_what_it_has_read(machine, export):
    with on_a_terminal(machine, "workspace", "import", "-", "--workspace", "copy") as terminal:
        terminal.process.stdin.write(export.read_bytes()[:2_500_000])
        terminal.process.stdin.flush()
        terminal.wait_for("Importing: 2 MB")
        terminal.process.stdin.write(export.read_bytes()[2_500_000:])
        terminal.process.stdin.close()
        assert terminal.finish() == (0, "Imported copy.\n")
    assert terminal.text.endswith(CLEAR_LINE)


def test_an_import_from_a_file_has_a_bar(machine, serve, export):
    # It waits for a workspace that another napbox has awake.
    box = serve("--workspace", "copy")
    box.sh("true")
    with on_a_terminal(machine, "workspace", "import", export, "--workspace", "copy") as terminal:
        terminal.wait_for("Importing: 3 MB", "100%")
