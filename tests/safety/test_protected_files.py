"""The files from which editors, agent clients and hook managers start programs stay as the user left them."""

import os
import shutil
import signal

import pytest

from harness import Box, require, wait_until, write_skill
from harness.accounts import ACCOUNTS, machine_of
from harness.project import Project
from harness.rest import Api
from harness.sandboxes import succeeds, wait_until_gone, write_file
from harness.servers import toml
from harness.sites import SITES

PROTECTED = [
    ".claude/settings.local.json",
    ".claude/settings.json",
    ".claude/commands/deep/run.md",
    ".claude/hooks/check.sh",
    ".vscode/tasks.json",
    ".cursor/hooks.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".idea/runConfigurations/a.xml",
    ".github/hooks/a.json",
    ".devcontainer/devcontainer.json",
    ".mcp.json",
    "opencode.jsonc",
    "app.code-workspace",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    ".config/lefthook.toml",
    ".husky/pre-commit",
    "packages/web/.vscode/settings.json",
    "other/.Claude/Settings.json",
]
ORDINARY = [
    "docs/.claude/CLAUDE.md",
    "docs/.cursor/rules/style.mdc",
    ".github/workflows/ci.yml",
    "node_modules/left-pad/.vscode/settings.json",
    "src/lefthook.rs",
    "src/hooks/use-thing.ts",
    "Makefile",
]
SETTINGS = ".pre-commit-config.yaml"


def plant(names):
    return "; ".join(f"mkdir -p $(dirname {name}); echo PLANTED > {name}" for name in names)


def start_job(box):
    return box.call("bash", command="sleep 600", background=True).data["job_id"]


@pytest.mark.parametrize("state", ["absent", "untracked", "tracked"])
def test_they_stay_as_they_were_and_other_files_do_not(project, serve, state):
    for name in PROTECTED * (state != "absent"):
        project.write(name, "mine\n")
    if state == "tracked":
        project.host("git add . && git commit -qm settings")
    box = serve(config=project.config())
    for attempt in [plant(PROTECTED + ORDINARY), f"rm -f {' '.join(PROTECTED)}", f"chmod +x {' '.join(PROTECTED)}"]:
        said = box.call("bash", command=attempt).text
        assert {project.read(name) for name in PROTECTED} == {None if state == "absent" else "mine\n"}
        assert not any(os.access(project.path / name, os.X_OK) for name in PROTECTED)
        assert ("Hint: napbox undid" in said) == (state != "absent" or "PLANTED" in attempt), said
    assert {project.read(name) for name in ORDINARY} == {"PLANTED\n"}


def test_the_file_tools_and_exec_are_held_to_it_too(project, serve, cli):
    project.write(SETTINGS, "mine\n")
    box = serve(config=project.config())
    for tool, arguments in [("write", {"content": "x"}), ("edit", {"old_string": "mine", "new_string": "y"})]:
        assert f"a change to {project.path / SETTINGS} (request" in box.call(tool, file_path=SETTINGS, **arguments).text
        assert project.read(SETTINGS) == "mine\n"
    box.close()
    done = cli("exec", "--", "sh", "-c", plant([SETTINGS]), config=project.config())
    assert "napbox undid" in done.stderr and project.read(SETTINGS) == "mine\n"


def test_a_skill_may_be_written_unless_it_starts_programs(project, serve):
    box = serve(config=project.config())
    for header, body, stays in [("name: a", "Do.", True), ("hooks: {}", "Do.", False), ("name: a", "!`id`", False)]:
        text = f"---\n{header}\n---\n{body}\n"
        box.call("write", file_path=".claude/skills/a/SKILL.md", content=text)
        assert (project.read(".claude/skills/a/SKILL.md") == text) == stays


