"""What history leaves out and drops, and what it does when the disk is full, damaged or slow."""

import json
import os
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Box, require_backend, wait_until
from harness.history import act, bytes_in, change, checkpoints, is_stored, tree_of
from harness.project import Project
from harness.rest import Api
from harness.sites import SITES

MEGABYTE = 1_000_000


@pytest.fixture
def repository(machine):
    return Project(SITES["bubblewrap"](machine))


def limited(repository, **history):
    return repository.site.config(sandbox={"project": str(repository.path)}, history=history)


def stored_copy(machine, content):
    (path,) = (path for path in machine.state_dir.glob("history/1/objects/*/*") if path.read_bytes() == content)
    return path


def test_what_is_left_out_is_said_and_a_named_checkpoint_has_it(repository, http):
    repository.host("mkdir -p node_modules/a target build; echo a > node_modules/a/i.js; touch target/CACHEDIR.TAG")
    repository.host("echo source > build/rules; head -c 2000 /dev/urandom > large; rm -r .git")
    server = http(config=limited(repository, max_file_size=1000))
    box, chat = server.connect(), Api(server)["test"]
    automatic = change(box, "touch file")
    lacks = ["large (over history.max_file_size)", "node_modules (can be rebuilt)", "target (can be rebuilt)"]
    assert checkpoints(box)[0]["lacks"] == lacks
    named = chat("POST", "checkpoints", json={"label": "all"})
    assert (named["lacks"], named["label"]) == ([], "all")
    whole = tree_of(repository.path)

    assert "not kept: node_modules" in box.call("bash", command="echo b > node_modules/a/i.js").text
    assert "no copy: node_modules" in box.call("history", action="undo").text
    deleted = box.call("bash", command="rm -r large target build; head -c 3000 /dev/zero > other")
    assert "not kept: other (over history.max_file_size), target" in deleted.text
    restored = act(box, "restore", automatic)
    assert restored["lacks"] == lacks and restored["changed"] == ["build/rules", "other"]
    partial = tree_of(repository.path)
    assert act(box, "restore", named["id"])["lacks"] == [] and tree_of(repository.path) == whole
    assert act(box, "undo")["conflicts"] == [] and tree_of(repository.path) == partial


@pytest.mark.parametrize("action", ["undo", "restore"])
def test_a_large_file_that_was_only_moved_comes_back(repository, serve, action):
    repository.host("mkdir app; head -c 2000 /dev/urandom > app/data.db")
    before = tree_of(repository.path)
    box = serve(config=limited(repository, max_file_size=1000))
    change(box, "mv app moved")
    act(box, action, {"undo": "1", "restore": "before-1"}[action])
    assert tree_of(repository.path) == before


def test_a_marker_takes_no_stored_folder_out_of_the_history(repository, cli):
    repository.host("mkdir src; echo x > src/x; echo y > src/y")
    for command in ["touch src/pyvenv.cfg; chmod 755 src; rm src/x", "rm -r src"]:
        cli("exec", "--", "sh", "-c", command, config=repository.config())
    assert cli("restore", "before-1", config=repository.config()).returncode == 0
    assert (repository.read("src/x"), repository.read("src/y")) == ("x\n", "y\n")


def test_a_write_that_raises_no_event_is_in_a_named_checkpoint(http):
    api = Api(http())
    api["chat"].sh("echo 1 > file")
    api["chat"].sh("ln file twin; echo 2 >> twin; rm twin")
    api["chat"]("POST", "fork", json={"id": "fork", "checkpoint": api["chat"]("POST", "checkpoints")["id"]})
    assert api["fork"].download("file") == b"1\n2\n"


def test_what_one_workspace_must_keep_costs_no_other_its_history(http):
    api = Api(http(config='[history]\nmax_size = "4MB"\n'))
    for number in range(3):
        api["small"].sh(f"echo {number} > file")
    for _ in range(4):
        api["hog"].sh("head -c 3900000 /dev/urandom > file")
    wait_until(lambda: len(api["hog"]("GET", "checkpoints")["checkpoints"]) == 1, "a collection")
    assert len(api["small"]("GET", "checkpoints")["checkpoints"]) == 3


def test_a_fork_with_a_damaged_file_wakes_and_says_so(http, machine):
    api = Api(http())
    api["chat"].sh("echo marked > lost; echo kept > kept")
    api["chat"]("POST", "fork", json={"id": "fork"})
    stored_copy(machine, b"marked\n").write_bytes(b"")
    told = api["fork"].ask("tools/call", name="bash", arguments={"command": "ls"})["structuredContent"]
    assert told["stdout"] == "kept\n" and "damaged: lost" in told["notice"]


