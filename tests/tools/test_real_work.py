"""A developer's work with the host's own programs, after `napbox init` alone and as an ordinary user."""

import base64
import json
import shutil
import subprocess
import zipfile

import pytest

from harness import PATIENCE, require
from harness.accounts import ACCOUNTS, machine_of
from harness.documents import png_first_pixel, png_size
from harness.node import require_node
from harness.remote import free_port
from harness.sandboxes import python, succeeds, write_file
from harness.terminal_job import TerminalJob

USER = {"NAPBOX_STATE_DIR": None, "NAPBOX_WORKSPACE": None, "PATH": "/usr/bin:/bin"}
GIT_SETTINGS = """
[user]
name = Tester \\"T\\" Quote
email = tester@example.test
[core]
excludesFile = ~/ignored
editor = vim
[credential]
helper = !echo password=hunter2
[includeIf "gitdir:~/work/"]
path = ~/at-work
"""
PYTHON_PROJECT = {
    "calc.py": "def double(x):\n    return x + 2\n",
    "test_calc.py": "import calc, unittest\nclass T(unittest.TestCase):\n    def test(_): assert calc.double(5) == 10",
}
NODE_PROJECT = {
    "package.json": json.dumps({"name": "calc", "scripts": {"test": "node --test"}}),
    "calc.js": "exports.double = x => x + 2\n",
    "calc.test.js": "require('node:test')('double', t => t.assert.equal(require('./calc').double(5), 10))",
}


@pytest.fixture
def machine():
    yield from machine_of(ACCOUNTS[-1])


@pytest.fixture
def start(machine, serve, backend):
    write_file(machine.home / ".gitconfig", GIT_SETTINGS)
    write_file(machine.home / "ignored", "napbox.toml\n*.local\n__pycache__\n")
    write_file(machine.home / "at-work", "[user]\nemail = tester@work.example.test\n")

    def start(*flags, folder=machine.cwd, env=USER):
        done = machine.run("init", "--backend", backend, *flags, cwd=folder, env=env)
        assert done.returncode == 0, done.stderr
        return serve("--config", folder / "napbox.toml", cwd=folder, env=env)

    return start


def git(machine, folder, script):
    trusting = {"GIT_CONFIG_PARAMETERS": "'safe.directory=*'"}
    options = {"cwd": folder, "env": machine.environment(trusting), "check": True, "capture_output": True, "text": True}
    return subprocess.run(["bash", "-ec", script], **options).stdout


def repository(machine, name, files):
    for path, text in files.items():
        write_file(machine.home / name / path, text)
    git(machine, machine.home / name, "git init -q -b main; git add .; git commit -qm first")
    return machine.home / name


def need(*programs):
    for program in programs:
        require(shutil.which(program, path="/usr/bin"), f"needs {program}")


def test_a_python_worktree_is_tested_changed_and_committed_and_no_other_tree_shows(machine, start):
    main, tree, other = repository(machine, "work/calc", PYTHON_PROJECT), machine.home / "fix", machine.home / "other"
    git(machine, main, f"git worktree add -q {tree}; git worktree add -q {other}")
    box = start(folder=tree)
    assert not succeeds(box, "python3 -B -m unittest")
    assert not box.call("edit", file_path="calc.py", old_string="x + 2", new_string="x * 2").is_error
    box.sh("python3 -m unittest && touch env.local && git add -A && git commit -m Double && git gc -q --prune=now")
    log = git(machine, main, "git log -1 --format='%an <%ae> %s' --name-only fix")
    assert log == 'Tester "T" Quote <tester@work.example.test> Double\n\ncalc.py\n'
    assert not any(succeeds(box, f"cat {folder}/calc.py") for folder in (main, other))
    assert "hunter2" not in box.sh("git config --list; env")

    box.call("bash", command=f"echo 'touch ran' > {main}/.git/hooks/pre-commit; git config core.fsmonitor 'touch ran'")
    assert not (main / ".git/hooks/pre-commit").exists() and "fsmonitor" not in (main / ".git/config").read_text()
    assert git(machine, other, "git status --short --branch") == "## other\n"


def test_a_node_repository_is_tested_changed_and_rebased_without_an_editor(machine, start):
    # An ordinary user cannot reach the checkout's copy.
    node = shutil.copytree(require_node().program.parents[1], machine.home / "node", symlinks=True, ignore=headers)
    folder = repository(machine, "calc", NODE_PROJECT)
    git(machine, folder, "git branch fix; sed -i 's/x + 2/x + 3/' calc.js; git commit -qam three; git switch -q fix")
    box = start(folder=folder, env=USER | {"PATH": f"{node}/bin:/usr/bin:/bin"})
    # The copy would look for that file in the original.
    test = "OPENSSL_CONF=/dev/null npm test"
    assert "7 == 10" in box.call("bash", command=test).text
    assert not box.call("edit", file_path="calc.js", old_string="x + 2", new_string="x * 2").is_error
    box.sh(f"{test} && git commit -am Double && ! git rebase main")
    box.sh(f"git checkout --theirs calc.js && git add -u && git rebase --continue && {test}")
    assert git(machine, folder, "git log --format='%s %ae'").splitlines()[0] == "Double tester@example.test"