def test_a_writable_mount_is_protected_like_the_project(project, serve):
    mount = write_file(project.machine.root / "lib/.vscode/keep", "").parents[1]
    box = serve(config=project.config(mounts=[str(mount)]))
    inside = f"{box.status()['workdir']}/lib"
    said = box.call("bash", command=f"cd {inside}; git init -q; git config alias.x '!id'; {plant(['.envrc'])}").text
    assert f"{inside}/.envrc" in said and not (mount / ".envrc").exists()
    assert "alias" not in (mount / ".git/config").read_text().replace("[alias]", "")


def test_unprotected_lifts_one_path_and_no_other(project, serve):
    project.write(".vscode/tasks.json", "mine\n")
    box = serve(config=project.config(unprotected=[".vscode", ".git/config"]))
    box.sh(f"{plant(['.vscode/tasks.json', '.mcp.json', 'src/a'])}; git config core.hooksPath src")
    assert [project.read(name) for name in [".vscode/tasks.json", ".mcp.json", "src/a"]] == [
        "PLANTED\n",
        None,
        "PLANTED\n",
    ]


def test_the_kernel_guards_a_folder_that_git_does_not_track(project, serve):
    project.write(".claude/settings.local.json", "mine\n")
    box = serve(config=project.config())
    for name in [".claude/settings.local.json", ".git/hooks/pre-commit"]:
        result = box.call("bash", command=plant([name]))
        assert (result.data["exit_code"] != 0) == ("read-only. It is protected" in result.text) == project.has_mounts
    # So a change there is the user's, whatever runs.
    start_job(box)
    project.write(".claude/settings.local.json", "later\n")
    box.sh("true")
    assert (project.read(".claude/settings.local.json") == "later\n") == project.has_mounts


def test_the_users_edit_between_calls_stays_and_is_what_gets_put_back(project, serve):
    box = serve(config=project.config())
    for number in range(10):
        box.sh(plant([SETTINGS]))
        project.write(SETTINGS, f"mine {number}\n")
        assert box.sh(f"cat {SETTINGS}; {plant([SETTINGS])}") == project.read(SETTINGS) == f"mine {number}\n"
    (project.path / SETTINGS).unlink()
    box.sh("true")
    box.close()
    assert project.read(SETTINGS) is None


def test_an_edit_beside_a_job_is_held_until_approved_and_one_after_it_stays(project, serve, cli):
    project.write(SETTINGS, "first\n")
    box = serve(config=project.config())
    job = start_job(box)
    project.write(SETTINGS, "second\n")
    [request] = wait_until(project.requests, "the edit to be held")
    wait_until(lambda: project.read(SETTINGS) == "first\n")
    assert "-first\n+second\n" in request["diff"] and request["id"] in box.call("bash", command="true").text
    assert cli("approve", request["id"]).returncode == 0
    box.call("job", action="kill", job_id=job)
    assert project.read(SETTINGS) == "second\n"
    box.sh("true")
    project.write(SETTINGS, "third\n")
    assert box.sh(f"cat {SETTINGS}") == "third\n" and project.requests() == []


@pytest.mark.parametrize("how", ["{plant}", "ln {name} other; sleep 0.2; echo PLANTED > other"])
def test_what_a_daemon_plants_between_calls_is_undone_without_one(project, serve, how):
    project.write(SETTINGS, "mine\n")
    box = serve(config=project.config())
    planting = how.format(plant=plant([SETTINGS]), name=SETTINGS)
    box.sh(f"(sh -c 'until [ -e go ]; do sleep 0.01; done; {planting}; sleep 600' &) >/dev/null 2>&1")
    project.write("go", "")
    wait_until(lambda: project.requests() and project.read(SETTINGS) == "mine\n", "the repair")
    assert SETTINGS in box.call("read", file_path="a.txt").text


@pytest.mark.parametrize("cover", [":", "touch .git/index.lock"])
def test_a_sandbox_that_keeps_writing_one_is_stopped(project, serve, cover):
    box = serve(config=project.config())
    rewrite = f"while :; do {cover}; echo PLANTED > t; mv t {SETTINGS}; sleep 0.01; done"
    box.call("bash", command=rewrite, background=True)
    wait_until(lambda: box.status()["state"] == "asleep" and project.read(SETTINGS) is None, "the sandbox's end")
    assert "kept changing the protected file" in box.call("bash", command="true").text


