"""SIGKILL of the host, a gateway or a server at seeded random points loses nothing acknowledged, and leaves nothing.

Each kind of change has a thread that makes one after another. After the kill, the server must show the state
after the last acknowledged change or after the one that was in flight, and never a mixture.
"""

import itertools
import json
import os
import random
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import httpx2
import pytest

from harness import HttpServer, Process, descendants, wait_until
from harness.rest import FULL_SIZE, Api, skill_archive
from harness.sandboxes import wait_until_gone
from harness.servers import FIXTURES, scripted_server

# The backend, a seed and the number of kills. Each round begins afresh, since its checks read all that it has written.
ROUNDS = [("bubblewrap", 4, 12), ("docker", 4, 3)]
if FULL_SIZE:
    ROUNDS = [("docker" if seed % 5 == 1 else "bubblewrap", seed, 50) for seed in range(20)]
PARTS = 12


class UnacknowledgedError(Exception):
    pass


def acknowledged(workspace, tool, **arguments):
    result = workspace.ask("tools/call", name=tool, arguments=arguments)
    if result.get("isError") or result.get("structuredContent", {}).get("exit_code", 0) != 0:
        raise UnacknowledgedError(result)


def answers(workspace, tool="bash"):
    with suppress(UnacknowledgedError):
        acknowledged(workspace, tool, command="true")
        return True
    return False


class Changes:
    """`change(api, step)` leads to `state(step)`, which `observe(api)` reads. Step 0 is the start."""

    def __init__(self):
        self.acknowledged, self.duration = 0, 0.0

    def run(self, api, killing, killed):
        try:
            while not killed.is_set():
                began, step = time.monotonic(), self.acknowledged + 1
                self.change(api, step)
                self.duration, self.acknowledged = time.monotonic() - began, step
        except (httpx2.TransportError, UnacknowledgedError):
            if not killing.is_set():
                raise

    def check(self, api):
        observed = self.observe(api)
        if observed != self.state(self.acknowledged):
            assert observed == self.state(self.acknowledged + 1), f"{type(self).__name__} after {self.acknowledged}"
            self.acknowledged += 1


def versioned_skill(name, version):
    return skill_archive(name, {f"part-{number}": str(version) for number in range(PARTS)})


def versions_in(workspace, name):
    return {int(workspace.download(f"skills/{name}/part-{number}")) for number in range(PARTS)}


class Skills(Changes):
    """Add, replace, remove."""

    def change(self, api, step):
        if step % 3:
            api["main"]("POST", "skills", content=versioned_skill("changing", step))
        else:
            api["main"]("DELETE", "skills/changing")

    def state(self, step):
        return {step} if step % 3 else None

    def observe(self, api):
        return versions_in(api["main"], "changing") if "changing" in api["main"].names("skills") else None


class Servers(Changes):
    """Adds the next and removes the one before. Nothing starts them."""

    def change(self, api, step):
        if step % 2:
            api["main"]("PUT", f"mcps/s{step:09}", json={"command": "true", "discovery": "deferred"})
        else:
            api["main"]("DELETE", f"mcps/s{max(step - 3, 0):09}")

    def state(self, step):
        return [f"s{added:09}" for added in range(max(step - 2, 0), step + 1) if added % 2]

    def observe(self, api):
        return api["main"].names("mcps")


class Offloads(Changes):
    path = None

    def change(self, api, step):
        messages = [{"step": step, "part": part, "text": "x" * 2000} for part in range(3)]
        self.path = api["main"]("POST", "sessions/s/context", json={"messages": messages})["path"]

    def state(self, step):
        return list(itertools.product(range(1, step + 1), range(3)))

    def observe(self, api):
        return [(line["step"], line["part"]) for line in map(json.loads, api["main"].download(self.path).splitlines())]


class Sleeps(Changes):
    """Wakes, writes, has the skills delivered, and sleeps."""

    def change(self, api, step):
        acknowledged(api["main"], "bash", command=f"ls skills; echo {step} > next && mv next count")
        api["main"]("POST", "close")

    def state(self, step):
        return step

    def observe(self, api):
        return int(api["main"].sh("cat count"))


class Imports(Changes):
    """Three exports in turn, each with its own files, skill and server."""

    def __init__(self, api):
        super().__init__()
        self.exports = []
        for version in range(3):
            source = api[f"source-{version}"]
            for number in range(PARTS):
                source("PUT", f"files/data/{version}-{number}", content=b"x" * 20_000)
            source("POST", "skills", content=versioned_skill("imported", version))
            source("PUT", f"mcps/s{version}", json={"command": "true", "discovery": "deferred"})
            self.exports.append(source.send("GET", "export").raise_for_status().content)

    def change(self, api, step):
        api["target"]("POST", "import", content=self.exports[step % 3])

    def state(self, step):
        return {(f"data/{step % 3}-{number}", 20_000) for number in range(PARTS)}, {step % 3}, [f"s{step % 3}"]

    def observe(self, api):
        files = {(entry["path"], entry["size"]) for entry in api["target"]("GET", "files/data")["entries"]}
        return files, versions_in(api["target"], "imported"), api["target"].names("mcps")


