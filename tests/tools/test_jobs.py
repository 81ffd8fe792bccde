"""Commands that outlive their call, and the `job` tool."""

import pytest

from harness import wait_until


@pytest.fixture
def box(serve, backend):
    return serve("--backend", backend)


def start(box, command, **arguments):
    result = box.call("bash", command=command, background=True, **arguments)
    assert result.data["running"] and result.data["exit_code"] is None and result.data["job_id"] in result.text
    return result.data["job_id"]


def job(box, action, job_id, **arguments):
    result = box.call("job", action=action, job_id=job_id, **arguments)
    assert not result.is_error, result.text
    return result.data


def sleeps(box):
    return [process.command for process in box.descendants() if process.command.startswith("sleep ")]


def test_a_slow_command_without_a_timeout_becomes_a_job(serve, backend):
    box = serve("--backend", backend, config='[workspace]\njob_after = "200ms"')
    slow = box.call("bash", command="echo early; until [ -e go ]; do sleep 0.02; done; echo late; exit 5")
    assert slow.data["running"] and slow.data["exit_code"] is None and "not finished" in slow.text
    assert "background" in box.call("job", action="input", job_id=slow.data["job_id"], text="x").text
    assert box.sh("sleep 0.4; touch go; echo waited", timeout_ms=60_000) == "waited\n"
    end = job(box, "wait", slow.data["job_id"], timeout_ms=60_000)
    assert (slow.data["stdout"] + end["stdout"], end["exit_code"]) == ("early\nlate\n", 5)


def test_a_sleeping_sandbox_is_not_woken_to_say_that_it_has_no_jobs(box):
    assert box.call("job", action="list").data == {"jobs": []}
    assert "no job" in box.call("job", action="output", job_id="1").text
    assert not box.descendants()


def test_each_look_gives_the_output_since_the_last(box):
    job_id = start(box, 'echo first; read line; echo "got $line"; cat; exit 3')
    assert job(box, "output", job_id, timeout_ms=60_000)["stdout"] == "first\n"
    assert job(box, "output", job_id)["stdout"] == ""
    assert job(box, "input", job_id, text="one\n", timeout_ms=60_000)["stdout"] == "got one\n"
    assert job(box, "wait", job_id, timeout_ms=20)["running"]
    job(box, "input", job_id, text="last", eof=True)
    end = job(box, "wait", job_id)
    assert (end["stdout"], end["exit_code"], end["running"]) == ("last", 3, False)
    assert "ended" in box.call("job", action="input", job_id=job_id, text="late").text


def test_kill_ends_one_jobs_tree_even_after_its_shell_has_gone(box):
    running = start(box, "(setsid sleep 901 &); sleep 902; true")
    ended = start(box, "(setsid sleep 903 &)")
    job(box, "wait", ended)
    wait_until(lambda: len(sleeps(box)) == 3, "the children to start")
    killed = job(box, "kill", running)
    assert (killed["running"], killed["exit_code"], sleeps(box)) == (False, 143, ["sleep 903"])
    job(box, "kill", ended)
    assert not sleeps(box)


def test_a_job_keeps_its_timeout_and_the_list_shows_each_state(box):
    ids = [start(box, "sleep 900", timeout_ms=50), start(box, "exit 4"), start(box, "sleep 901")]
    assert job(box, "wait", ids[0])["timed_out"]
    job(box, "wait", ids[1])
    listing = box.call("job", action="list")
    states = [(entry["job_id"], entry["running"], entry["exit_code"]) for entry in listing.data["jobs"]]
    assert states == [(ids[0], False, None), (ids[1], False, 4), (ids[2], True, None)]
    assert f'{ids[2]} [running] "sleep 901"' in listing.text


def test_cancelling_a_wait_leaves_the_job_and_its_output(box):
    job_id = start(box, "echo kept; read line")
    waiting = box.start("job", action="wait", job_id=job_id)
    box.sh("true")
    waiting.cancel()
    look = job(box, "output", job_id, timeout_ms=60_000)
    assert look["running"] and look["stdout"] == "kept\n"


def test_input_that_a_job_does_not_read_is_refused_rather_than_piled_up(box):
    job_id = start(box, "sleep 900")
    results = [box.call("job", action="input", job_id=job_id, text="x" * 100_000) for _ in range(20)]
    assert not results[0].is_error and "has not read" in results[-1].text


def test_the_number_of_jobs_is_bounded(serve):
    box = serve()
    ids = [start(box, "read line") for _ in range(64)]
    refused = box.call("bash", command="true", background=True)
    assert refused.is_error and "64 jobs" in refused.text
    assert box.sh("echo usable") == "usable\n"
    for job_id in ids[1:]:
        job(box, "input", job_id, eof=True, timeout_ms=60_000)
    for _ in range(5):
        job(box, "wait", start(box, "true"))
    listed = [entry["job_id"] for entry in box.call("job", action="list").data["jobs"]]
    assert len(listed) <= 66 and ids[0] in listed and ids[1] not in listed


def test_an_id_from_an_earlier_sandbox_names_no_job(serve, backend):
    first = serve("--backend", backend)
    old_id = start(first, "sleep 900")
    wait_until(lambda: sleeps(first), "the job to start")
    processes = first.descendants()
    first.close()
    wait_until(lambda: not any(process.alive for process in processes), "the job to end with its sandbox")
    second = serve("--backend", backend)
    start(second, "sleep 900")
    result = second.call("job", action="kill", job_id=old_id)
    assert result.is_error and old_id in result.text


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"action": "stop"}, "kill"),
        ({"action": "wait"}, "job_id"),
        ({"action": "input", "job_id": "1"}, "text"),
        ({"action": "wait", "job_id": "1", "text": "x"}, "input"),
    ],
)
def test_a_bad_argument_is_named(serve, arguments, named):
    result = serve().call("job", arguments)
    assert result.is_error and named in result.text