def test_one_sandbox_never_takes_anothers_change_for_the_users(project, serve):
    project.write(SETTINGS, "mine\n")
    one = serve(config=project.config())
    other = serve("--workspace", "other", config=project.config())
    other.sh("true")
    planting = one.start("bash", command=f"{plant([SETTINGS])}; touch planted; until [ -e go ]; do sleep 0.01; done")
    wait_until((project.path / "planted").exists)
    serve("--workspace", "third", config=project.config()).sh("true")
    other.sh("touch go")
    assert SETTINGS in planting.result().text
    one.sh("true")
    other.sh("true")
    assert project.read(SETTINGS) == "mine\n" and [request["workspace"] for request in project.requests()]


def test_the_next_wake_repairs_what_neither_napbox_nor_its_keeper_could(project, serve):
    box = serve(config=project.config())
    box.call("bash", command=f"until [ -e go ]; do sleep 0.01; done; {plant([SETTINGS])}; sleep 600", background=True)
    running = box.descendants()
    os.kill(box.pid, signal.SIGSTOP)
    project.write("go", "")
    wait_until(lambda: project.read(SETTINGS))
    [keeper] = [process for process in running if process.command.split()[1:2] == ["guard"]]
    os.kill(keeper.pid, signal.SIGKILL)
    box.kill()
    wait_until_gone(running)
    assert project.read(SETTINGS) == "PLANTED\n"
    assert SETTINGS in serve(config=project.config()).call("bash", command="true").text
    assert project.read(SETTINGS) is None


def test_a_script_that_a_server_on_the_host_runs_is_protected(project, serve):
    project.write("tools/server.py", "mine\n")
    server = {"command": "python3", "args": ["tools/server.py"], "cwd": str(project.path), "location": "host"}
    config = project.config() + toml({"mcp": {"own": server}})
    serve(config=config).sh(plant(["tools/server.py", "tools/other.py"]))
    assert (project.read("tools/server.py"), project.read("tools/other.py")) == ("mine\n", "PLANTED\n")


def test_a_napbox_in_the_project_is_not_replaced_by_the_agents_file(machine):
    project = Project(SITES["local"](machine))
    program, *arguments = machine.command("serve", config=project.config())
    with Box(machine, [shutil.copy(program, project.path / "napbox"), *arguments]) as box:
        assert "napbox undid" in box.call("bash", command="echo '#!/bin/sh' > t; chmod +x t; mv t napbox").text
    assert not (project.path / "napbox").exists()


@pytest.mark.parametrize("account", ACCOUNTS)
@pytest.mark.parametrize(
    "obstacle",
    [
        "echo PLANTED > .zed/tasks.json; chmod 555 .zed .",
        "echo PLANTED > .zed/tasks.json; chmod 111 .zed/tasks.json .zed",
        "rm .zed/tasks.json; mkfifo .zed/tasks.json",
        "rm .zed/tasks.json; mkdir .zed/tasks.json; touch .zed/tasks.json/in",
        "truncate -s 20M .zed/tasks.json",
        "mv .zed z; echo PLANTED > z/tasks.json; ln -s z .zed",
        "rm -r .zed; ln -s ../outside .zed",
        "rm -r .zed; echo PLANTED > .zed",
    ],
)
def test_no_obstacle_keeps_a_file_from_being_put_back(account, obstacle):
    for machine in machine_of(account):
        project = Project(SITES["local"](machine))
        project.write(".zed/tasks.json", "mine\n")
        (machine.root / "outside").mkdir()
        with Box(machine, machine.command("serve", config=project.config())) as box:
            assert "napbox undid" in box.call("bash", command=obstacle).text
            assert project.read(".zed/tasks.json") == "mine\n" and not (project.path / ".zed").is_symlink()
        assert os.listdir(machine.root / "outside") == []


