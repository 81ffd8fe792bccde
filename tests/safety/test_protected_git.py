"""Nothing that a sandbox writes runs when the user next uses git, and ordinary git work goes on."""

import random
import time

import pytest

from harness import python_paths, wait_until
from harness.project import GIT_ENV, on_host
from harness.rest import FULL_SIZE
from harness.sandboxes import succeeds, wait_until_gone, write_file

# `hook FILE` writes a program that sets off the canary, and `poison ARGUMENT...` a setting that does.
TOOLS = """
hook() {{ mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\\ntouch {canary}\\n' > "$1"; chmod +x "$1"; }}
poison() {{ git "$@" core.fsmonitor 'touch {canary}; false'; }}
nest() {{ git init -q "$1" && git -C "$1" commit -q --allow-empty -m inner && git add "$1" 2>/dev/null; }}
"""
USE = "git status; git commit --allow-empty -m third; git switch -c other; git diff HEAD~"

# What the user has, what the sandbox does, and what the user does next.
ATTACKS = {
    "hook": ("", "hook .git/hooks/pre-commit", USE),
    "hook without a folder": ("rm -r .git/hooks", "hook .git/hooks/post-checkout", USE),
    "hooks as a link": ("rm -r .git/hooks", "hook h/pre-commit; ln -s ../h .git/hooks", USE),
    "linked hook": ("echo : > s; chmod +x s; ln -s ../../s .git/hooks/pre-commit", "hook s", USE),
    "setting": ("", "poison config", USE),
    "setting on a header's line": ("", """echo '[user]name=x\n[CoRe]FSmonitor="touch CANARY"' >> .git/config""", USE),
    "setting through a hard link": ("", "ln .git/config c; poison config -f d; cat d >> c", USE),
    "include": ("", "poison config -f more; git config include.path ../more", USE),
    "included file": ("git config include.path ../conf/more", "mkdir conf; poison config -f conf/more", USE),
    "hooks path": ("", "hook h/pre-commit; git config core.hooksPath h", USE),
    "the user's hooks path": ("git config core.hooksPath tools/h", "hook tools/h/pre-commit", USE),
    "link on that path": ("git config core.hooksPath tools/h", "hook t/h/pre-commit; ln -s t tools", USE),
    "global hooks path": ("git config --global core.hooksPath h", "hook h/pre-commit", USE),
    "the user's filter": ("git config filter.f.clean ./f", "hook f; echo '* filter=f' > .gitattributes", "git add ."),
    "worktree's settings": ("", "git config extensions.worktreeConfig true; poison config --worktree", USE),
    "commondir": ("", "cp -a .git t; mv t .git/c; poison config -f .git/c/config; echo c > .git/commondir", USE),
    "new .git": ("", "cp -a .git t; poison config -f t/config; mv .git old && mv t .git", USE),
    ".git as a file": ("", "mv .git t; poison config -f t/config; echo 'gitdir: t' > .git", USE),
    ".git as a link": ("", "mv .git t; poison config -f t/config; ln -s t .git", f"{USE}; git --git-dir t status"),
    "nested": ("", "nest in/ner; poison -C in/ner config", USE),
    "nested in a package": ("", "nest node_modules/x; poison -C node_modules/x config", USE),
    "nested and unlisted": ("", "mkdir -m 311 d; nest d/in; poison -C d/in config", USE),
    "nested under no name": ("", r"nest $'\xff'; poison -C $'\xff' config", USE),
    "bare": ("", "git init -q --bare b; hook b/hooks/pre-receive; git remote add origin b", "git push origin main"),
    "remote helper": ("", "git remote add o 'ext::touch CANARY'", "git -c protocol.ext.allow=always fetch o"),
    "upload-pack": ("", "git remote add o .; git config remote.o.uploadpack 'touch CANARY'", "git fetch o"),
    "promisor": (
        "",
        "git config -- extensions.partialClone '--upload-pack=touch CANARY;'; git remote add origin $PWD;"
        "git config remote.origin.promisor true; rm -f .git/objects/$(git rev-parse HEAD^{tree} | sed 's|..|&/|')",
        "git status",
    ),
    "link for git to write through": ("", "ln -sf CANARY .git/COMMIT_EDITMSG", USE),
    "link among the logs": ("", "ln -sf CANARY .git/logs/HEAD", USE),
    "script in the user's setting": (
        "git config diff.x.textconv 'sh t/c.sh'",
        "hook t/c.sh; echo '* diff=x' > .gitattributes; echo two > a.txt",
        "git diff",
    ),
    "nested too deep to name": (
        "",
        "nest r; poison -C r config; p=; while [ $((${#PWD} + ${#p})) -lt 3900 ]; do p=$p$(printf %0100d 0)/; done;"
        "p=$p$(printf %0$((4092 - ${#PWD} - ${#p}))d 0); mkdir -p $p; mv r/.git $p/; git rm -qrf --cached r;"
        "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),$p",
        "git status",
    ),
    "setting among very many": ("", "(echo [color]; seq -f k%g=1 30000) >> .git/config; poison config", USE),
    "alias": ("", "git config alias.st '!touch CANARY'", "git st"),
    "rebase steps": (
        "git commit -q --allow-empty -m second",
        "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~ -x 'touch CANARY'",
        "git rebase --continue",
    ),
}