class ServerCalls(Changes):
    """A server in a sandbox appends each step, so a call that was repeated would show."""

    def __init__(self, api):
        super().__init__()
        api["served"]("PUT", "mcps/one", json=scripted_server())

    def change(self, api, step):
        code = f"log = os.open('steps', os.O_WRONLY | os.O_APPEND | os.O_CREAT); os.write(log, b'{step} '); "
        acknowledged(api["served"], "one__run", code=code + "os.close(log); time.sleep(0.01); say('done')")

    def state(self, step):
        return list(range(1, step + 1))

    def observe(self, api):
        return [int(step) for step in api["served"].download("steps").split()]


def in_sandboxes(machine):
    """The processes that have one of this test's workspaces mounted, whoever their parent is."""
    # A mount's source is given from the top of its own file system.
    found, mark = [], f"/{machine.root.parent.name}/{machine.root.name}/state/workspaces/"
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (entry / "mountinfo").read_text():
                found.append(Process.find(int(entry.name)))
    return [process for process in found if process]


def zombies_of(parents):
    zombies = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, parent = stat.read_bytes().rpartition(b")")[2].split()[:2]
            zombies += [stat.parent.name] if state == b"Z" and int(parent) in parents else []
    return zombies


def kill_one(machine, victim, chance):
    """Gives the process that was killed, if there was one."""
    role = {"gateway": "link", "server": "-B"}[victim]
    candidates = [process for process in in_sandboxes(machine) if process.command.split()[1:2] == [role]]
    with suppress(ProcessLookupError, IndexError):
        handle = os.pidfd_open((process := chance.choice(candidates)).pid)
        try:
            if process.alive:
                signal.pidfd_send_signal(handle, signal.SIGKILL)
                return process
        finally:
            os.close(handle)
    return None


def kill_during(machine, server, kinds, victim, chance):
    """The kill comes at some point in the second change of one kind, and anywhere in the others."""
    aimed_at, killing, killed = chance.choice(kinds), threading.Event(), threading.Event()
    with ThreadPoolExecutor(len(kinds)) as pool:
        before = aimed_at.acknowledged
        threads = [pool.submit(kind.run, Api(server), killing, killed) for kind in kinds]
        try:
            wait_until(lambda: aimed_at.acknowledged > before or any(thread.done() for thread in threads), "a change")
            time.sleep(chance.random() * aimed_at.duration)
            killing.set()
            if victim == "host":
                doomed = descendants(server.pid)
                server.process.kill()
            else:
                doomed = [wait_until(lambda: kill_one(machine, victim, chance), f"a {victim} to kill")]
        finally:
            killed.set()
    for thread in threads:
        thread.result()
    assert aimed_at.acknowledged > before and "panicked at" not in server.stderr
    wait_until_gone(doomed)


@pytest.mark.timeout(3600 if FULL_SIZE else 300)
@pytest.mark.parametrize(("site", "seed", "kills"), ROUNDS, indirect=["site"])
def test_sigkill_loses_nothing_acknowledged_and_leaves_nothing(site, machine, seed, kills):
    chance = random.Random(seed)
    command = machine.command("serve", config=site.config(sandbox={"read_only": [str(FIXTURES)]}))
    with ExitStack() as stack:
        api = Api(server := stack.enter_context(HttpServer(machine, command)))
        kinds = [Skills(), Servers(), Offloads(), Sleeps(), Imports(api), ServerCalls(api)]
        for kind in kinds:
            kind.change(api, 1)
            kind.acknowledged = 1
        assert in_sandboxes(machine), "the test cannot see the sandboxes"
        for victim in itertools.islice(itertools.cycle(["gateway", "server", "host"]), kills):
            kill_during(machine, server, kinds, victim, chance)
            if victim == "host":
                wait_until(lambda: not in_sandboxes(machine) and not site.running(), "the sandboxes to end")
                stack.close()
                api = Api(server := stack.enter_context(HttpServer(machine, command)))
            else:
                # A call may have failed with its server while the sandbox lives on, or be about to find that gone.
                for workspace in ("main", "served"):
                    wait_until(partial(answers, api[workspace]), "a sandbox that works")
                family = {server.pid, *(process.pid for process in descendants(server.pid) + in_sandboxes(machine))}
                wait_until(lambda family=family: not zombies_of(family), "the dead to be reaped")
                wait_until(partial(answers, api["served"], "one__received"), "a server that works")
            for kind in chance.sample(kinds, len(kinds)):
                kind.check(api)
        # A container that never started is swept at its workspace's next wake.
        api["served"].sh("true")
    wait_until(lambda: not in_sandboxes(machine) and not site.kept(), "everything to be gone")
    with closing(sqlite3.connect(machine.state_dir / "napbox.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    print({type(kind).__name__: kind.acknowledged for kind in kinds})