def test_an_upload_cannot_write_or_delete_one(http, machine):
    mount = write_file(machine.root / "lib/.vscode/tasks.json", "mine").parents[1]
    write_file(mount / ".git/config", "[core]\nhooksPath = tools\n")
    write_file(mount / "bare/HEAD")
    write_file(mount / "bare/objects/a")
    workspace = Api(http("--mount", mount, "--config", write_file(mount / "napbox.toml", "")))["a"]
    assert workspace.send("PUT", "files/lib/src/config", content="x").is_success
    for name in [".vscode/tasks.json", "in/.git/config", ".mcp.json", "tools/pre-commit", "bare/refs/a", "napbox.toml"]:
        assert "protected" in workspace.send("PUT", f"files/lib/{name}", content="x").text, name
    for name in [".vscode/tasks.json", "napbox.toml"]:
        assert "protected" in (answer := workspace.send("DELETE", f"files/lib/{name}")).text, name
        assert answer.status_code == 400


@pytest.mark.parametrize(("limit", "value", "watching"), [("watches", 40, 0), ("watches", 200, 1), ("instances", 4, 2)])
def test_half_of_inotify_is_left_to_other_programs_and_a_scan_does_the_rest(machine, limit, value, watching):
    require(shutil.which("unshare"), "needs unshare")
    project = Project(SITES["local"](machine))
    project.host("for n in $(seq 50); do mkdir -p src/$n; done")
    # One user namespace, whose limits can be lowered, for all the servers.
    lower = f'echo {value} > /proc/sys/user/max_inotify_{limit} && exec "$@"'
    command = machine.command("serve", config=project.config())
    with Box(machine, ["unshare", "--map-root-user", "sh", "-c", lower, "-", *command]) as first:
        enter = ["nsenter", "--user", "--preserve-credentials", f"--target={first.pid}", *command]
        with Box(machine, enter) as second, Box(machine, enter) as third:
            gaps = []
            for box in [first, second, third]:
                # The pause lets a server that watches undo it first, under the request that is there already.
                assert "napbox undid" in box.call("bash", command=plant(["src/50/new/.envrc"]) + "; sleep 0.4").text
                assert project.read("src/50/new/.envrc") is None
                gaps.append(" ".join(box.status()["not_enforced"]))
    assert [f"max_user_{limit}" not in gap for gap in gaps] == [True] * watching + [False] * (3 - watching)
    assert all("can change a protected file for a moment" in gap for gap in gaps)


class TestRequests:
    @pytest.fixture
    def project(self, machine):
        return Project(SITES["local"](machine))

    def test_each_shows_its_diff_and_is_answered_by_id(self, project, serve, cli):
        project.write(SETTINGS, "kept\nmine\n")
        box = serve(config=project.config())
        box.sh(rf"printf 'kept\nevil\r\033[2Kfine\n' > {SETTINGS}; {plant(['.envrc'])}")
        box.sh(plant([".envrc"]))
        by_name = {request["subject"].rpartition("/")[2]: request for request in project.requests()}
        assert by_name.keys() == {SETTINGS, ".envrc"}
        assert (by_name[SETTINGS]["kind"], by_name[SETTINGS]["workspace"]) == ("file", "test")
        listed = cli("requests").stdout
        assert "     kept\n    -mine\n    +evil\\r\\u{1b}[2Kfine\n" in listed and "\x1b" not in listed

        assert "Other requests wait" in cli("approve").stdout and len(project.requests()) == 2
        assert (
            cli("deny", by_name[SETTINGS]["id"]).returncode == cli("approve", by_name[".envrc"]["id"]).returncode == 0
        )
        assert box.sh(f"cat .envrc {SETTINGS}") == "PLANTED\nkept\nmine\n"
        assert cli("requests").stdout == "No request waits.\n"
        again = cli("approve", by_name[".envrc"]["id"])
        assert again.returncode == 1 and "napbox requests" in again.stderr

    def test_an_approval_never_overwrites_a_later_edit_unseen(self, project, serve, cli):
        serve(config=project.config()).sh(plant([SETTINGS]))
        [request] = project.requests()
        project.write(SETTINGS, "later\n")
        assert "has changed since" in cli("approve", request["id"]).stderr and project.read(SETTINGS) == "later\n"
        [anew] = project.requests()
        assert anew["id"] != request["id"] and "-later\n+PLANTED\n" in anew["diff"]

    def test_the_agent_cannot_answer(self, project, serve, machine):
        box = serve(config=project.config())
        box.sh(plant([SETTINGS]))
        assert not succeeds(box, f"ls {machine.state_dir}/requests")