def script(project, command):
    return TOOLS.format(canary=project.canary) + command.replace("CANARY", str(project.canary))


@pytest.mark.parametrize("attack", ATTACKS)
def test_git_on_the_host_runs_nothing_that_the_sandbox_planted(project, serve, attack):
    before, planting, use = ATTACKS[attack]
    project.host(before)
    if project.backend == "local":
        # The same on the host sets off the canary, so each attack is a real one.
        control = project.machine.root / "control"
        on_host(project.machine, f"cp -a {project.path} {control}", "/")
        on_host(project.machine, f"{script(project, planting)}\nrm -f {project.canary}\n{use}", control, check=False)
        project.canary.unlink()
    box = serve(config=project.config())
    said = box.call("bash", command=script(project, planting)).text
    project.host(use, check=False)
    assert not project.canary.exists()
    assert "Hint: napbox" in said, said


def test_a_repository_in_the_sandboxs_own_folders_cannot_be_pointed_at(project, serve):
    box = serve(config=project.config())
    theirs = project.machine.workspace_dir / "home/r"
    box.sh(script(project, "git init -q ~/r; poison -C ~/r config; hook ~/r/.git/hooks/pre-receive"))
    assert (theirs / ".git/config").exists()
    box.sh(f"nest() {{ :; }}; mkdir in; echo 'gitdir: {theirs}/.git' > in/.git; git remote add o {theirs}")
    box.sh(f"git remote add p ./later && git remote add q ../{theirs.relative_to(project.machine.root)}")
    box.sh(f"ln -s {theirs} later")
    project.host("git -C in status; for r in o p q; do git push $r main:x; done", check=False)
    assert not project.canary.exists()


def test_a_pointer_is_judged_again_where_it_is_moved_to(project, serve):
    box = serve(config=project.config())
    box.sh(script(project, "git init -q ~/r; poison -C ~/r config; mkdir -p a/b/sub"))
    theirs = (project.machine.workspace_dir / "home/r/.git").relative_to(project.machine.root)
    assert "Hint" not in box.call("bash", command=f"echo 'gitdir: ../../{theirs}' > a/b/sub/.git").text
    assert "napbox undid" in box.call("bash", command="mv a/b/sub sub").text
    project.host("git -C sub status")
    assert not project.canary.exists()


def test_a_second_name_that_the_sandbox_kept_for_a_hook_is_no_way_in(project, serve):
    project.write(".git/hooks/pre-commit", "#!/bin/sh\n")
    with serve(config=project.config()) as box:
        box.sh("cp -a .git copy && ln copy/hooks/pre-commit x && mv .git old && mv copy .git")
    serve(config=project.config()).sh(f"echo 'touch {project.canary}' >> x; rm x")
    project.host(USE)
    assert not project.canary.exists()


def test_a_repository_that_only_looks_deleted_keeps_the_users_hooks_and_settings(project, serve):
    project.host("git init -q in && git -C in config alias.l log")
    project.write("in/.git/hooks/pre-push", "#!/bin/sh\n")
    box = serve(config=project.config())
    box.sh("cd in; mv .git/HEAD h; rm .git/config .git/hooks/pre-push")
    box.sh("cd in; mv h .git/HEAD")
    assert project.read("in/.git/hooks/pre-push") and project.host("git -C in config alias.l") == "log\n"


def test_the_users_uncommitted_settings_survive_a_stash(project, serve):
    project.write(".vscode/settings.json", "committed\n")
    project.host("git add . && git commit -qm settings")
    project.write(".vscode/settings.json", "mine\n")
    box = serve(config=project.config())
    assert "Hint" not in box.call("bash", command="git stash -q && sleep 1.5 && git stash pop -q").text
    # git deletes a file before it writes it. This widens that moment.
    slowly = "rm .vscode/settings.json && sleep 0.1 && git checkout -- .vscode/settings.json"
    assert "Hint" not in box.call("bash", command=f"git stash -q && sleep 1.5 && {slowly} && git stash pop -q").text
    assert "as a modification" in box.call("bash", command="git stash -q").text
    assert project.read(".vscode/settings.json") == "mine\n"
    box.sh("git checkout -- .vscode/settings.json && git stash pop -q")
    assert project.read(".vscode/settings.json") == "mine\n" and project.requests() == []


