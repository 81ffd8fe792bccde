"""Seeded random steps against a model of the files: every undo, restore and fork gives exactly the model's tree.

A failure shows the last steps, and its seed repeats it.
"""

import random
import shlex
import signal
import stat
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest

from harness import HttpServer, descendants
from harness.history import tree_of
from harness.rest import FULL_SIZE, Api
from harness.sandboxes import wait_until_gone

SEEDS, STEPS = (5, 1000) if FULL_SIZE else (1, 120)
NAMES = ["a", "a.b", "b", "c c"]
FILE, FOLDER, LINK = stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK | 0o777
QUEUE = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())


def beneath(tree, folder):
    return [path for path in tree if path.startswith(f"{folder}/")]


def is_folder(entry):
    return entry is not None and stat.S_ISDIR(entry[0])


def undone(now, before, after):
    """The tree after an undo of the change from `before` to `after`."""
    tree, ended_folders = dict(now), []
    for path in sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path)):
        has_parent = path.count("/") == 1 or is_folder(tree.get(path.rpartition("/")[0]))
        if now.get(path) == after.get(path) and (path not in before or has_parent):
            tree[path] = before.get(path)
            ended_folders += [path] if is_folder(now.get(path)) and not is_folder(tree[path]) else []
    tree = {path: entry for path, entry in tree.items() if entry}
    for path in reversed(ended_folders):
        tree |= {path: now[path]} if beneath(tree, path) else {}
    return tree


