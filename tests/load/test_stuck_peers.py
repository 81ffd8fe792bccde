"""A server or a client that stops reading, and calls that wait: none piles up, and each can be ended."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import termios
import threading

import pytest

from harness import PATIENCE, descendants, require_backend, wait_until, write_skill
from harness.conversation import Conversation, text_of
from harness.eras import hello
from harness.memory import MIB, peak_bytes, wait_until_idle
from harness.rest import Api
from harness.servers import mcp_config, scripted_server

LOCATIONS = ["host", "sandbox"]
MARK = "stuck-in-this-test"
# Keeps the server from reading more than one further line, until it gets SIGUSR1.
STICK = "arrival.acquire(); say('stuck'); shared['free'].wait(); arrival.release()"
AT_START = f"""import signal  # {MARK}
shared['free'] = threading.Event()
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
threading.Thread(target=lambda: (signal.sigwait([signal.SIGUSR1]), shared['free'].set()), daemon=True).start()
"""


def stuck_config(location, **keys):
    require_backend("bubblewrap")
    return mcp_config(s=scripted_server(tools=["hello"], at_start=AT_START, location=location, **keys))


def servers_beneath(pid):
    return [it for it in descendants(pid) if MARK in it.command and it.command.startswith("/usr/bin/python3")]


def fill_its_input(start_call):
    """The first is read. The second is more than a pipe holds, and its write never ends."""
    return [start_call("s__hello", text="x" * MIB) for _ in range(3)]


@pytest.mark.parametrize("location", LOCATIONS)
@pytest.mark.parametrize("way", ["DELETE ", "POST close", "POST reset"])
def test_a_stuck_server_is_stopped_with_its_workspace(http, location, way):
    chat = Api(http(config=stuck_config(location)))["chat"]
    client = chat.mcp.raw("modern")
    assert text_of(client.call("s__run", code=STICK)) == "stuck"
    calls = fill_its_input(client.start_call)
    wait_until_idle(chat.api.server.pid)
    [server] = servers_beneath(chat.api.server.pid)

    chat(*way.split(" "))

    wait_until(lambda: not server.alive, "the server to end")
    assert calls[0].last()["result"]["isError"]


@pytest.mark.parametrize("location", LOCATIONS)
def test_a_stuck_server_ends_with_its_client(raw, location):
    talk = Conversation(raw(config=stuck_config(location)))
    assert text_of(talk.call("s__run", code=STICK)) == "stuck"
    calls = fill_its_input(talk.start_call)
    wait_until_idle(talk.client.pid)
    [server] = servers_beneath(talk.client.pid)
    for call in calls:
        talk.cancel(call)

    assert talk.client.close() == 0

    wait_until(lambda: not server.alive, "the server to end")


@pytest.mark.parametrize("location", LOCATIONS)
def test_calls_that_time_out_never_reach_a_server_that_recovers(raw, location):
    talk = Conversation(raw(config=stuck_config(location, timeout="1s")))
    # On a busy machine any call may time out before it is sent, so each step is repeated until it shows.
    wait_until(lambda: text_of(talk.call("s__hello")) == "hello", "the server to answer")
    [server] = servers_beneath(talk.client.pid)

    def is_stuck():
        talk.call("s__run", code=STICK.replace("say('stuck')", "os.dup2(0, 99)"))
        return os.path.exists(f"/proc/{server.pid}/fd/99")

    def is_full():
        for call in fill_its_input(talk.start_call):
            talk.response(call)
        with open(f"/proc/{server.pid}/fd/0", "rb") as pipe:
            return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder) > 60_000

    wait_until(is_stuck, "the server to be stuck")
    # It still takes one line.
    wait_until(lambda: is_full() and is_full(), "its input to be full")
    for call in [talk.start_call("s__hello", text="too late") for _ in range(300)]:
        assert "timed out" in text_of(talk.response(call)["result"])
    # This follows the cancellations over the link.
    talk.call("bash", command="true")
    wait_until_idle(talk.client.pid)

    os.kill(server.pid, signal.SIGUSR1)

    def count():
        result = talk.call("s__run", code="say(str(sum(b'too ' + b'late' in line for line in lines)))")
        return not result.get("isError") and text_of(result)

    assert wait_until(count, "the server to answer again") == "0"


@pytest.fixture
def deaf(machine):
    """Starts a stdio server whose output is read only when the test does so, and sends it requests meanwhile."""
    started = []

    def start(requests, *flags, config=None):
        command = [str(word) for word in machine.command("serve", *flags, config=config)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(command, **pipes, env=machine.environment(None), cwd=machine.cwd)
        opening = [{"method": "initialize", "params": hello({})}]
        lines = (json.dumps({"jsonrpc": "2.0", "id": n} | it) + "\n" for n, it in enumerate(opening + requests))

        def write():
            try:
                process.stdin.write("".join(lines).encode())
                process.stdin.flush()
            except BrokenPipeError:
                pass

        writer = threading.Thread(target=write)
        writer.start()
        started.append((process, writer))
        return process, writer

    yield start
    for process, writer in started:
        process.terminate()
        process.wait(PATIENCE)
        writer.join()


@pytest.mark.parametrize("method", ["ping", 5])
def test_a_client_that_does_not_read_is_not_read_and_loses_nothing(deaf, method):
    count = 22_000
    # Padded, so that the pipes and buffers on the way hold few of them.
    process, writer = deaf([{"method": method, "x": " " * 200}] * count)
    wait_until_idle(process.pid)
    assert writer.is_alive()
    assert {json.loads(process.stdout.readline())["id"] for _ in range(count + 1)} == set(range(count + 1))


@pytest.mark.parametrize("source", ["skill", *LOCATIONS])
def test_large_responses_wait_for_a_client_that_does_not_read(deaf, tmp_path, source):
    require_backend("bubblewrap")
    write_skill(tmp_path / "skills", "big", files={"data": "x" * (2 * MIB)})
    if source == "skill":
        request, config = {"method": "resources/read", "params": {"uri": "skill://big/data"}}, None
    else:
        code = f"""out('{{"id":', ID, ',"result":{{"x":"', shared.setdefault('x', b'x' * {2 * MIB}), '"}}}}\\n')"""
        request = {"method": "tools/call", "params": {"name": "s__run", "arguments": {"code": code}}}
        config = mcp_config(s=scripted_server(location=source))
    process, _ = deaf([request] * 200, "--skills", tmp_path / "skills", config=config)
    assert "result" in json.loads(process.stdout.readline())
    while len(process.stdout.readline()) < MIB:
        assert process.poll() is None

    wait_until_idle(process.pid)

    assert peak_bytes(process.pid) < 250 * MIB


def test_a_job_is_killed_however_many_wait_for_it(raw):
    require_backend("bubblewrap")
    talk = Conversation(raw())
    job = talk.call("bash", command="sleep 900", background=True)["structuredContent"]["job_id"]
    waits = [talk.start_call("job", action="wait", job_id=job, timeout_ms=900_000, token=n) for n in range(400)]
    talk.until(lambda: len({report["progressToken"] for report in talk.notified("progress")}) == len(waits))

    assert talk.call("job", action="list")["structuredContent"]["jobs"][0]["running"]
    assert not talk.call("job", action="kill", job_id=job).get("isError")

    for wait in waits:
        assert talk.response(wait)["result"]["structuredContent"]["exit_code"] is not None