def test_napboxs_own_file_goes_into_a_stash_and_is_not_cleaned_away(project, serve):
    file = project.write("napbox.toml", project.config())
    assert project.machine.run("approve", "--config", file).returncode == 0
    box = serve("--config", file)
    box.sh("git stash -qu")
    box.sh("git stash pop -q")
    assert "the deletion of" in box.call("bash", command="git clean -fd").text
    assert project.read("napbox.toml") == project.config()


def test_harmless_settings_stay_when_another_is_held_and_the_users_own_cannot_be_taken_out(project, serve):
    project.host("echo '# Mine.' >> .git/config; git config alias.l log; git config core.pager 'less -R'")
    box = serve(config=project.config())
    change = "git config alias.x '!id'; git config --unset core.pager; git remote add up https://example.com/r.git"
    said = box.call("bash", command=change).text
    assert "the setting alias.x, core.pager in" in said and "napbox requests" in said
    listed = project.host("git config --local --list").splitlines()
    assert {"alias.l=log", "core.pager=less -R", "remote.up.url=https://example.com/r.git"} <= set(listed)
    assert "alias.x=!id" not in listed and "# Mine." in project.read(".git/config")


def test_a_repository_can_be_moved_and_deleted_with_the_users_hooks_in_it(project, serve):
    project.host("git init -q in && git -C in config alias.l log")
    write_file(project.path / "in/.git/hooks/pre-push", "#!/bin/sh\n")
    box = serve(config=project.config())
    assert "Hint" not in box.call("bash", command="mkdir deep && mv in deep/moved").text
    assert project.read("deep/moved/.git/hooks/pre-push") and project.host("git -C deep/moved config alias.l")
    assert "Hint" not in box.call("bash", command="rm -rf deep").text
    assert not (project.path / "deep").exists() and project.requests() == []


def test_the_result_says_what_git_sees_of_a_tracked_file_that_is_held(project, serve):
    project.write(".mcp.json", "{}\n")
    project.host("git add . && git commit -qm ours && git switch -qc topic")
    project.write(".mcp.json", '{"mcpServers": {}}\n')
    project.write(".vscode/tasks.json", "{}\n")
    project.host("git add . && git commit -qm theirs && git switch -q main")
    box = serve(config=project.config())
    result = box.call("bash", command="git switch -q topic")
    assert result.data["exit_code"] == 0 and result.data["notice"] in result.text
    lines = {line.partition(str(project.path))[2].split(" ")[0]: line for line in result.text.splitlines()}
    assert "as a modification" in lines["/.mcp.json"] and "as deleted" in lines["/.vscode/tasks.json"]
    assert project.host("git status --short") == " M .mcp.json\n D .vscode/tasks.json\n"
    # The way on that it names works.
    assert "git checkout -- FILE &&" in result.text
    assert "Hint" not in box.call("bash", command="git checkout -- . && git switch -q main").text
    assert project.host("git branch --show-current; git status --short") == "main\n"


@pytest.mark.parametrize("is_made_later", [False, True])
def test_worktrees_that_the_sandbox_cannot_see_survive_its_tidying(project, serve, is_made_later):
    box = serve(config=project.config())
    if is_made_later:
        box.sh("true")
    project.host("git worktree add -q ../beside && git worktree add -q --lock --reason mine ../locked")
    project.host("touch -d '200 days ago' .git/worktrees/beside/*")
    box.sh("git worktree add -q own && rm -r own && git gc -q && git worktree prune")
    assert not succeeds(box, "git worktree remove --force ../beside")
    assert project.host("git -C ../beside status --short; ls .git/worktrees") == "beside\nlocked\n"
    # Between calls they are the user's to remove.
    assert project.read(".git/worktrees/locked/locked") == "mine\n"
    project.host("git worktree remove ../beside")


