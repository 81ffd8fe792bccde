"""`POST …/exec`: a command for a program, whole or as events."""

import base64
import json
import random
from pathlib import Path

import pytest

from harness.processes import descendants
from harness.rest import Api, skill_archive
from harness.support import wait_until

EVENTS = {"Accept": "text/event-stream"}


@pytest.fixture
def chat(http):
    return Api(http())["chat"]


def run(chat, command=None, **fields):
    return chat("POST", "exec", json=fields | ({"command": command} if command else {}))


def events_of(response):
    name = None
    for line in response.raise_for_status().iter_lines():
        if line.startswith("event: "):
            name = line[7:]
        elif line.startswith("data: "):
            yield name, json.loads(line[6:])


def streaming(chat, **fields):
    return chat.api.client.stream("POST", f"/v1/workspaces/{chat.id}/exec", json=fields, headers=EVENTS)


def sleepers(chat):
    def is_sleeper(process):
        try:
            return Path(f"/proc/{process.pid}/cmdline").read_bytes() == b"sleep\x00987\x00"
        except OSError:
            return False

    return [process for process in descendants(chat.api.server.pid) if is_sleeper(process)]


def test_a_command_gets_its_fields_and_gives_all_its_outcome(http, backend):
    chat = Api(http("--backend", backend))["chat"].with_own_token()
    first = run(chat, "mkdir sub; echo out; echo err >&2; exit 3")
    assert first.pop("checkpoint") and first == {
        "exit_code": 3,
        "stdout": "out\n",
        "stderr": "err\n",
        "timed_out": False,
    }
    Api(chat.api.server)["chat"]("PUT", json={"env": {"A": "kept", "B": "lost"}})
    second = run(chat, 'echo "${PWD##*/} $A $B"; cat', cwd="sub", env={"B": "own"}, stdin="é")
    assert (second["stdout"], second["checkpoint"]) == ("sub kept own\né", None)
    assert run(chat, argv=["echo", "$A;", "*"])["stdout"] == "$A; *\n"
    assert run(chat, argv=["no-such-program"])["exit_code"] == 127
    assert run(chat, "cat")["stdout"] == "" and run(chat, "true", stdin="x" * (4 << 20))["exit_code"] == 0
    assert run(chat, f": {'x' * 300_000}; echo long")["stdout"] == "long\n"


@pytest.mark.parametrize("size", [1, 192 << 10, 3_000_001])
def test_any_bytes_go_in_and_come_out(chat, size):
    data = random.Random(size).randbytes(size)
    fields = {"command": "tee copy; cat copy >&2", "stdin_base64": base64.b64encode(data).decode()}
    exact, lossy = run(chat, **fields, encoding="base64"), run(chat, **fields)
    assert exact["stdout"] == exact["stderr"] == fields["stdin_base64"]
    assert lossy["stdout"] == lossy["stderr"] == data.decode(errors="replace")
    with streaming(chat, **fields, encoding="base64") as response:
        *pieces, (last, exit) = events_of(response)
    for stream in ("stdout", "stderr"):
        assert b"".join(base64.b64decode(piece["data"]) for name, piece in pieces if name == stream) == data
    assert (last, exit["exit_code"]) == ("exit", 0)


def test_the_largest_input_fits_as_base64(chat):
    assert run(chat, "wc -c", stdin_base64=base64.b64encode(bytes(64 << 20)).decode())["stdout"] == f"{64 << 20}\n"


def test_events_come_while_the_command_runs_and_split_no_character(chat):
    with streaming(
        chat, command=r"printf 'a\303'; until [ -e go ]; do sleep 0.02; done; printf '\251\303'"
    ) as response:
        events = events_of(response)
        assert next(events) == ("stdout", {"data": "a"})
        chat("PUT", "files/go", content=b"")
        assert [data.get("data", name) for name, data in events] == ["é", "\ufffd", "exit"]
    both = {"Accept": "application/json, text/event-stream"}
    assert chat("POST", "exec", json={"command": "echo whole"}, headers=both)["stdout"] == "whole\n"


