"""Checkpoints, diff, undo and restore, for one workspace."""

import json

import pytest

from harness import SOURCE_FOLDERS, Box, wait_until, write_skill
from harness.accounts import ACCOUNTS, machine_of
from harness.history import act, change, checkpoints, is_stored, tree_of
from harness.project import Project
from harness.rest import Api
from harness.servers import FIXTURES, SYSTEM_PYTHON
from harness.sites import SITES

EVERY_KIND = """
    mkdir -p deep/er empty closed/in; echo text > deep/er/file; printf '\\0\\377' > binary; : > nothing
    printf '#!/bin/sh\\n' > run; chmod 751 run; ln -s deep/er/file link; ln -s /nowhere dangling; ln -s deep to-folder
    echo x > "$(printf 'not\\377utf8\\nname')"; echo y > closed/in/file; chmod 500 closed/in closed; chmod 1777 empty
"""


@pytest.fixture
def repository(machine):
    return Project(SITES["bubblewrap"](machine))


def test_each_call_that_changes_files_says_so_and_no_other_leaves_a_checkpoint(serve, backend, tmp_path):
    write_skill(tmp_path / "skills", "server", files={"main.py": (FIXTURES / "scripted_server.py").read_text()})
    config = f'[mcp.one]\ncommand = "{SYSTEM_PYTHON}"\nargs = ["-B", "skills/server/main.py"]\n'
    box = serve("--backend", backend, "--skills", tmp_path / "skills", config=config)
    assert box.call("one__run", code="say('no change')").text == "no change"
    for command in ["true", "touch $TMPDIR/scrap", "echo x > passing; rm passing"]:
        idle = box.call("bash", command=command)
        assert (idle.data["checkpoint"], idle.data["changed"], idle.text) == (None, [], "[exit code 0]")

    made = box.call("bash", command="echo a > a; mkdir out; echo b > out/b; echo c > ~/c; exit 3")
    assert made.text == "[exit code 3]\n[checkpoint 1: created ~/c, a, out/b]"
    assert made.data["changed"] == ["~/c", "a", "out/b"]
    assert box.call("write", file_path="a", content="new\n").data["changed"] == ["a"]
    edited = box.call("edit", file_path="a", old_string="new", new_string="newer")
    assert edited.text.endswith("[checkpoint 3: modified a]") and edited.data["checkpoint"] == "3"
    assert (
        box.call("one__run", code="open('served', 'w').close(); say('ok')").text == "ok\n[checkpoint 4: created served]"
    )
    assert box.call("bash", command="touch a; cp out/b b2; mv b2 out/b").data["checkpoint"] is None

    # One step, since a look between two would rightly give each its own checkpoint.
    job = box.call("bash", command="read line; rm out/b", background=True).data["job_id"]
    box.call("job", action="input", job_id=job, text="go\n")
    box.call("job", action="wait", job_id=job)
    listed = checkpoints(box)
    assert [entry["tool"] for entry in listed[1:]] == ["one__run", "edit", "write", "bash"]
    assert listed[0]["summary"] == "deleted out/b" and listed[-1]["subject"].startswith("echo a > a;")
    assert "-new\n+newer" in box.call("history", action="diff", id="3").text
    assert [entry["id"] for entry in act(box, "list", path="a")["checkpoints"]] == ["3", "2", "1"]
    many = box.call("bash", command="mkdir -p lots/in; cd lots; touch $(seq 60) in/x; rm ../a")
    assert many.text.endswith(": created lots/ (61 files); deleted a]") and len(many.data["changed"]) == 50


@pytest.mark.parametrize("account", ACCOUNTS)
def test_every_kind_of_file_comes_back_with_its_mode(account, backend):
    for machine in machine_of(account):
        with Box(machine, machine.command("serve", "--backend", backend)) as box:
            workdir = machine.workspace_dir / "workdir"
            first = change(box, EVERY_KIND)
            before = tree_of(workdir)
            for damage in [
                "chmod -R u+w .; rm -rf ./*",
                "rm link binary; rmdir empty; mkdir link binary; touch empty binary/in; rm -r deep; ln -s /etc deep",
                "chmod 700 closed/in; echo z >> closed/in/file; chmod 500 closed/in; chmod 0 run deep",
                "mv deep moved; ln run twin; echo more >> twin",
            ]:
                change(box, damage)
                assert act(box, "undo")["conflicts"] == [] and tree_of(workdir) == before, damage
            act(box, "restore", f"before-{first}")
            assert tree_of(workdir) == {}
            act(box, "undo")
            assert tree_of(workdir) == before