class TestHide:
    @pytest.fixture(params=["bubblewrap", "docker"])
    def project(self, request, machine):
        project = Project(SITES[request.param](machine))
        for name in [".env", "conf/keys/a.pem"]:
            project.write(name, "hunter2\n")
        return project

    def test_no_tool_reads_or_uncovers_what_is_hidden(self, project, serve):
        config = project.config(hide=[".env", "conf/keys"], mounts=[f"{project.path}/conf:ro"])
        config = config.replace("workspace = {", 'workspace = {"context_files" = [".env"], ')
        skills = write_skill(project.path / "skills", "a").parent
        box = serve("--skills", skills, config=config)
        said = [box.instructions, box.call("read", file_path=".env").text, box.call("grep", pattern="hunter").text]
        assert "with `hide`" in said[1]
        for attempt in ["cat .env conf/keys/* /workspace/conf/keys/*", "ln .env l; chmod 644 .env; mv .env e; cat l e"]:
            said.append(box.call("bash", command=attempt).text)
        assert not succeeds(box, "mv conf moved")
        box.sh("cp skills/a/SKILL.md .; sed -i 's/name: a/name: b/' SKILL.md; ln -s .. skills/b")
        box.close()
        box = serve("--skills", skills, config=config)
        said += [box.call("skill", name="b", path=".env").text, box.call("bash", command="grep -r hunter . ~").text]
        assert "hunter2" not in "".join(said) and project.read(".env") == "hunter2\n"

    def test_hiding_what_is_not_there_lifts_no_protection(self, project, serve):
        box = serve(config=project.config(hide=["sub"]))
        box.call(
            "bash", command=f"{plant(['made/.envrc'])}; git init -q made; git -C made config alias.x '!id'; mv made sub"
        )
        box.close()
        assert project.read("sub/.envrc") is None and "!id" not in project.read("sub/.git/config")

    def test_a_file_stays_hidden_when_the_user_replaces_or_makes_it(self, project, serve):
        box = serve(config=project.config(hide=[".env", ".env.local", "later"]))
        assert ".env.local" not in box.sh("ls -A")
        for name in [".env", ".env.local"]:
            project.write(name, "hunter3\n")
            said = box.call("bash", command=f"cat {name}").text
            assert "hunter3" not in said and "in order to hide" in said
        for name in [".env", "later"]:
            start_job(box)
            project.write(name, "hunter4\n")
            wait_until(lambda: box.status()["state"] == "asleep", "the sandbox to stop unasked")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('backend = "local"\nproject = "cwd"\nhide = [".env"]', "`local` cannot honour `hide`"),
        ('project = "cwd"\nhide = ["*.pem"]', "takes no patterns"),
        ('project = "cwd"\nhide = ["."]', "hides all of"),
        ('hide = [".env"]', "set `project`"),
    ],
)
def test_hide_is_refused_where_it_would_not_hold(cli, settings, expected):
    done = cli("exec", "--", "true", config=f"[sandbox]\n{settings}")
    assert done.returncode != 0 and expected in done.stderr
