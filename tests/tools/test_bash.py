"""The `bash` tool."""

import pytest

from harness import wait_until

# One child of each kind that a plain kill of the shell or of its group would miss.
ESCAPEES = "sleep 901 & setsid sleep 902 & (setsid env -i sleep 903 &); (trap '' TERM; sleep 904 &) ; "


@pytest.fixture
def box(serve, backend):
    return serve("--backend", backend)


def sleeps(box):
    return sorted(process.command for process in box.descendants() if process.command.startswith("sleep "))


def test_both_streams_and_the_exit_code_are_in_the_text_and_in_the_data(box):
    result = box.call("bash", command="[[ -n $BASH_VERSION ]] && echo out; echo err >&2; exit 7")
    assert not result.is_error
    assert result.text == "out\n[stderr]\nerr\n[exit code 7]"
    assert result.data == {
        "exit_code": 7,
        "stdout": "out\n",
        "stderr": "err\n",
        "running": False,
        "timed_out": False,
        "truncated": False,
        "output_file": None,
        "job_id": None,
        "checkpoint": None,
        "changed": [],
    }


def test_a_signal_gives_the_code_that_a_shell_would(box):
    result = box.call("bash", command="kill -SEGV $$")
    assert result.data["exit_code"] == 139 and "SIGSEGV" in result.text
    assert box.call("bash", command="kill 0").data["exit_code"] == 143
    assert box.sh("echo alive") == "alive\n"


def test_a_command_that_stops_its_parent_does_not_freeze_the_sandbox(box):
    assert box.sh("kill -STOP $PPID; echo on") == "on\n"
    assert box.status()["wakes"] == 1


def test_cd_does_not_carry_over_and_cwd_may_be_relative_or_in_the_home(box):
    start = box.sh("mkdir sub; pwd -P; cd sub")
    assert box.sh("pwd -P") == start
    assert box.sh("pwd -P", cwd="sub") == start.strip() + "/sub\n"
    assert box.sh("pwd -P", cwd="~") == box.sh("cd; pwd -P")
    missing = box.call("bash", command="true", cwd="nowhere")
    assert missing.is_error and "nowhere" in missing.text


def test_the_input_is_empty_unless_given(box):
    assert box.sh("read line; echo $?") == "1\n"
    assert box.sh("wc -c", stdin="é" * 500_000).strip() == "1000000"
    assert box.sh("echo unread", stdin="x" * 1_000_000) == "unread\n"


def test_bytes_that_are_not_utf8_do_not_hide_the_rest(box):
    assert box.sh(r"printf 'a\377b\0c\342\202'") == "a\ufffdb\0c\ufffd"


def test_a_command_too_long_for_an_argument_runs_and_keeps_its_input(box):
    assert box.sh(f"wc -c <<EOF\n{'x' * 999_999}\nEOF\ncat", stdin="in").split() == ["1000000", "in"]


def test_a_child_starts_with_default_signals_and_three_descriptors(box):
    assert box.sh("grep -E 'SigIgn|SigBlk' /proc/self/status").split()[1::2] == ["0" * 16] * 2
    assert box.sh("ls /proc/$$/fd; true").split() == ["0", "1", "2"]


def test_a_child_that_holds_the_pipe_neither_delays_the_result_nor_dies(box):
    child = "(until [ -e go ]; do sleep 0.02; done; seq 200000 && touch survived)"
    assert box.sh(f"{child} & echo ok") == "ok\n"
    box.sh("touch go; until [ -e survived ]; do sleep 0.02; done")


def test_a_child_that_never_stops_writing_does_not_delay_the_result(box):
    result = box.call("bash", command="yes >&2 & echo $!")
    box.sh(f"kill {int(result.data['stdout'])}")


def test_orphans_are_reaped(box):
    orphan = box.sh("(sleep 0.05 & echo $!)").strip()
    box.sh(f"while [ -e /proc/{orphan} ]; do sleep 0.02; done")


def test_a_timeout_kills_the_whole_tree_and_no_other_and_keeps_the_output(box):
    box.sh("(setsid sleep 900 &)")
    result = box.call("bash", command=f"echo begun; {ESCAPEES} trap '' TERM; sleep 905; echo after", timeout_ms=1500)
    assert result.data["timed_out"] and result.data["exit_code"] is None
    assert result.data["stdout"] == "begun\n" and "timed out" in result.text
    assert sleeps(box) == ["sleep 900"]


def test_cancelling_kills_the_whole_tree_and_keeps_the_output(box):
    call = box.start("bash", command=f"echo begun; {ESCAPEES} sleep 905; true")
    wait_until(lambda: len(sleeps(box)) == 5, "the children to start")
    call.cancel()
    wait_until(lambda: not sleeps(box), "the children to end")
    [job] = box.call("job", action="list").data["jobs"]
    result = box.call("job", action="wait", job_id=job["job_id"])
    assert result.data["stdout"] == "begun\n" and "cancelled" in result.text


def test_long_output_shows_its_head_and_tail_and_is_whole_in_a_file(box):
    result = box.call("bash", command="seq 1000000; echo complaint >&2")
    stdout, file = result.data["stdout"], result.data["output_file"]
    assert result.data["truncated"] and len(stdout) < 30_100 and result.data["stderr"] == "complaint\n"
    assert stdout.startswith("1\n2\n") and stdout.endswith("999999\n1000000\n") and "bytes left out" in stdout
    assert file in result.text
    assert int(box.sh(f"wc -c < {file}")) == int(box.sh("seq 1000000 | wc -c")) + len("complaint\n")


@pytest.mark.parametrize(("size", "truncated"), [(30_000, False), (30_001, True)])
def test_output_is_cut_only_past_the_limit(box, size, truncated):
    data = box.call("bash", command=f"head -c {size} /dev/zero | tr '\\0' x").data
    assert (data["truncated"], bool(data["output_file"]), data["stdout"].count("x")) == (truncated, truncated, 30_000)


def test_the_output_file_is_bounded_and_says_so(box):
    result = box.call("bash", command="yes | head -c 260M; echo end")
    assert result.data["stdout"].endswith("end\n") and "256 MiB" in result.text and "256 MiB" in result.data["notes"][0]
    file = result.data["output_file"]
    assert int(box.sh(f"wc -c < {file}; rm {file}")) == 256 << 20


def test_commands_run_side_by_side(box):
    meet = "touch here-{0}; until [ $(ls here-* | wc -l) = 8 ]; do sleep 0.05; done; exit {0}"
    calls = [box.start("bash", command=meet.format(number)) for number in range(8)]
    assert [call.result().data["exit_code"] for call in calls] == list(range(8))


def test_spellings_from_other_agents_are_accepted(box):
    assert box.call("bash", command="sleep 900", timeout=50, description="Wait").data["timed_out"]
    assert box.call("bash", command="sleep 900", run_in_background=True).data["running"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({}, "command"),
        ({"command": " "}, "empty"),
        ({"command": "a\0b"}, "NUL"),
        ({"command": "true", "timeout_ms": -1}, "timeout_ms"),
        ({"command": "true", "shell": "zsh"}, "shell"),
    ],
)
def test_a_bad_argument_is_named(serve, arguments, named):
    result = serve().call("bash", arguments)
    assert result.is_error and named in result.text