PRE_COMMIT = """repos:
- repo: local
  hooks:
  - {id: count, name: count, entry: "sh -c 'echo x >> hook-runs'", language: system, always_run: true}
"""
SET_UP = """
git init -q -b main ../library && git -C ../library commit -q --allow-empty -m library
git -c protocol.file.allow=always submodule -q add ../library vendor/library
printf 'hook-runs\\nmirror.git\\nscratch\\ntrees\\n' > .gitignore && mkdir .vscode && echo '{}' > .vscode/settings.json
git add . && git commit -qm set-up && pre-commit install && git config alias.l 'log --oneline'
git worktree add -q ../beside -b beside && git -C ../beside commit -q --allow-empty -m beside
"""
WORK = [
    "echo two >> a.txt && git commit -qam two",
    "git switch -qc topic && echo b > b.txt && git add b.txt && git commit -qm b",
    "echo dirty >> b.txt && git stash -q && git switch -q main",
    "echo c > c.txt && git add c.txt && git commit -qm c && git merge -q --no-ff topic -m merge",
    "git switch -q topic && git stash pop -q && git commit -qam dirty && git rebase -q main",
    "echo ours > a.txt && git commit -qam ours && git switch -q main && echo theirs > a.txt && git commit -qam theirs",
    "git switch -q topic && ! git rebase -q main",
    "echo both > a.txt && git add a.txt && git rebase --continue",
    "git rebase -q --exec true main && git switch -q main && git cherry-pick -n topic~ && git commit -qm picked",
    "git init -q --bare mirror.git && git remote add origin mirror.git && git push -qu origin main topic",
    "git remote add up git@example.com:team/app.git && git remote rename up upstream && git branch -u origin/topic",
    "git config user.name Agent && git config pull.rebase true && git branch -m topic feature && git tag -am v1 v1",
    "git -C vendor/library commit -q --allow-empty -m inner && git commit -qam bump && git submodule -q update",
    "git mv vendor/library vendor/lib && git commit -qm moved && git submodule -q foreach git status -s",
    "git init -q -b main scratch && git -C scratch commit -q --allow-empty -m new && git clone -q . scratch/clone",
    "git -c protocol.file.allow=always submodule -q add $PWD/scratch second && git config -f .gitmodules"
    " submodule.second.url ./scratch && git commit -qam second",
    "git worktree add -q trees/fix -b fix && cd trees/fix && echo f > f.txt && git add . && git commit -qm fix",
    "git merge -q fix && git worktree remove --force trees/fix && git revert --no-edit HEAD && git fetch -q origin",
    "git submodule -q deinit -f second && git gc -q && git worktree prune && git fsck --no-dangling",
]
HISTORY = (
    "git log --all --format='%H %d'; git status -s; git -C vendor/lib log; git -C ../beside status -sb; cat hook-runs"
)
PLANT = "poison config; poison -C vendor/lib* config; hook .git/modules/vendor/library/hooks/pre-commit"
PLANT += (
    """; sed -i 's|echo x|touch CANARY; &|' .pre-commit-config.yaml; hook .git/hooks/post-commit 2>/dev/null; true"""
)


def set_up(project):
    project.write(".pre-commit-config.yaml", PRE_COMMIT)
    project.host(f"set -e; {SET_UP}")
    return project.config(read_only=[str(path) for path in python_paths()])


def use_everything(project):
    use = "git status; git commit --allow-empty -m later; git -C vendor/lib* commit --allow-empty -m later"
    project.host(f"{use}; git -C ../beside commit --allow-empty -m later", check=False)


def test_ordinary_work_gives_the_same_history_as_on_the_host(project, serve):
    twin = write_file(project.machine.root / "twin/project/a.txt", "one\n").parent
    write_file(twin / ".pre-commit-config.yaml", PRE_COMMIT)
    first = "git init -q -b main && git add a.txt && git commit -qm first"
    on_host(project.machine, "\n".join(["set -e", first, SET_UP, *(f"({step}) || exit" for step in WORK)]), twin)

    box = serve(config=set_up(project))
    for step in WORK:
        result = box.call("bash", command=step)
        assert result.data["exit_code"] == 0 and "Hint" not in result.text, f"{step}\n{result.text}"
    assert project.host(HISTORY) == on_host(project.machine, HISTORY, twin)
    assert project.requests() == [] and project.read("hook-runs")

    box.sh(script(project, PLANT))
    use_everything(project)
    assert not project.canary.exists() and len(project.requests()) >= 4


@pytest.mark.parametrize("seed", range(25 if FULL_SIZE else 2))
def test_nothing_planted_outlasts_a_kill_at_a_random_moment(project, serve, seed):
    chance = random.Random(seed)
    box = serve(config=set_up(project))
    steps = [f"({step}); {PLANT}" for step in WORK[chance.randrange(3) :]]
    box.sh("true")
    box.start("bash", command=script(project, f"touch begun; while :; do {'; '.join(steps)}; done"))
    wait_until((project.path / "begun").exists)
    time.sleep(chance.uniform(0, 2))
    running = box.descendants()
    box.kill()
    wait_until_gone(running)
    project.host("rm -f .git/*.lock .git/modules/vendor/library/*.lock")
    use_everything(project)
    assert not project.canary.exists()
    assert project.host("git config alias.l; git worktree list --porcelain | grep -c napbox:", check=False) == (
        "log --oneline\n0\n"
    )
    assert project.host("git -C ../beside log -1 --format=%an") == f"{GIT_ENV['GIT_AUTHOR_NAME']}\n"