def test_a_named_checkpoint_that_cannot_be_complete_is_refused(http):
    chat = Api(http(config='[history]\nmax_size = "1MB"\n'))["chat"]
    chat.sh("head -c 600000 /dev/urandom > a")
    kept = chat("POST", "checkpoints")["id"]
    chat.sh("head -c 600000 /dev/urandom > b")
    assert "lacks b (no room" in chat.refusal("POST", "checkpoints")[1]
    assert "lacks b (no room" in chat.refusal("POST", "fork", json={"id": "copy"})[1]
    chat.sh("rm a")
    assert chat.refusal("POST", "checkpoints")[0] == 413
    assert chat("DELETE", f"checkpoints/{kept}")["removed"] and chat("POST", "checkpoints")["lacks"] == []


def test_the_oldest_automatic_checkpoints_of_the_largest_workspace_go_first(http, machine):
    api = Api(http(config='[history]\nmax_size = "12MB"\n'))
    small, large = api["small"], api["large"]
    for number in range(3):
        small.sh(f"echo {number} > file")
    large.sh("echo named > file")
    named = large("POST", "checkpoints")["id"]
    large.sh("echo forked > file")
    large("POST", "fork", json={"id": "fork"})
    for _ in range(30):
        large.sh(f"head -c {MEGABYTE} /dev/urandom > file")
    wait_until(lambda: bytes_in(machine.state_dir / "history") < 12 * MEGABYTE, "a collection")
    ids = [int(entry["id"]) for entry in large("GET", "checkpoints")["checkpoints"]]
    assert 3 < len(ids) < 13 and ids == [*range(33, 34 - len(ids), -1), int(named)]
    assert len(small("GET", "checkpoints")["checkpoints"]) == 3 and api["fork"].sh("cat file") == "forked\n"
    assert large.refusal("POST", "checkpoints/4/restore")[0] == 404
    large("POST", f"checkpoints/{ids[-2]}/undo", json={"path": "absent"})
    large("POST", f"checkpoints/before-{ids[-2]}/restore")
    large("POST", f"checkpoints/{named}/restore")
    assert large.sh("cat file") == "named\n"


def test_only_the_operator_deletes_history_and_a_destroy_erases_what_no_other_has(http, cli, machine):
    api, store = Api(http(config='toolsets = ["core", "manage"]\n')), machine.state_dir / "history"
    chat, other = api["chat"], api["other"]
    chat.sh("echo $((11111 * 5))-own > own; echo $((11111 * 6))-both > both; echo $((11111 * 7))-past > past")
    chat.sh("rm past")
    other.sh("echo $((11111 * 6))-both > both")
    agent = chat.with_own_token()
    for method, path in [("DELETE", "checkpoints"), ("DELETE", "checkpoints/1"), ("POST", "fork")]:
        assert agent.refusal(method, path)[0] == 403
    agent("POST", "reset")
    assert len(agent("GET", "checkpoints")["checkpoints"]) == 2 and is_stored(store, b"77777-past")

    chat.sh("true")
    assert cli("history", "--purge", "--workspace", "chat").stdout == "Deleted the history of chat.\n"
    assert not is_stored(store, b"77777-past") and chat("GET", "checkpoints")["checkpoints"] == []
    chat.sh("rm own both")
    assert chat("POST", "checkpoints/3/undo")["changed"] == ["both", "own"]
    chat("DELETE")
    assert not is_stored(machine.state_dir, b"55555-own") and is_stored(store, b"66666-both")
    other("DELETE")
    assert bytes_in(store) < 100


def test_collections_take_nothing_that_other_processes_need(serve, cli):
    def work(number):
        """All write the same few contents, so that each keeps finding objects which a collection is removing."""
        with serve("--workspace", f"w{number}", config='[history]\nmax_size = "300KB"\n') as box:
            chance = random.Random(number)
            for _ in range(40):
                one, two = chance.sample(range(6), 2)
                box.sh(f"yes {one} | head -c 50000 > file")
                change(box, f"yes {two} | head -c 50000 > file")
                act(box, "undo")
                assert box.sh("uniq file") == f"{one}\n"

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(3)))