def test_a_deleted_repository_comes_back_as_it_was(project, serve):
    (project.path / "src").mkdir()
    project.host(f"cp -r {SOURCE_FOLDERS[0]}/. src; git add .; git commit -qm sources; git gc -q")
    project.host(
        "echo '*.log' > .gitignore; echo log > src/run.log; echo work >> a.txt; git stash -q; echo more >> a.txt"
    )
    project.host("echo staged > src/new.rs; git add src/new.rs; git remote add origin /nowhere; git branch topic")
    state = "git fsck --full 2>&1; git status --porcelain --ignored --branch; git log --all --oneline; git remote -v"
    said, before = project.host(state), tree_of(project.path)
    box = serve(config=project.config())
    deleted = box.call("bash", command="rm -rf .git src")
    assert "deleted" in deleted.data["changes"] and not (project.path / "src").exists()
    undone = act(box, "undo")
    assert (undone["conflicts"], undone["held"], undone["lacks"]) == ([], [], [])
    assert tree_of(project.path) == before and project.host(state) == said and project.requests() == []


@pytest.mark.parametrize(
    ("later", "conflicts", "log"),
    [
        ("true", [], "first"),
        ("git tag kept", [], "first"),
        ("touch b; git add b", [".git"], "agent first"),
        ("touch b; git add b; git commit -qm mine", [".git"], "mine agent first"),
    ],
)
def test_undoing_a_commit_leaves_a_whole_repository_whatever_git_did_since(repository, serve, later, conflicts, log):
    before = tree_of(repository.path)
    box = serve(config=repository.config())
    change(box, "echo two > a.txt; git commit -qam agent")
    repository.host(later)
    assert act(box, "undo")["conflicts"] == conflicts and repository.read("a.txt") == "one\n"
    assert (tree_of(repository.path) == before) == (later == "true")
    assert repository.host("git log --format=%s").split() == log.split()
    repository.host("git fsck --full && git commit -qm next --allow-empty")


def test_undo_reverses_one_call_and_keeps_what_changed_since(repository, serve):
    box = serve(config=repository.config())
    box.call("bash", command="sleep 900", background=True)
    repository.write("mine", "before\n")
    call = change(box, "echo agent > a.txt; echo b > b; mkdir new; echo c > new/c; echo d > new/d")
    repository.write("a.txt", "the user's\n")
    repository.write("new/e", "the user's\n")
    change(box, "echo later > later")
    repository.write("mine", "after\n")
    undone = act(box, "undo", call)
    assert (undone["conflicts"], undone["changed"]) == (["a.txt", "new"], ["b", "new/c", "new/d"])
    assert [repository.read(name) for name in ["a.txt", "new/e", "mine", "later", "b"]] == [
        "the user's\n",
        "the user's\n",
        "after\n",
        "later\n",
        None,
    ]
    again = box.call("history", action="undo", id=call)
    assert again.is_error and "a.txt" in again.text
    # The default is never a change between calls.
    repository.write("mine", "last\n")
    box.sh("true")
    assert checkpoints(box)[0]["kind"] == "background" and act(box, "undo")["changed"] == ["b", "new/c", "new/d"]
    assert repository.read("mine") == "last\n" and "[running]" in box.call("job", action="list").text


def test_the_users_own_edits_are_no_checkpoints_and_one_workspace_does_not_undo_anothers(repository, serve):
    one, other = (serve("--workspace", name, config=repository.config()) for name in ["one", "other"])
    change(one, "echo 1 > one")
    change(other, "echo 2 > other")
    repository.write("mine", "edit\n")
    assert one.call("bash", command="true").data["checkpoint"] is None and len(checkpoints(one)) == 1
    assert act(one, "undo")["changed"] == ["one"] and repository.read("other") == "2\n"