@pytest.mark.parametrize("headers", [{}, EVENTS], ids=["whole", "events"])
def test_long_output_does_not_lie_in_memory(chat, headers):
    def peak():
        return int(Path(f"/proc/{chat.api.server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10

    def received(size):
        body = {"command": f"head -c {size} /dev/zero | tr '\\0' Q"}
        with chat.api.client.stream("POST", "/v1/workspaces/chat/exec", json=body, headers=headers) as response:
            return sum(chunk.count(b"Q") for chunk in response.iter_raw())

    assert received(4 << 20) == 4 << 20
    before = peak()
    assert received(64 << 20) == 64 << 20 and peak() - before < 32 << 20


def test_whole_output_past_the_limit_ends_the_command(http):
    chat = Api(http(config="workspace.max_upload_size = '1MiB'"))["chat"]
    status, message = chat.refusal("POST", "exec", json={"command": "yes"})
    assert status == 413 and "text/event-stream" in message


def test_a_timeout_kills_all_that_was_started(chat):
    result = run(chat, "trap '' TERM; sleep 987 & sleep 987", timeout_ms=300)
    assert result["timed_out"] and result["exit_code"] > 128
    wait_until(lambda: not sleepers(chat), "the command to end")


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
@pytest.mark.parametrize("last", ["wait", "yes"])
def test_hanging_up_kills_the_command_and_its_changes_can_be_undone(chat, accept, last):
    last = "while :; do echo more; sleep 0.01; done" if (accept, last) == ("application/json", "yes") else last
    body = {"command": f"echo 1 > made; sleep 987 & {last}"}
    exchange = chat.api.server.at("/v1/workspaces/chat/exec", chat.api.token).send("POST", body, {"Accept": accept})
    wait_until(lambda: sleepers(chat), "the command to start")
    exchange.close()
    wait_until(lambda: not sleepers(chat), "the command to end")
    wait_until(lambda: chat("GET", "checkpoints?path=made")["checkpoints"], "its checkpoint")


def test_a_background_process_outlives_the_call_and_may_write(chat):
    run(chat, "(until [ -e go ]; do sleep 0.02; done; echo late; touch done) &")
    chat("PUT", "files/go", content=b"")
    wait_until(lambda: chat.send("GET", "files/done").is_success, "the process to go on")


@pytest.mark.parametrize("action", ["reset", "close"])
def test_a_stream_whose_sandbox_is_ended_says_so(chat, action):
    with streaming(chat, command="echo up; sleep 987") as response:
        events = events_of(response)
        assert next(events)[0] == "stdout"
        chat("POST", action)
        [(name, data)] = events
    assert name == "error" and data["error"]["code"] == "conflict" and "unknown" in data["error"]["message"]


def test_it_is_a_call_like_any_other(http, machine):
    (app := machine.root / "app/.vscode").mkdir(parents=True)
    log = machine.root / "audit.jsonl"
    chat = Api(http("--project", app.parent, config=f"audit_log = '{log}'"))["chat"]
    chat("PUT", json={"secrets": {"KEY": "hunter2-hunter2"}})
    chat("POST", "skills", content=skill_archive("own", {"note": "delivered"}))
    workdir = chat("GET")["workdir"]
    made = run(chat, "sh | tee copy # hunter2-hunter2", stdin=f"cat {workdir}/skills/own/note")
    assert made["stdout"] == "delivered" and chat("GET")["last_wake_reason"] == "exec"
    chat("POST", f"checkpoints/{made['checkpoint']}/undo")
    run(chat, "echo {} > .vscode/tasks.json; false")
    assert not (app.parent / "copy").exists() and not (app / "tasks.json").exists()
    timeline = "/dashboard/workspaces/chat?tab=timeline"
    wait_until(lambda: '"subject":"exec"' in chat.api.client.get(timeline).text, "the batch of events")
    wait_until(lambda: '"failed"' in log.read_text(), "the audit log")
    assert "tee copy" in log.read_text() and "hunter2" not in log.read_text()


def test_the_result_names_what_was_undone_and_the_model_is_still_told(http, machine, backend):
    (app := machine.root / "app").mkdir()
    chat = Api(http("--backend", backend, "--project", app))["chat"]
    for _ in range(2):
        assert run(chat, "echo {} > .mcp.json; touch plain")["held"] == [f"{app}/.mcp.json"]
        assert "held" not in run(chat, "true") and not (app / ".mcp.json").exists()
    assert chat("GET")["project"] == str(app)
    told = chat.ask("tools/call", name="bash", arguments={"command": "true"})["content"]
    assert "".join(block["text"] for block in told).count(f"{app}/.mcp.json") == 1


def test_bad_input_is_refused_with_its_cause(chat):
    for fields, status, named in [
        ({}, 400, "`argv`"),
        ({"command": "a", "argv": ["a"]}, 400, "either"),
        ({"argv": []}, 400, "empty"),
        ({"command": " "}, 400, "empty"),
        ({"argv": ["a\0"]}, 400, "NUL"),
        ({"command": "a", "env": {"A=": ""}}, 400, "`env`"),
        ({"command": "a", "stdin": "", "stdin_base64": ""}, 400, "both"),
        ({"command": "a", "stdin_base64": "?"}, 400, "base64"),
        ({"command": "a", "encoding": "hex"}, 400, "base64"),
        ({"command": "a", "timeout_ms": -1}, 400, "timeout_ms"),
        ({"command": "a" * (9 << 20)}, 413, "8 MiB"),
    ]:
        for headers in ({}, EVENTS):
            refusal = chat.refusal("POST", "exec", json=fields, headers=headers)
            assert refusal[0] == status and named in refusal[1], refusal
    assert chat.api.workspaces() == []
    status, message = chat.refusal("POST", "exec", json={"command": "true", "cwd": "nowhere"}, headers=EVENTS)
    assert status == 400 and "nowhere" in message
    assert run(chat, "true", timeout_ms=2**64 - 1)["exit_code"] == 0
