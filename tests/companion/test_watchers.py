"""The `watch` tool, and what the `screen` tool does without a browser."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx2
import pytest

from harness import Box, require
from harness.companion import COMPANION, MISSIONS, Agent, Operator
from harness.openings import Openings


def events(changes):
    return [(change["event"], change["path"]) for change in changes["events"]]


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def test_edits_made_while_napbox_was_down_are_caught_without_a_sandbox(serve, tmp_path):
    app = tmp_path / "app"
    write(app, {"old.py": "", "src/edit.py": "", "src/same.py": ""})
    agent = Agent(serve("--project", app, config=COMPANION))
    added = agent.watch("add", patterns=["*.py"])
    assert added["watcher"]["files"] == 3 and agent.watch("add", patterns="*.py") == added
    agent.box.kill()
    (app / "old.py").unlink()
    write(app, {"src/edit.py": "x", "src/deep/new.py": "", "notes.txt": "", "node_modules/a/b.py": ""})

    agent = Agent(serve("--project", app, config=COMPANION))
    changes = agent.watch("changes", cursor=added["cursor"])
    assert events(changes) == [("deleted", "old.py"), ("added", "src/deep/new.py"), ("modified", "src/edit.py")]
    waiting = agent.box.start("watch", action="changes", cursor=changes["cursor"], wait_seconds=50)
    write(app, {"late.py": ""})
    assert events(waiting.result().data) == [("added", "late.py")]
    assert agent.box.status()["wakes"] == 0


def test_paths_patterns_and_links(serve, tmp_path):
    agent = Agent(serve(config=MISSIONS))
    write(tmp_path, {"outside/secret.py": ""})
    agent.box.sh("mkdir -p out/sub src; touch one.txt")
    agent.project("p", main="true")
    agent.watch("add", path="out", recursive=False)
    agent.watch("add", patterns=["src/*.rs"])
    agent.watch("add", path="one.txt")
    agent.watch("add", project="p")
    agent.box.sh(f"touch out/a out/sub/b src/c.rs d.rs; rm one.txt; ln -s {tmp_path}/outside out/link")
    (tmp_path / "projects/p/link").symlink_to(tmp_path / "outside")
    write(tmp_path / "projects/p", {"lib/new.py": ""})
    expected = [("added", "a"), ("added", "src/c.rs"), ("deleted", "one.txt"), ("added", "lib/new.py")]
    assert events(agent.watch("changes")) == expected
    assert [agent.watch("remove", id=1)["removed"] for _ in "12"] == [True, False]
    for arguments, explanation in [
        ({"path": "/etc"}, "outside the workspace"),
        ({"path": "nowhere"}, "no such file"),
        ({"patterns": ["[a"]}, "is no pattern"),
        ({"project": "gone"}, "gone"),
        ({"project": "p", "path": "../../outside"}, "cannot read"),
        ({"project": "p", "path": "link"}, "cannot read"),
    ]:
        assert explanation in agent.refusal("watch", "add", **arguments)
    assert [watcher["id"] for watcher in agent.watch("list")["watchers"]] == [2, 3, 4]


def test_too_many_changes_overflow_and_say_so(serve, tmp_path):
    (tmp_path / "app").mkdir()
    agent = Agent(serve("--project", tmp_path / "app", config=COMPANION))
    assert "`add` one first" in agent.refusal("watch", "changes")
    agent.watch("add")
    write(tmp_path / "app", {f"{number:04}": "" for number in range(1100)})
    first = agent.watch("changes")
    assert (first["overflow"], first["more"], events(first)[0]) == (True, True, ("added", "0100"))
    last = agent.watch("changes", cursor=1099)
    assert (last["overflow"], last["more"], events(last)) == (False, False, [("added", "1099")])
    assert "past the last change" in agent.refusal("watch", "changes", cursor=1101)


def follow(agent):
    """Gives a function that returns the events since its last call. By then the watchers have their journals."""
    cursor = 0

    def news():
        nonlocal cursor
        changes = agent.watch("changes", cursor=cursor)
        cursor = changes["cursor"]
        assert changes["problems"] == []
        return events(changes)

    assert news() == []
    return news


@pytest.mark.parametrize("place", ["project", "workbench", "workdir"])
def test_a_poll_lists_only_the_folders_that_changed(serve, machine, tmp_path, place):
    top = {"project": "app", "workbench": "projects/p", "workdir": machine.workspace_dir / "workdir"}[place]
    top = tmp_path / top
    (tmp_path / "app").mkdir()
    agent = Agent(serve(*(["--project", top] if place == "project" else []), config=MISSIONS))
    if place == "workbench":
        agent.project("p", main="true")
    top.mkdir(parents=True, exist_ok=True)
    write(top, {"quiet/a": "", "busy/in/b": "", "node_modules/c/d": ""})
    agent.watch("add", **{"project": "p"} if place == "workbench" else {})
    with Openings(top / "node_modules/c") as skipped:
        news = follow(agent)
        assert not skipped.happened()
    with Openings(top / "quiet") as quiet:
        write(top, {"busy/in/b": "x", "new/e": ""})
        assert news() == [("modified", "busy/in/b"), ("added", "new/e")]
        (top / "busy").rename(top / "moved")
        assert news() == [("deleted", "busy/in/b"), ("added", "moved/in/b")]
        os.link(top / "moved/in/b", tmp_path / "link")
        (tmp_path / "link").write_text("through a link")
        assert news() == [("modified", "moved/in/b")] and not quiet.happened()


@pytest.mark.parametrize("has_watches", [True, False])
def test_an_overflow_of_events_and_a_replaced_folder_hide_no_change(serve, machine, tmp_path, has_watches):
    if not has_watches:
        # A journal that cannot claim its share of inotify does without.
        machine.state_dir.mkdir(parents=True, mode=0o700)
        (machine.state_dir / "journals").touch()
    write(top := tmp_path / "app/src", {"in/old.py": ""})
    agent = Agent(serve("--project", top.parent, config=COMPANION))
    agent.watch("add", path="src", patterns=["*.py"])
    news = follow(agent)
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
        (top / f"{number % 2}.log").touch()
    (top / "in/old.py").rename(top / "in/late.py")
    assert news() == [("deleted", "in/old.py"), ("added", "in/late.py")]
    shutil.rmtree(top)
    write(top, {"in/new.py": ""})
    assert news() == [("deleted", "in/late.py"), ("added", "in/new.py")]
    write(top, {"in/new.py": "x"})
    assert news() == [("modified", "in/new.py")]


def test_a_process_with_other_folders_records_no_change(serve, dashboard, tmp_path):
    write(tmp_path, {"app/a": "", "other/b": "", "data/c": ""})
    agent = Agent(serve(config=COMPANION))
    agent.box.sh("mkdir out; touch out/own")
    agent.watch("add", path="out")
    agent.box.close()
    agent = Agent(serve("--project", tmp_path / "app", config=COMPANION + '[sandbox]\nmounts = ["data"]\n'))
    agent.watch("add")
    agent.watch("add", path=f"{agent.box.status()['workdir']}/data")
    news = follow(agent)
    operator = Operator(dashboard("--project", tmp_path / "other"))
    assert [watcher["problem"] for watcher in operator.tab("watchers")["watchers"]] == [None] * 3
    for flags in [[], ["--project", tmp_path / "other"]]:
        # The newest server answers the dashboard.
        serve(*flags, config=COMPANION)
        tab = operator.tab("watchers")
        in_workdir, in_project, in_mount = (watcher["problem"] for watcher in tab["watchers"])
        assert tab["changes"] == [] and in_workdir is None
        assert str(tmp_path / "app") in in_project and str(tmp_path / "data") in in_mount
    assert [watcher["problem"] for watcher in agent.watch("list")["watchers"]] == [None] * 3
    write(tmp_path, {"app/new": "", "data/more": ""})
    assert news() == [("added", "new"), ("added", "more")]
    assert Agent(serve("--project", tmp_path / "other", config=COMPANION)).watch("add")["watcher"]["id"] == 4


def test_a_watcher_of_the_first_release_takes_its_root_from_its_own_files(serve, dashboard, machine, tmp_path):
    write(tmp_path, {"app/a": "", "other/a": "other"})
    agent = Agent(serve("--project", tmp_path / "app", config=COMPANION))
    agent.watch("add")
    agent.box.close()
    with closing(sqlite3.connect(machine.state_dir / "napbox.db")) as database, database:
        strip = "UPDATE documents SET body = json_remove(body, '$.root') WHERE shelf = 'watch-snapshots'"
        assert database.execute(strip).rowcount == 1
    write(tmp_path, {"app/new": ""})
    stranger = Operator(dashboard("--project", tmp_path / "other", config=COMPANION))
    tab = stranger.tab("watchers")
    assert tab["changes"] == [] and "not known" in tab["watchers"][0]["problem"]
    tab = Operator(dashboard("--project", tmp_path / "app", config=COMPANION)).tab("watchers")
    assert [(change["event"], change["path"]) for change in tab["changes"]] == [("added", "new")]
    assert str(tmp_path / "app") in stranger.tab("watchers")["watchers"][0]["problem"]


def test_a_watcher_follows_a_project_that_was_moved(serve, tmp_path):
    write(tmp_path, {"app/a": ""})
    agent = Agent(serve("--project", tmp_path / "app", config=COMPANION))
    agent.watch("add")
    agent.box.close()
    (tmp_path / "app").rename(tmp_path / "moved")
    news = follow(Agent(serve("--project", tmp_path / "moved", config=COMPANION)))
    write(tmp_path, {"moved/b": ""})
    assert news() == [("added", "b")]


def test_a_watcher_waits_for_a_project_that_is_away(serve, tmp_path):
    write(tmp_path, {"app/a": ""})
    with serve("--project", tmp_path / "app", config=COMPANION) as box:
        Agent(box).watch("add")
    (tmp_path / "app").rename(tmp_path / "away")
    with serve(config=COMPANION) as box:
        changes = Agent(box).watch("changes")
        assert changes["events"] == [] and str(tmp_path / "app") in changes["problems"][0]
    (tmp_path / "away").rename(tmp_path / "app")
    write(tmp_path, {"app/b": ""})
    assert events(Agent(serve("--project", tmp_path / "app", config=COMPANION)).watch("changes")) == [("added", "b")]


@pytest.mark.parametrize("pattern", ["src/", "./src/", "/src/*.py"])
def test_a_pattern_may_begin_or_end_with_a_slash(serve, tmp_path, pattern):
    write(tmp_path, {"app/src/a.py": "", "app/b.py": ""})
    agent = Agent(serve("--project", tmp_path / "app", config=COMPANION))
    assert agent.watch("add", patterns=[pattern])["watcher"]["files"] == 1


def test_watchers_leave_the_watches_that_protection_and_history_need(machine, tmp_path):
    require(shutil.which("unshare"), "needs unshare")
    write(top := tmp_path / "app", {f"{folder}/{file}": "" for folder in range(100) for file in range(9)})
    lower = 'echo 8000 > /proc/sys/user/max_inotify_watches && exec "$@"'
    command = machine.command("serve", "--backend", "local", "--project", top, config=COMPANION)
    with Box(machine, ["unshare", "--map-root-user", "sh", "-c", lower, "-", *command]) as box:
        agent = Agent(box)
        for number in range(4):
            agent.watch("add", patterns=["*", f"other-{number}"])
        news = follow(agent)
        box.sh("echo x > 7/7")
        assert news() == [("modified", "7/7")] * 4
        assert "max_user_watches" not in json.dumps(box.status())


def test_a_screens_key_opens_that_screen_alone(serve, machine):
    agent = Agent(serve(config=COMPANION))
    shown = agent.screen("show", html="<p>One</p>")
    address, _, key = shown["url"].partition("#")
    origin = address.removesuffix("/screens/test")
    with httpx2.Client(trust_env=False, verify=False) as client:

        def current(workspace="test", key=key):
            return client.post(f"{origin}/screens/{workspace}/current", json={"key": key, "version": 0})

        def click(screen_id, choice="a"):
            report = {"screen_id": screen_id, "choice": choice, "text": "", "selected": True, "selection": []}
            return client.post(f"{address}/clicks", json={"key": key, "click": report}).status_code

        assert current().json()["html"] == "<p>One</p>"
        assert current(key="").status_code == current("other").status_code == 403
        assert {client.get(origin + path).status_code for path in ("/", "/mcp", "/v1/workspaces")} == {404}
        assert [click(1), click(1, "x" * 201), click(2)] == [200, 400, 409]

        for text, screen_id in [("Two", 2), ("Two, edited", 2)]:
            agent.box.sh(f"echo '{text}' > {shown['screen_dir']}/two.html")
            assert (current().json()["screen_id"], current().json()["html"]) == (screen_id, f"{text}\n")
        agent.box.sh(f"head -c 3000000 /dev/zero > {shown['screen_dir']}/huge.html")
        assert "huge.html" in agent.screen("status")["problem"] and current().json()["screen_id"] == 2
    assert agent.screen("events")["events"] == [] and len(agent.screen("events", cursor=0)["events"]) == 1
    assert agent.box.call("bash", command=f"echo >> {shown['state_dir']}/events").data["exit_code"] != 0
    assert "may have 2097152" in agent.refusal("screen", "show", html="x" * (2**21 + 1))
