"""A napbox that the Python client starts for itself."""

import asyncio
import gc
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from harness import BINARY, PATIENCE, Process, descendants, wait_until
from napbox import AsyncNapbox, Napbox, Unauthorized, Unreachable


@pytest.fixture
def options(machine, monkeypatch):
    monkeypatch.chdir(machine.cwd)
    return {"program": BINARY, "env": machine.environment()}


def test_it_starts_once_when_needed_and_ends_with_the_block(options):
    client = Napbox(**options)
    assert client.pid is None

    def use(number):
        client.workspace(f"chat-{number}").upload("note", "kept")
        return client.pid

    with ThreadPoolExecutor(4) as threads:
        [pid] = set(threads.map(use, range(4)))
    with client:
        process = Process.find(pid)
        assert client.pid == pid and client.token not in process.command
        with pytest.raises(Unauthorized):
            Napbox(client.url).workspaces()
    assert not process.alive
    with pytest.raises(Unreachable, match="was closed"):
        client.workspaces()
    with client:
        assert client.workspace("chat-0").download("note") == b"kept"


def test_it_comes_back_after_it_died_and_at_its_address_if_that_is_free(options):
    async def kill(client):
        process = Process.find(client.pid)
        os.kill(process.pid, signal.SIGKILL)
        await asyncio.to_thread(wait_until, lambda: client.pid is None)

    async def main():
        async with AsyncNapbox(**options) as client:
            chat = client.workspace("chat")
            await chat.exec("echo kept > note")
            first = client.url
            await kill(client)
            assert await asyncio.gather(chat.download("note"), chat.download("note")) == [b"kept\n"] * 2
            assert client.url == first

            await kill(client)
            with socket.create_server(("127.0.0.1", urlsplit(first).port)):
                assert (await chat.exec("cat note")).stdout == "kept\n"
                assert client.url != first

    asyncio.run(main())


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_it_ends_with_python(machine, ending):
    program = "import napbox, sys; client = napbox.Napbox(); client.workspace('chat').wake(); print(); sys.stdin.read()"
    (machine.root / "napbox").symlink_to(BINARY)
    with subprocess.Popen(
        [sys.executable, "-u", "-c", program],
        env=machine.environment({"PATH": f"{machine.root}:{os.environ['PATH']}"}),
        cwd=machine.cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as python:
        assert python.stdout.readline() == b"\n"
        family = descendants(python.pid)
        assert any("serve --http" in process.command for process in family)
        python.kill() if ending == "kill" else python.stdin.close()
        python.wait(PATIENCE)
    wait_until(lambda: not any(process.alive for process in family), "everything to end")


def test_it_lives_as_long_as_one_of_its_workspaces(options):
    client = Napbox(**options)
    chat = client.workspace("chat")
    chat.configure()
    process = Process.find(client.pid)
    del client
    gc.collect()
    assert chat.exists() and process.alive
    del chat
    gc.collect()
    assert not process.alive


def test_a_failed_start_gives_napboxs_own_words(options):
    with pytest.raises(Unreachable, match="--netwrok"):
        Napbox(flags=["--netwrok", "open"], **options).start()
    with pytest.raises(TypeError, match="list of words"):
        Napbox(flags="--network open")
    with pytest.raises(ValueError, match="cannot change the napbox at `url`"):
        Napbox("http://127.0.0.1:1", flags=["--network", "open"])


FORKS = """
import os, sys, napbox
client = napbox.Napbox(program=sys.argv[1])
client.start()
if not os.fork():
    client.workspace("chat").exec("true")
    print(client.pid, flush=True)
    client.close()
    print("closed", flush=True)
    sys.stdin.read()
else:
    print(client.pid, flush=True)
    sys.stdin.read()
"""


def test_a_forked_child_uses_its_parents_and_does_not_keep_it(machine):
    env = machine.environment({"PYTHONPATH": os.pathsep.join(sys.path)})
    command = [sys.executable, "-c", FORKS, BINARY]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, cwd=machine.cwd) as parent:
        [pid] = {int(line) for line in [parent.stdout.readline() for _ in range(3)] if line != b"closed\n"}
        assert (process := Process.find(pid)).alive
        parent.kill()
        wait_until(lambda: not process.alive, "napbox to end")