class World:
    """Each step acts on napbox and on the model. A path in `tree` starts with `workdir`, `home` or `project`."""

    def __init__(self, machine, backend, chance, stack):
        self.machine, self.chance, self.stack = machine, chance, stack
        self.folders = {area: machine.state_dir / "workspaces/main" / area for area in ["workdir", "home"]}
        self.folders["project"] = machine.root / "project"
        self.folders["project"].mkdir()
        self.command = machine.command("serve", "--backend", backend, "--project", self.folders["project"])
        # The trees before and after each checkpoint.
        self.tree, self.checkpoints = {}, {}
        self.start()
        self.seen = {"workdir": self.workspace("POST", "initialize")["workdir"], "project": self.folders["project"]}
        self.seen["home"] = self.workspace.sh("echo -n $HOME")

    def start(self):
        self.server = self.stack.enter_context(HttpServer(self.machine, self.command))
        self.api = Api(self.server)
        self.workspace = self.api["main"]

    def call(self, tool, **arguments):
        return self.workspace.ask("tools/call", name=tool, arguments=arguments)["structuredContent"]

    def on_disk(self, folders):
        return {f"{area}/{path}": entry for area, top in folders.items() for path, entry in tree_of(top).items()}

    def script(self, folders):
        """Changes the model, and gives the commands that do the same in these folders."""
        commands, tree, chance = ["true"], dict(self.tree), self.chance

        def real(path):
            area, _, inner = path.partition("/")
            return shlex.quote(f"{folders[area]}/{inner}")

        def clear(path):
            commands.append(f"rm -rf {real(path)}")
            for gone in [path, *beneath(tree, path)]:
                tree.pop(gone, None)

        # An event on a whole area has all of it scanned.
        commands += [f"touch {folder}" for folder in folders.values() if chance.random() < 0.1]
        for _ in range(chance.randint(1, 6)):
            parents = [*folders, *(it for it in sorted(tree) if is_folder(tree[it]) and it.split("/")[0] in folders)]
            path = f"{chance.choice([it for it in parents if it.count('/') < 3])}/{chance.choice(NAMES)}"
            old, mode = tree.get(path), chance.choice([0o600, 0o644, 0o755, 0o640])
            action = chance.choice(["write", "write", "write", "folder", "folder", "link", "remove", "mode", "move"])
            if action == "write":
                # Few contents of one size, so that they repeat and no size tells a change.
                content = f"v{chance.randrange(20):02}\n" * chance.choice([0, 1, 1, 1, 1, 100_000])
                if not (old and stat.S_ISREG(old[0])):
                    clear(path)
                commands.append(
                    f"yes {content[:3]} | head -c {len(content)} > {real(path)}; chmod {mode:o} {real(path)}"
                )
                tree[path] = (FILE | mode, content.encode())
            elif action == "mode" and old and old[0] != LINK:
                mode |= 0o700 if is_folder(old) else 0
                commands.append(f"chmod {mode:o} {real(path)}")
                tree[path] = (stat.S_IFMT(old[0]) | mode, old[1])
            elif action == "move" and old:
                target = f"{path.split('/')[0]}/{chance.choice(NAMES)}"
                if not f"{path}/".startswith(f"{target}/"):
                    clear(target)
                    commands.append(f"mv {real(path)} {real(target)}")
                    tree |= {target + it[len(path) :]: tree.pop(it) for it in [path, *beneath(tree, path)]}
            else:
                clear(path)
                if action == "folder":
                    commands.append(f"mkdir -m {mode | 0o700:o} {real(path)}")
                    tree[path] = (FOLDER | mode | 0o700, None)
                elif action == "link":
                    tree[path] = (LINK, chance.choice(["..", "../a", "/nowhere"]))
                    commands.append(f"ln -s {tree[path][1]} {real(path)}")
        self.tree = tree
        return "; ".join(commands)

    def note(self, checkpoint, before):
        assert (checkpoint is not None) == (before != self.tree)
        self.checkpoints |= {checkpoint: (before, self.tree)} if checkpoint else {}

    def pick(self):
        known = list(self.checkpoints)
        return self.chance.choice(self.chance.choice([known, known[-3:]])) if known else None

    def run_command(self, first=""):
        before = self.tree
        self.note(self.call("bash", command=first + self.script(self.seen))["checkpoint"], before)

    def overflow_the_queue(self):
        flood = f"for n in $(seq {QUEUE // 2}); do : > flood0; : > flood1; done; rm flood0 flood1"
        self.run_command(f"cd {self.seen[self.chance.choice(sorted(self.seen))]}; {flood}; ")

    def edit_on_the_host(self):
        subprocess.run(["bash", "-c", self.script({"project": self.folders["project"]})], check=True)

    def write_in_the_background(self):
        """The writer goes on while calls begin and end, so its changes are spread over their checkpoints."""
        script = self.script(self.seen).replace("; ", "; sleep 0.002; ")
        job = self.call("bash", command=script, background=True)["job_id"]
        while self.call("job", action="output", job_id=job)["running"]:
            pass

    def undo(self):
        if checkpoint := self.pick():
            before, self.tree = self.tree, undone(self.tree, *self.checkpoints[checkpoint])
            self.note(self.call("history", action="undo", id=checkpoint)["checkpoint"], before)

    def restore(self):
        if checkpoint := self.pick():
            is_earlier = self.chance.random() < 0.3
            before, self.tree = self.tree, self.checkpoints[checkpoint][not is_earlier]
            restored = self.workspace("POST", f"checkpoints/{'before-' * is_earlier}{checkpoint}/restore")
            self.note(restored["checkpoint"], before)

    def fork(self):
        checkpoint = self.chance.choice([None, self.pick()])
        tree = self.checkpoints[checkpoint][1] if checkpoint else self.tree
        self.workspace("POST", "fork", json={"id": "fork", "checkpoint": checkpoint})
        fork = self.api["fork"]
        for path, (mode, content) in tree.items():
            if stat.S_ISREG(mode) and path.startswith("workdir/"):
                assert fork.download(path.removeprefix("workdir/")) == content
        assert fork("GET")["state"] == "asleep"
        fork("POST", "initialize")
        own = {area: self.machine.state_dir / "workspaces/fork" / area for area in ["workdir", "home"]}
        assert self.on_disk(own) == {path: entry for path, entry in tree.items() if not path.startswith("project/")}
        fork("DELETE")

    def sleep(self):
        self.workspace("POST", "close")

    def kill(self):
        processes = descendants(self.server.pid)
        self.server.stop(signal.SIGKILL)
        wait_until_gone(processes)
        self.start()

    def kill_during_a_restore(self):
        if not (checkpoint := self.pick()):
            return
        intent = self.machine.state_dir / "history/1/timelines/main/reverting.json"

        def ask():
            with suppress(httpx2.TransportError):
                self.workspace.send("POST", f"checkpoints/{checkpoint}/restore")

        (asking := threading.Thread(target=ask)).start()
        while asking.is_alive() and not intent.exists():
            time.sleep(0.0002)
        time.sleep(self.chance.random() * 0.01)
        self.kill()
        asking.join()
        self.workspace("GET", "checkpoints")
        self.tree = self.checkpoints[checkpoint][1]


WEIGHTS = {
    World.run_command: 30,
    World.edit_on_the_host: 10,
    World.write_in_the_background: 8,
    World.undo: 20,
    World.restore: 12,
    World.fork: 4,
    World.sleep: 5,
    World.overflow_the_queue: 2,
    World.kill: 2,
    World.kill_during_a_restore: 3,
}


@pytest.mark.timeout(3600 if FULL_SIZE else 600)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_tree_is_the_models(machine, backend, seed):
    chance, taken = random.Random(f"{backend} {seed}"), []
    with ExitStack() as stack:
        world = World(machine, backend, chance, stack)
        try:
            for step in chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS):
                taken.append(step.__name__)
                step(world)
                assert world.on_disk(world.folders) == world.tree
        except BaseException as failure:
            failure.add_note(f"seed {seed}, step {len(taken)}, after {taken[-10:]}")
            raise
    assert set(taken) == {step.__name__ for step in WEIGHTS}