def test_on_a_full_disk_a_command_runs_and_says_that_it_cannot_be_undone(repository, machine):
    require_backend("bubblewrap")
    machine.state_dir.mkdir()
    small_disk = [
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-c",
        'mount -t tmpfs -o size=60m none "$0" && exec "$@"',
    ]
    with Box(machine, [*small_disk, machine.state_dir, *machine.command("serve", config=repository.config())]) as box:
        assert "not kept: ~/filler (no room" in box.call("bash", command="head -c 35M /dev/zero > ~/filler").text
        full = box.call("bash", command="cat /dev/zero >> ~/filler; echo two > a.txt")
        assert "cannot be undone" in full.text and full.data["checkpoint"] is None
        freed = box.call("bash", command="echo three > a.txt; rm ~/filler")
        assert repository.read("a.txt") == "three\n" and "cannot be undone" in freed.text
        change(box, "echo four > a.txt")
        act(box, "undo")
    assert repository.read("a.txt") == "three\n"


def test_a_command_does_not_wait_for_a_first_copy_without_end(repository, serve, machine):
    # The copy cannot end while this holds the workspace's log.
    (log := machine.state_dir / "history/1/timelines/test").mkdir(parents=True)
    with subprocess.Popen(
        ["flock", log, "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as lock:
        lock.stdout.readline()
        box, reports = serve(config=repository.config()), []
        result = box.call("bash", command="echo two > a.txt", on_progress=lambda *report: reports.append(report[2]))
        assert "cannot be undone" in result.text and repository.read("a.txt") == "two\n"
        assert "Copying files" in reports[0] and "first copy" in box.status()["history"]
    change(box, "echo three > a.txt")
    act(box, "undo")
    assert repository.read("a.txt") == "two\n" and "history" not in box.status()


@pytest.mark.parametrize("damage", [b"", b"wrong!\n"])
def test_a_restore_from_a_damaged_store_changes_nothing(serve, machine, damage):
    box = serve()
    first = change(box, "mkdir gone; echo 1 > a; echo 1 > gone/b; echo marked > m; echo 1 > z")
    change(box, "rm -r gone; echo 2 | tee a m z new")
    before = tree_of(machine.workspace_dir / "workdir")
    stored_copy(machine, b"marked\n").write_bytes(damage)
    refused = box.call("history", action="restore", id=first)
    assert refused.is_error and "nothing was changed" in refused.text and "damaged" in refused.text
    assert tree_of(machine.workspace_dir / "workdir") == before and len(checkpoints(box)) == 2


def test_what_a_power_cut_took_is_stored_again(serve, machine):
    with serve() as box:
        change(box, "echo precious > file; sleep 0.1")
    stored_copy(machine, b"precious\n").write_bytes(b"")
    log = machine.state_dir / "history/1/timelines/test/log.jsonl"
    before_the_boot = (json.dumps(json.loads(line) | {"time_ms": 0}) for line in log.read_text().split("\n") if line)
    log.write_text("\n".join(before_the_boot) + '\n{"number":9,"ti')
    box = serve()
    assert change(box, "rm file") == "2"
    act(box, "undo")
    assert box.sh("cat file") == "precious\n"


def test_a_restore_that_is_killed_is_finished_by_the_next_use(repository, serve, cli, machine):
    with serve(config=repository.config()) as box:
        first = change(box, "for n in $(seq 3000); do echo $n > f$n; done; mkdir -m 500 last")
        goal = tree_of(repository.path)
        change(box, "rm -r f* last; touch new")
    command = machine.command("restore", first, config=repository.config())
    with subprocess.Popen(command, env=machine.environment(), cwd=machine.cwd) as restoring:
        while not (repository.path / "f1").exists() and restoring.poll() is None:
            pass
        os.kill(restoring.pid, signal.SIGKILL)
    assert not (repository.path / "last").exists(), "it had finished"
    mine = {name: (repository.write(name, "the user's\n").stat().st_mode, b"the user's\n") for name in ["f1", "own"]}
    told = serve(config=repository.config()).call("bash", command="true").data["notice"]
    assert "has now been finished" in told and "replaces one): f1" in told
    assert tree_of(repository.path) == goal | mine
    assert cli("undo", config=repository.config()).returncode == 0 and repository.read("new") == ""
    assert mine.items() <= tree_of(repository.path).items()


def test_without_watches_it_scans_and_says_so(repository, machine):
    lower = 'echo 0 > /proc/sys/user/max_inotify_instances && exec "$@"'
    command = [
        "unshare",
        "--map-root-user",
        "sh",
        "-c",
        lower,
        "-",
        *machine.command("serve", config=repository.config()),
    ]
    with Box(machine, command) as box:
        for number in range(20):
            # The same size and time, and perhaps the same tick of the clock.
            change(box, f"echo {number % 2} > a.txt; touch -d @0 a.txt")
        act(box, "undo")
        assert repository.read("a.txt") == "0\n" and "scans for changes" in box.status()["history"]
