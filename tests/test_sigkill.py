"""SIGKILL at seeded random points loses nothing that was acknowledged, and leaves a state that opens.

Each kind of change has a thread that makes one after another. After the kill, the next server must show the state
after the last acknowledged change or after the one that was in flight, and never a mixture.
"""

import itertools
import json
import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx2
import pytest

from harness import HttpServer, descendants, wait_until
from harness.rest import FULL_SIZE, Api, skill_archive

KILLS = 200 if FULL_SIZE else 10
PARTS = 12


class Changes:
    """`change(api, step)` leads to `state(step)`, which `observe(api)` reads. Step 0 is the start."""

    def __init__(self):
        self.acknowledged, self.duration = 0, 0.0

    def run(self, api):
        with suppress(httpx2.TransportError):
            for step in itertools.count(self.acknowledged + 1):
                began = time.monotonic()
                self.change(api, step)
                self.duration, self.acknowledged = time.monotonic() - began, step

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
        api["main"].sh(f"ls skills; echo {step} > next && mv next count")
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


def kill_during(server, kinds, aimed_at, fraction):
    """The kill comes `fraction` of the way into the second change of one kind, and anywhere in the others."""
    with ThreadPoolExecutor(len(kinds)) as pool:
        before = aimed_at.acknowledged
        threads = [pool.submit(kind.run, Api(server)) for kind in kinds]
        try:
            wait_until(lambda: aimed_at.acknowledged > before or any(thread.done() for thread in threads), "a change")
            time.sleep(fraction * aimed_at.duration)
            processes = descendants(server.pid)
        finally:
            server.process.kill()
    for thread in threads:
        thread.result()
    assert aimed_at.acknowledged > before and "panicked at" not in server.stderr
    wait_until(lambda: not any(process.alive for process in processes), "the sandbox to end")


@pytest.mark.timeout(3600 if FULL_SIZE else 300)
def test_sigkill_loses_nothing_acknowledged(machine):
    chance, command = random.Random(4), machine.command("serve")
    with HttpServer(machine, command) as server:
        kinds = [Skills(), Servers(), Offloads(), Sleeps(), Imports(api := Api(server))]
        for kind in kinds:
            kind.change(api, 1)
            kind.acknowledged = 1
    for number in range(KILLS + 1):
        with HttpServer(machine, command) as server:
            for kind in chance.sample(kinds, len(kinds)):
                kind.check(Api(server))
            if number < KILLS:
                kill_during(server, kinds, kinds[number % len(kinds)], chance.random())
    with closing(sqlite3.connect(machine.state_dir / "napbox.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    print({type(kind).__name__: kind.acknowledged for kind in kinds})
