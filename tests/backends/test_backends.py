"""What a sandbox offers: folders, toolchains, ordinary programs, and hints where something is missing."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from harness import require, require_backend
from harness.accounts import ACCOUNTS, machine_of
from harness.sandboxes import python, succeeds, write_file

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

PROGRAMS = {
    "bash": "whoami >/dev/null && cat <(echo ok) > /dev/stdout",
    "mv": "mkdir -p a/b && echo ok > $(mktemp -p a) && mv a/tmp.* a/b/file && ln a/b/file hard && cat hard",
    "git": "git init -q r && cd r && git -c user.name=a -c user.email=a@b commit -qm ok --allow-empty"
    " && git log --format=%s",
    "gcc": """echo '#include <stdio.h>\nint main() { puts("ok"); }' > a.c && gcc a.c && ./a.out""",
    "node": """node -e 'console.log(require("child_process").execSync("echo ok").toString().trim())'""",
    "npm": "npm init -y >/dev/null && npm pkg set name=ok && npm pkg get name | tr -d '\"'",
    "python3": "python3 -m venv --without-pip venv && venv/bin/python -c "
    + shlex.quote(
        "import asyncio, mimetypes, multiprocessing\n"
        "mimetypes.init(); asyncio.run(asyncio.sleep(0))\n"
        "with multiprocessing.get_context('fork').Pool(2) as pool: assert pool.map(abs, [-1]) == [1]\n"
        "print('ok')"
    ),
}


@pytest.fixture(params=ACCOUNTS)
def machine(request):
    yield from machine_of(request.param)


@pytest.mark.parametrize("program", PROGRAMS)
def test_ordinary_programs_work(serve, backend, program):
    require(shutil.which(program, path=SYSTEM_PATH), f"needs {program} in {SYSTEM_PATH}")
    result = serve("--backend", backend).call("bash", command=PROGRAMS[program]).data
    assert (result["stdout"], result["stderr"], result["exit_code"]) == ("ok\n", "", 0)


def test_the_project_and_mounts_are_the_hosts_folders(serve, backend, machine):
    project = write_file(machine.root / "my project/file", "project").parent
    out = write_file(machine.root / "--out/file", "out").parent
    (machine.root / "link").symlink_to(project)
    box = serve("--backend", backend, "--project", machine.root / "link", "--mount", out)
    workdir = box.status()["workdir"]
    assert box.sh(f"pwd; cat file {machine.root}/link/file {workdir}/--out/file") == f"{project}\nprojectprojectout"
    box.sh(f"touch new {workdir}/--out/new")
    assert (project / "new").stat().st_uid == (out / "new").stat().st_uid == project.stat().st_uid


def test_the_workdir_and_home_survive_sleep_and_temporary_files_do_not(serve, backend):
    box = serve("--backend", backend)
    box.sh("echo work > file; echo home > ~/file; touch $TMPDIR/file; chmod 0 . ~")
    box.close()
    assert serve("--backend", backend).sh("cat file ~/file; test ! -e $TMPDIR/file") == "work\nhome\n"


def test_bubblewraps_system_is_read_only_and_its_loopback_is_its_own(serve):
    require_backend("bubblewrap")
    require(Path("/usr/bin/python3").exists(), "needs /usr/bin/python3")
    box = serve("--backend", "bubblewrap")
    assert box.sh("pwd; touch /tmp/file /var/tmp/file") == "/workspace\n"
    assert not any(succeeds(box, f"test -w {folder}") for folder in ["/", "/etc", "/usr/bin"])
    box.sh(python("import socket as s; s.create_connection((l := s.create_server(('localhost', 0))).getsockname())"))


@pytest.mark.parametrize("layout", ["manager", "prefix", "link"])
def test_a_hidden_toolchain_gets_the_setting_that_shows_it(serve, backend, machine, layout):
    home = machine.home
    needed, folder = {
        "manager": ([home / ".nvm"], home / ".nvm/versions/node/v22/bin"),
        "prefix": ([home / "my sdk"], home / "my sdk/bin"),
        "link": ([home / ".local/bin", home / ".local/share/uv/tools"], home / ".local/bin"),
    }[layout]
    library = write_file(needed[-1] / "lib/greeting", "hello\n")
    program = write_file(needed[-1] / "x/bin/greet" if layout == "link" else folder / "greet", "#!/bin/sh\n")
    program.write_text(f"#!/bin/sh\ncat '{library}'\n")
    if layout == "link":
        folder.mkdir()
        (folder / "greet").symlink_to(program)
    env = {"PATH": f"{folder}:{os.environ['PATH']}"}

    box = serve("--backend", backend, env=env)
    assert str(folder) not in box.sh("echo $PATH")
    for command in ["greet", "env greet", "greet | cat", shlex.quote(str(folder / "greet"))]:
        result = box.call("bash", command=command)
        (hint,) = result.data["notes"]
        assert hint in result.text
    assert "notes" not in box.call("bash", command="nowhere-to-be-had; cat greet").data
    setting = re.search(r"`(read_only = .*?)`", hint)[1]
    assert re.findall('"(.*?)"', setting) == [str(path) for path in needed]
    flags = shlex.split(re.search(r"`(--read-only .*?)`", hint)[1])
    assert serve("--backend", backend, env=env, config=f"[sandbox]\n{setting}").sh("greet") == "hello\n"
    assert serve("--backend", backend, *flags, env=env).sh("greet") == "hello\n"


def test_a_failure_for_want_of_network_gets_the_setting(serve, backend):
    failure = "echo 'curl: (6) Could not resolve host: example.invalid' >&2; exit 6"
    box = serve("--backend", backend)
    assert 'network = "open"' in box.call("bash", command=failure).data["notes"][0]
    assert "notes" not in box.call("bash", command="echo Could not resolve host").data
    assert "notes" not in serve("--backend", backend, "--network", "open").call("bash", command=failure).data


def test_local_says_why_the_network_and_tmp_fail(serve, machine):
    require_backend("local")
    box = serve("--backend", "local")
    # The socket is refused before any address is used.
    assert "has no network" in box.call("bash", command=python("import socket as s; s.socket(type=s.SOCK_DGRAM)")).text
    assert "$TMPDIR" in box.call("bash", command=f"echo > /tmp/{machine.root.name}.txt").text


def test_a_new_terminal_works_and_the_users_own_are_closed_unless_granted(serve, backend):
    ours, theirs = os.openpty()
    try:
        os.chmod(path := os.ttyname(theirs), 0o666)
        new, users = "python3 -c 'import os; os.openpty()'", f"test -e {path} && : > {path}"
        closed = serve("--backend", backend)
        assert closed.call("bash", command=users).data["exit_code"] != 0
        assert closed.status()["enforced"]["terminals"]
        granted = serve("--backend", backend, config="[sandbox.local]\nptys = true")
        granted.sh(new)
        assert (granted.call("bash", command=users).data["exit_code"] == 0) == (backend == "local")
        assert granted.status()["enforced"]["terminals"] == (backend != "local")
    finally:
        os.close(ours)
        os.close(theirs)