def test_calls_at_the_same_time_each_get_their_own_files(serve, backend, tmp_path):
    (signals := tmp_path / "signals").mkdir()
    box = serve("--backend", backend, "--mount", f"{signals}:ro")
    slow = box.start("bash", command="touch early; until test -e signals/go; do sleep 0.02; done; touch late")
    wait_until(lambda: "early" in box.call("glob", pattern="*").text, "the command to begin")
    writes = [box.start("write", file_path=f"f{number}", content="x") for number in range(8)]
    assert [write.result().data["changed"] for write in writes] == [[f"f{number}"] for number in range(8)]
    (signals / "go").touch()
    assert slow.result().data["changed"] == ["early", "late"] and "same time" in slow.result().text
    assert act(box, "undo", slow.result().data["checkpoint"])["changed"] == ["early", "late"]


def test_a_cancelled_call_and_a_job_between_calls_can_be_undone(repository, serve):
    box = serve(config=repository.config())
    call = box.start("bash", command="rm a.txt; sleep 900")
    wait_until(lambda: repository.read("a.txt") is None, "the command")
    call.cancel()
    wait_until(lambda: checkpoints(box), "the checkpoint")
    act(box, "undo")
    box.sh("(until test -e go; do sleep 0.02; done; rm a.txt go) > /dev/null 2>&1 &")
    repository.write("go", "")
    wait_until(lambda: repository.read("go") is None, "the job")
    newest = checkpoints(box)[0]
    assert (newest["kind"], newest["summary"]) == ("background", "deleted a.txt")
    act(box, "undo", newest["id"])
    assert repository.read("a.txt") == "one\n"


def test_what_a_killed_napbox_never_saw_can_be_undone(repository, serve, cli):
    box = serve(config=repository.config())
    box.start("bash", command="rm a.txt; sleep 900")
    wait_until(lambda: repository.read("a.txt") is None, "the command")
    box.kill()
    wait_until(lambda: not repository.site.running(), "the sandbox to end")
    (lost,) = json.loads(cli("history", "--json", config=repository.config()).stdout)
    assert cli("undo", lost["id"], config=repository.config()).returncode == 0 and repository.read("a.txt") == "one\n"


def test_a_restore_ends_the_processes_and_the_model_hears_of_the_operators(repository, http, cli):
    config = repository.config()
    server = http(config=config)
    box, chat = server.connect(), Api(server)["test"]
    first = change(box, "echo 1 > file")
    change(box, "echo 2 > file; echo new > new")
    box.call("bash", command="while :; do echo x >> log; sleep 0.01; done", background=True)
    wait_until(lambda: repository.read("log"), "the job")
    assert "were ended" in chat("POST", f"checkpoints/{first}/restore")["message"]
    told = box.call("bash", command="sleep 0.1; ls; cat file")
    assert told.data["stdout"] == "a.txt\nfile\n1\n" and "deleted log, new" in told.data["notice"]
    assert "notice" not in box.call("bash", command="true").data

    assert "Its jobs, if it has any, go on" in cli("restore", first, config=config).stdout
    assert cli("undo", config=config).returncode == 0
    assert "the user has changed files" in box.call("read", file_path="file").text
    chat("POST", "close")
    assert cli("restore", first, "--path", "file", config=config).stdout.endswith(": modified file.\n")
    told = box.call("bash", command="cat file new").data
    assert told["stdout"] == "1\nnew\n" and "modified file" in told["notice"] and "were kept" not in told["notice"]
    chat("POST", "import", content=chat.send("GET", "export").content)
    told = box.call("bash", command="true").data["notice"]
    assert "replaced by an import" in told and "were kept" not in told


def test_a_restore_brings_back_no_protected_file_and_shows_no_hidden_one(repository, serve, machine):
    hook = repository.write(".git/hooks/pre-commit", "#!/bin/sh\necho removed on purpose\n")
    repository.write(".envrc", "echo old\n")
    repository.write(".env", "KEY=never-stored\n")
    repository.write("later.env", "KEY=hidden-later\n")
    with serve(config=repository.config(hide=[".env"])) as box:
        first = change(box, "echo KEY=changed >> later.env; echo 1 > file")
    hook.unlink()
    repository.write(".envrc", "echo new\n")
    repository.write("later.env", "KEY=now\n")
    box = serve(config=repository.config(hide=[".env", "later.env"]))
    change(box, "echo 2 > file")
    assert "KEY" not in box.call("history", action="diff", id=first).text
    restored = act(box, "restore", first)
    assert restored["changed"] == ["file"] and sorted(restored["held"]) == [str(repository.path / ".envrc"), str(hook)]
    assert (hook.exists(), repository.read(".envrc"), len(repository.requests())) == (False, "echo new\n", 2)
    assert (repository.read(".env"), repository.read("later.env")) == ("KEY=never-stored\n", "KEY=now\n")
    assert not is_stored(machine.state_dir, b"never-stored")


