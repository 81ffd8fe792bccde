"""What was acknowledged is on disk: the order of syncs, renames and the answer, as strace sees it."""

import os
import re
import shutil

import pytest

from harness import HttpServer, require, wait_until, write_skill
from harness.rest import Api, skill_archive

LOG = "sync napbox.db-wal"


class Traced:
    """A server, and what it asks of the disk. Paths start at the state directory, and `W` is the folder of `chat`."""

    def __init__(self, machine, *flags):
        self.file, self.state_dir = machine.scratch_file(".trace"), machine.state_dir
        calls = "trace=/sync$,syncfs,/^rename,/^write,/^send"
        strace = ["strace", "-Dfyzqq", "-s20", "--detach-on=execve", "-e", calls, "-o", self.file]
        self.server = HttpServer(machine, [*strace, *machine.command("serve", *flags)])
        self.api = Api(self.server)
        self.chat = self.api["chat"]

    def during(self, action):
        """Such as `sync PATH`, `rename TO` and `answer`."""
        start = len(self._lines())
        action()
        return [step for line in self._lines()[start:] if (step := self._step(line))]

    def _lines(self):
        """A request that fails marks how far the trace must have come."""
        marks = self.file.read_text().count("HTTP/1.1 404")
        assert self.api["absent"].send("GET").status_code == 404
        wait_until(lambda: self.file.read_text().count("HTTP/1.1 404") > marks, "the trace")
        return self.file.read_text().splitlines()

    def _step(self, line):
        if found := re.search(r" f(?:data)?sync\(\d+<(.*?)>", line):
            return f"sync {self._short(found[1])}"
        if re.search(r" sync(fs)?\(", line):
            return "sync everything"
        if found := re.search(r' rename\w*\(.*", (?:\w+<(.*?)>, )?"(.*?)"', line):
            return f"rename {self._short(found[2] if found[2].startswith('/') else f'{found[1]}/{found[2]}')}"
        return "answer" if "HTTP/1.1 200" in line else None

    def _short(self, path):
        return os.path.relpath(path, self.state_dir).replace("workspaces/chat", "W")


@pytest.fixture
def traced(machine, tmp_path):
    require(shutil.which("strace"), "needs strace")
    write_skill(tmp_path / "skills", "seeded", files={"deep/note": "a"})
    traced = Traced(machine, "--skills", tmp_path / "skills")
    with traced.server:
        yield traced


def assert_order(steps, *patterns):
    """All of them happen in this order, and before the answer."""
    left = iter(steps[: steps.index("answer")])
    for pattern in patterns:
        assert any(re.fullmatch(pattern, step) for step in left), (pattern, steps)


def assert_way_is_synced(steps, *folders):
    for folder in (".", "workspaces", "W", *folders):
        assert_order(steps, f"sync {re.escape(folder)}")


def test_a_new_state_directory_and_its_first_setting(traced):
    steps = traced.during(lambda: traced.chat("PUT", json={"owner": "ada"}))
    for step in (r"sync \.\.", r"sync \.", r"sync napbox\.db", LOG):
        assert_order(steps, step)


def test_every_kind_of_setting(traced):
    traced.chat("PUT", json={"owner": "ada"})
    for method, path, body in [
        ("PUT", "", {"labels": {"a": "1"}}),
        ("PUT", "", {"secrets": {"KEY": "1"}}),
        ("PUT", "mcps/a", {"command": "true", "discovery": "deferred"}),
        ("DELETE", "mcps/a", None),
        ("POST", "token", None),
        ("DELETE", "token", None),
    ]:
        assert_order(traced.during(lambda: traced.chat(method, path, json=body)), LOG)  # noqa: B023


def test_an_upload_into_folders_that_a_command_made_and_its_deletion(traced):
    traced.chat.sh("mkdir a")
    steps = traced.during(lambda: traced.chat("PUT", "files/a/b/file", content=b"x"))
    assert_order(steps, r"sync #\d+", "rename W/workdir/a/b/file", "sync W/workdir/a/b", LOG)
    assert_way_is_synced(steps, "W/workdir", "W/workdir/a")
    assert_order(traced.during(lambda: traced.chat("DELETE", "files/a/b/file")), "sync W/workdir/a/b")


def test_offloads(traced):
    session = "W/workdir/.napbox/sessions/s"
    steps = traced.during(lambda: traced.chat("POST", "sessions/s/context", json={"messages": [1]}))
    assert_order(steps, f"sync {session}/context.jsonl", f"sync {session}")
    assert_way_is_synced(steps, "W/workdir", "W/workdir/.napbox", "W/workdir/.napbox/sessions")
    steps = traced.during(lambda: traced.chat("POST", "sessions/s/tool-results", json={"id": "a", "content": "b"}))
    assert_order(steps, r"sync #\d+", f"rename {session}/tool_result-a.txt", f"sync {session}")


def test_a_skill_that_is_added_and_one_that_is_delivered(traced):
    steps = traced.during(lambda: traced.chat("POST", "skills", content=skill_archive("added")))
    assert_order(steps, "sync scratch-.*/SKILL.md", "rename W/added-skills/.*", "sync W/added-skills", LOG)
    assert_way_is_synced(steps)
    steps = traced.during(lambda: traced.chat.download("skills/seeded/deep/note"))
    for part in ("", "/SKILL.md", "/deep", "/deep/note"):
        placing = ["rename W/workdir/skills/seeded", "sync W/workdir/skills"]
        assert_order(steps, f"sync W/skills-staging/new{part}", LOG, *placing, LOG)
    assert_way_is_synced(steps, "W/workdir")


@pytest.mark.parametrize(("files", "first"), [(1, "sync scratch-.*/workdir/1"), (300, "sync everything")])
def test_an_import(traced, files, first):
    traced.api["source"].sh(f"touch $(seq {files})")
    archive = traced.api["source"].send("GET", "export").content
    steps = traced.during(lambda: traced.chat("POST", "import", content=archive))
    assert_order(steps, first, "rename W/incoming", "sync W", LOG, "rename W/workdir", "sync W", LOG)
    assert_way_is_synced(steps)


def test_warm_commands_and_a_later_wake_do_not_wait_for_the_disk(traced):
    traced.chat.sh("cat skills/seeded/SKILL.md")

    def work():
        for _ in range(20):
            traced.chat.sh("echo a >> file; cat skills/seeded/SKILL.md")
        traced.chat("POST", "close")
        traced.chat.sh("true")

    assert set(traced.during(work)) == {"answer"}
