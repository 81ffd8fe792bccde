"""Commands on a terminal, signals, and the text that the model gets of a command without one."""

import os
import pty

import pytest

from harness import PATIENCE, wait_until
from harness.sandboxes import python, succeeds
from harness.terminal_job import TerminalJob


def test_a_command_has_a_terminal_of_its_own(box):
    command = (
        "test -t 0 -a -t 1 -a -t 2 && stty size && echo $TERM >/dev/tty && printf 'wrong\\r\\e[1mright\\e[m'; exit 3"
    )
    job = TerminalJob(box, command)
    assert job.finish() == 3 and job.screen == "40 120\nxterm-256color\nright"


def test_a_prompt_that_hides_its_input_is_answered(box):
    job = TerminalJob(box, python("import getpass; print(getpass.getpass('Word: ')[::-1], input('More? '))"))
    job.wait_for("Word:")
    job.type("secret\n", "More?")
    job.type("no\n", "terces no")
    assert job.finish() == 0 and "secret" not in job.screen


@pytest.mark.parametrize(
    "interrupt", [{"action": "signal"}, {"action": "input", "text": "\x03"}], ids=["signal", "key"]
)
def test_an_interrupt_reaches_the_program_in_the_foreground_and_spares_its_shell(box, interrupt):
    job = TerminalJob(box, "PS1='ready> ' bash --norc")
    job.wait_for("ready>")
    job.type("sleep 601\n", "sleep 601")
    wait_until(lambda: "sleep 601" in [process.command for process in box.descendants()], "the sleep to start")
    job.act(**interrupt)
    job.type("echo ended by $?\n", "ended by 130")
    job.act(action="input", eof=True)
    assert job.finish() == 0


def test_the_screen_is_rendered_and_what_scrolls_away_is_given_once(box):
    # The answer may come before `read` has begun, and would then be echoed.
    ask = "stty -echo; printf '\\e[2J\\e[3;5Hmoved\\e[6n'; read -dR at"
    job = TerminalJob(box, "seq 100; read; " + ask + '; echo " ${at#*[}"; read')
    job.wait_for("100")
    assert job.scrolled_and_screen.split() == [str(number) for number in range(1, 101)]
    job.type("\n", "moved 3;10")
    assert job.screen.endswith("\n\n    moved 3;10")


def test_a_terminal_opens_none_of_the_users_own(box):
    ours, theirs = pty.openpty()
    try:
        TerminalJob(box, f"echo leak > {os.ttyname(theirs)}; true").finish()
        os.write(theirs, b"end")
        assert os.read(ours, 100) == b"end"
    finally:
        os.close(ours)
        os.close(theirs)


def test_a_command_that_cannot_start_keeps_no_terminal(box):
    for _ in range(400):
        assert "absent" in box.call("bash", command="true", tty=True, cwd="absent").text
    assert TerminalJob(box, "test -t 0").finish() == 0


def test_a_job_without_a_terminal_takes_signals_by_name_or_number(box):
    started = box.call("bash", command="trap 'echo reloaded' HUP; echo up; while :; do read; done", background=True)
    job = {"job_id": started.data["job_id"], "timeout_ms": PATIENCE * 1000}
    assert "up" in started.text or "up" in box.call("job", job, action="output").text
    assert "one of HUP" in box.call("job", job, action="signal", signal="STRONG").text
    assert "reloaded" in box.call("job", job, action="signal", signal="sighup").text
    box.call("job", job, action="signal", signal="15")
    assert box.call("job", job, action="wait").data["exit_code"] == 143


def test_the_text_keeps_the_order_of_the_streams(box):
    # Each line waits until the one before it has been taken from its pipe.
    code = """
import fcntl, os, termios
for stream, line in [(1, b"one"), (2, b"two"), (1, b"three"), (2, b"four")]:
    os.write(stream, line + b"\\n")
    while any(fcntl.ioctl(stream, termios.FIONREAD, bytes(4))): pass
"""
    result = box.call("bash", command=python(code))
    assert result.text.startswith("one\n[stderr]\ntwo\n[stdout]\nthree\n[stderr]\nfour\n")
    assert (result.data["stdout"], result.data["stderr"]) == ("one\nthree\n", "two\nfour\n")


def test_the_text_has_no_colours_and_no_overwritten_progress(box):
    result = box.call("bash", command=r"printf '\e[32mok\e[0m\n'; printf '%s%%\r' $(seq 20000); printf '\e[Kdone\n'")
    assert result.text.startswith("ok\ndone\n") and "left out" not in result.text


def test_env_is_for_one_command_and_stays_text(box):
    assert box.sh('echo "$A $B"', env={"A": "$(date) 'é'", "B": 5}) == "$(date) 'é' 5\n"
    assert box.sh("echo ${A-unset}") == "unset\n"
    for env in ({"A=B": "x"}, {"": "x"}, {"A": "\0"}, {"A": ["x"]}):
        refusal = box.call("bash", command="true", env=env)
        assert refusal.is_error and "`env`" in refusal.text


def test_looking_for_a_process_never_finds_the_shell_that_looks(box):
    name = f"no-such-server-{os.getpid()}"
    for command in (
        f"pgrep -f {name}",
        f"cd . && pgrep -af {name} >&2",
        f"if pgrep -f {name}\nthen true; else false; fi",
    ):
        assert not succeeds(box, command), command
    assert box.sh(f"pkill -f {name}; echo survived; env | grep -c {name} || true") == "survived\n0\n"