def test_links_lead_neither_a_checkpoint_nor_a_restore_out(repository, serve, machine):
    (outside := machine.root / "outside").mkdir()
    (outside / "file").write_text("the host's own")
    box = serve(config=repository.config())
    first = change(box, "mkdir dir; echo inside > dir/file")
    second = change(box, "echo changed > dir/file")
    change(box, f"rm -r dir; ln -s {outside} dir")
    assert box.call("history", action="undo", id=second).is_error
    act(box, "restore", first)
    swap = f"mkdir s.dir; touch s.dir/file; while :; do mv -T s.dir s; mv -T s s.dir; ln -s {outside} s; rm s; done"
    box.call("bash", command=swap, background=True)
    for _ in range(100):
        box.sh("true")
    assert (outside / "file").read_text() == "the host's own" and repository.read("dir/file") == "inside\n"
    assert not is_stored(machine.state_dir, b"the host's own")


def test_skills_delivered_since_are_not_lost_by_a_restore(serve, tmp_path):
    write_skill(tmp_path / "skills", "greet", files={"run": "#!/bin/sh\necho hi\n"})
    box = serve("--skills", tmp_path / "skills")
    first = change(box, "touch file")
    assert box.call("bash", command="skills/greet/run").data["checkpoint"] is None
    change(box, "sed -i s/hi/ho/ skills/greet/run")
    edited = change(box, "touch other")
    act(box, "restore", first)
    assert box.sh("skills/greet/run") == "hi\n"
    act(box, "restore", edited)
    assert box.sh("skills/greet/run") == "ho\n"


def test_the_command_line_lists_shows_and_undoes(repository, cli, machine):
    def napbox(*arguments, **options):
        return cli(*arguments, config=repository.config(**options))

    assert "No call has changed" in napbox("history").stdout and not machine.state_dir.exists()
    assert "no call that changed files" in napbox("undo").stderr
    secret = {"env": {"API_TOKEN": "hush-hush"}}
    ran = napbox("exec", "--", "sh", "-c", r"printf 'two\033[2J\n' > a.txt # hush-hush", **secret)
    assert (ran.stdout, ran.stderr) == ("", "")
    assert "# ***" in (listed := napbox("history").stdout) and listed.endswith(": modified a.txt\n")
    assert "-one\n+two\\u{1b}[2J\n" in napbox("diff").stdout
    for arguments, said in [(["undo", "99"], "no checkpoint"), (["diff", "--path", "/etc"], "does not cover")]:
        assert (refused := napbox(*arguments)).returncode == 1 and said in refused.stderr
    assert "--config or --project" in cli("undo").stderr and "--config or --project" in cli("diff").stderr
    assert 'No call has changed "typo"' in napbox("history", "--path", "typo").stdout
    assert "for typo alone, changed no file" in napbox("undo", "--path", "typo").stdout
    repository.write("a.txt", "mine\n")
    assert (conflict := napbox("undo")).returncode == 1 and "a.txt" in conflict.stdout
    assert napbox("restore", "before-1").returncode == 0 and repository.read("a.txt") == "one\n"
    assert napbox("undo").returncode == 0 and repository.read("a.txt") == "mine\n"
    napbox("checkpoint", "base")
    assert "not copied" in napbox("workspace", "fork", "trial").stdout
    repository.write("a.txt", "later\n")
    assert (
        "not part of" in napbox("restore", "1", "--workspace", "trial").stdout and repository.read("a.txt") == "later\n"
    )
    assert napbox("restore", "base").returncode == 0 and repository.read("a.txt") == "mine\n"


def test_without_history_nothing_is_stored_or_offered(serve, cli, machine):
    box = serve(config=(config := "[history]\nenabled = false\n"))
    result = box.call("bash", command="touch file")
    assert (result.text, result.data["checkpoint"], result.data["changed"]) == ("[exit code 0]", None, None)
    assert "history" not in box.tools() and not (machine.state_dir / "history").exists()
    assert "history is off" in cli("undo", config=config).stderr