def headers(_, names):
    return {"include", "share"} & set(names)


def test_a_folder_that_only_points_at_a_repository_is_not_given_it(machine, start):
    main, tree = repository(machine, "private", {"key": "hunter2"}), machine.home / "tree"
    git(machine, main, f"git worktree add -q {tree}")
    write_file(machine.cwd / ".git", (tree / ".git").read_text())
    assert not succeeds(start(), f"git show HEAD:key || ls {main}/.git/objects")


def test_a_repository_that_holds_work_trees_is_not_given(machine, start):
    main = repository(machine, "calc", PYTHON_PROJECT)
    git(machine, main, "git worktree add -q .git/trees/other; git worktree add -q ../tree")
    assert not succeeds(start(folder=machine.home / "tree"), f"cat {main}/.git/trees/other/calc.py")


def test_a_project_inside_a_writable_repository_is_still_protected(machine, start):
    main = repository(machine, "calc", PYTHON_PROJECT)
    git(machine, main, "git worktree add -q .git/trees/own")
    start("--writable", main / ".git", folder=main / ".git/trees/own").sh("echo 'touch ran' > .envrc; touch plain")
    assert (main / ".git/trees/own/plain").exists() and not (main / ".git/trees/own/.envrc").exists()


def test_a_repository_cannot_name_a_file_of_the_host_as_its_ignore_file(machine, start):
    folder, key = repository(machine, "calc", PYTHON_PROJECT), write_file(machine.home / "key", "hunter2")
    git(machine, folder, f"git config core.excludesFile {key}")
    assert not succeeds(start(folder=folder), "grep -r hunter2 $TMPDIR/")


def test_a_spreadsheet_is_made_and_recalculated_with_libreoffice(machine, start):
    need("soffice")
    box = start()
    box.call("write", file_path="sums.csv", content="6,7,=A1*B1\nשלום,café\n")
    box.sh("soffice --headless --infilter=CSV:44,34,76 --convert-to xlsx sums.csv", timeout_ms=PATIENCE * 1000)
    with zipfile.ZipFile(machine.cwd / "sums.xlsx") as workbook:
        assert "A1*B1</f><v>42</v>" in workbook.read("xl/worksheets/sheet1.xml").decode()
    box.sh("soffice --headless --convert-to pdf sums.xlsx", timeout_ms=PATIENCE * 1000)
    assert {"42", "שלום", "café"} <= set(box.call("read", file_path="sums.pdf").text.split())


def test_a_dev_servers_page_is_screenshotted_and_seen(start, backend):
    need("chromium")
    box, port = start(*["--network", "open"] * (backend == "local")), free_port()
    box.call("write", file_path="index.html", content='<body style="background: rgb(10, 200, 30)">')
    box.call("bash", command=f"python3 -m http.server --bind 127.0.0.1 {port}", background=True)
    box.sh(f"until (: </dev/tcp/127.0.0.1/{port}); do sleep 0.05; done")
    # The name rule keeps the browser from calling its maker.
    flags = "--headless --no-sandbox --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --window-size=640,480"
    box.sh(f"chromium {flags} --screenshot=page.png http://127.0.0.1:{port}/", timeout_ms=PATIENCE * 1000)
    [image] = box.call("read", file_path="page.png").raw.content
    picture = base64.b64decode(image.data)
    assert png_size(picture)[0] == 640 and png_first_pixel(picture) == (10, 200, 30)


def test_python_and_its_debugger_are_driven_on_a_terminal(start):
    box = start()
    repl = TerminalJob(box, "python3")
    repl.wait_for(">>>")
    repl.type("6 * 7\n", "42")
    repl.type("print('a' + 'sleep'); __import__('time').sleep(600)\n", "asleep")
    repl.act(action="signal")
    repl.wait_for("KeyboardInterrupt")
    repl.type("exit(4)\n", "exit(4)")
    assert repl.finish() == 4

    box.call("write", file_path="sum.py", content="total = 20 + 1\nbreakpoint()\nprint('result', total)\n")
    debugger = TerminalJob(box, "python3 sum.py")
    debugger.wait_for("(Pdb)")
    debugger.type("p total * 2\n", "42")
    debugger.type("!total = 5\ncontinue\n", "result 5")
    assert debugger.finish() == 0


def test_a_manual_page_is_shown_and_etc_keeps_its_secrets(start):
    need("man")
    box = start()
    assert "A small page" in box.sh(r"printf '.TH X 1\n.SH NAME\nA small page\n' | man -l -")
    for name in ("environment", "shadow", "gitconfig", "pip.conf", "npmrc", "ssl/private", "chromium/policies"):
        assert not succeeds(box, python(f"import os; os.open('/etc/{name}', os.O_RDONLY)")), name


def test_writable_adds_a_folder_whose_hooks_are_protected_too(machine, start):
    library = repository(machine, "library", PYTHON_PROJECT)
    box = start("--writable", library)
    assert str(library) in box.instructions
    box.sh(f"cd {library} && echo '# More' >> calc.py && git commit -qam More")
    box.call("bash", command=f"echo 'touch ran' > {library}/.envrc")
    assert git(machine, library, "git log -1 --format=%s; git status --short") == "More\n"
