"""Seeded random steps against a simple model: no skill is stale, no wake is needless and no write is lost.

A failure shows the last steps, and its seed repeats it.
"""

import json
import os
import random
import shutil
import signal
from contextlib import ExitStack

import pytest

from harness import HttpServer, descendants, wait_until, write_skill
from harness.rest import FULL_SIZE, Api, skill_archive
from harness.sandboxes import wait_until_gone

SEEDS, STEPS = (5, 1000) if FULL_SIZE else (1, 120)
CONFIGURED, OWN, NOTES = ["a", "b", "c"], ["x", "y"], ["n1", "n2", "n3"]
DELETED = None


class World:
    """Each step acts on napbox and on the model, which is the attributes."""

    def __init__(self, machine, backend, chance, stack):
        self.machine, self.chance, self.stack, self.folder = machine, chance, stack, machine.root / "skills"
        self.command = machine.command("serve", "--backend", backend, "--skills", self.folder)
        self.sources = {"anchor": "v000000"}
        # What the workspace did to a skill, which beats its source until a reset.
        self.changes = {}
        self.notes, self.version = {}, 0
        write_skill(self.folder, "anchor", "v000000", "v000000\n")
        self.start()

    def start(self):
        self.server = self.stack.enter_context(HttpServer(self.machine, self.command))
        self.workspace, self.is_awake, self.wakes = Api(self.server)["main"], False, 0

    @property
    def skills(self):
        return {name: version for name, version in (self.sources | self.changes).items() if version is not DELETED}

    def fresh(self):
        """All of one length, so that no edit shows in a file's size."""
        self.version += 1
        return f"v{self.version:06}"

    def pick(self, names):
        return self.chance.choice(sorted(set(names) - {"anchor"}) or [None])

    def call(self, tool, **arguments):
        result = self.workspace.ask("tools/call", name=tool, arguments=arguments)
        return result.get("isError", False), result["content"][0]["text"]

    def needs_sandbox(self):
        self.wakes, self.is_awake = self.wakes + (not self.is_awake), True

    def sh(self, command):
        self.needs_sandbox()
        return self.workspace.sh(command)

    def edit_by_shell(self):
        if name := self.pick(self.skills):
            self.changes[name], file = self.fresh(), f"skills/{name}/SKILL.md"
            edited = f"$(sed 's/v[0-9]\\{{6\\}}/{self.changes[name]}/' {file})"
            self.sh(f'touch -r {file} stamp && text="{edited}" && echo "$text" > {file} && touch -r stamp {file}')

    def edit_by_tool(self):
        if name := self.pick(self.skills):
            versions = {"old_string": self.skills[name], "new_string": self.fresh()}
            self.needs_sandbox()
            assert not self.call("edit", file_path=f"skills/{name}/SKILL.md", replace_all=True, **versions)[0]
            self.changes[name] = versions["new_string"]

    def delete_in_sandbox(self):
        if name := self.pick(self.skills):
            self.sh(f"rm -r skills/{name}")
            self.changes[name] = DELETED

    def make_in_sandbox(self):
        if name := self.pick(set(OWN) - set(self.skills)):
            self.changes[name] = self.fresh()
            self.sh(f"mkdir -p skills/{name} && echo '{manifest(name, self.changes[name])}' > skills/{name}/SKILL.md")

    def use_in_sandbox(self):
        name = self.pick(CONFIGURED + OWN)
        assert self.sh(f"grep -x 'v[0-9]*' skills/{name}/SKILL.md || true").strip() == self.skills.get(name, "")

    def add(self):
        name = self.pick(CONFIGURED + OWN)
        self.changes[name] = self.fresh()
        self.workspace("POST", "skills", content=skill_archive(name, {"SKILL.md": manifest(name, self.changes[name])}))

    def remove(self):
        # The removal of a name that has no source says nothing of a source that appears later.
        if name := self.pick(set(self.skills) & {*self.sources, *OWN}):
            self.workspace("DELETE", f"skills/{name}")
            self.changes[name] = DELETED

    def change_source(self):
        name = self.pick(CONFIGURED)
        version = self.sources[name] = self.fresh()
        write_skill(self.folder, name, version, f"{version}\n")

    def remove_source(self):
        if name := self.pick(self.sources):
            shutil.rmtree(self.folder / name)
            del self.sources[name]

    def open_skill(self):
        name = self.pick(CONFIGURED + OWN)
        for tool, arguments in [("skill", {"name": name}), ("read", {"file_path": f"skills/{name}/SKILL.md"})]:
            if name in self.skills or tool == "skill":
                is_error, text = self.call(tool, **arguments)
                assert self.skills[name] in text if name in self.skills else is_error, text

    def write_note(self):
        name = self.pick(NOTES)
        self.notes[name] = self.fresh()
        self.needs_sandbox()
        assert not self.call("write", file_path=name, content=self.notes[name])[0]

    def wake(self):
        self.needs_sandbox()
        self.workspace("POST", "initialize")

    def sleep(self):
        self.workspace("POST", "close")
        self.is_awake = False

    def reset(self):
        self.workspace("POST", "reset")
        self.changes, self.is_awake = {}, False

    def kill_gateway(self):
        if self.is_awake:
            [gateway] = [process for process in descendants(self.server.pid) if process.command.split()[1:] == ["link"]]
            os.kill(gateway.pid, signal.SIGKILL)
            wait_until(lambda: self.workspace("GET")["state"] == "asleep", "the loss to be noticed")
            self.is_awake = False

    def kill_host(self):
        processes = descendants(self.server.pid)
        self.server.process.kill()
        wait_until_gone(processes)
        assert "panicked at" not in self.server.stderr
        self.stack.close()
        self.start()

    def check(self):
        # Not after every step, since a look could itself repair what a step left wrong.
        if self.chance.random() < 0.5:
            listed = self.workspace("GET", "skills")["skills"]
            assert {skill["name"]: skill["description"] for skill in listed} == self.skills
            assert {name: self.workspace.download(name).decode() for name in self.notes} == self.notes
        status = self.workspace.send("GET")
        if self.wakes or status.status_code != 404:
            state = "awake" if self.is_awake else "asleep"
            assert (status.json()["state"], status.json()["wakes"]) == (state, self.wakes)


WEIGHTS = {
    World.edit_by_shell: 4,
    World.edit_by_tool: 3,
    World.delete_in_sandbox: 3,
    World.make_in_sandbox: 2,
    World.use_in_sandbox: 8,
    World.add: 3,
    World.remove: 2,
    World.change_source: 10,
    World.remove_source: 3,
    World.open_skill: 10,
    World.write_note: 4,
    World.wake: 2,
    World.sleep: 5,
    World.reset: 3,
    World.kill_gateway: 2,
    World.kill_host: 1,
}


def manifest(name, version):
    return f"---\nname: {name}\ndescription: {json.dumps(version)}\n---\n{version}\n"


@pytest.mark.timeout(3600 if FULL_SIZE else 180)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_napbox_agrees_with_the_model(machine, backend, seed):
    chance = random.Random(f"{backend} {seed}")
    with ExitStack() as stack:
        world = World(machine, backend, chance, stack)
        steps = chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS)
        for number, step in enumerate(steps):
            try:
                step(world)
                world.check()
            except AssertionError as error:
                error.add_note(f"step {number}, after {[past.__name__ for past in steps[: number + 1][-15:]]}")
                error.add_note(f"sources {world.sources}, changes {world.changes}")
                raise
        assert "panicked at" not in world.server.stderr
