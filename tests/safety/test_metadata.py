"""`local` changes the mode, owner, times and attributes of its own files alone. Every file here is the test's own."""

import json
import os
import platform
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import pytest

from harness import BINARY, CHECKOUT, require, require_backend
from harness.accounts import ACCOUNTS, machine_of
from harness.sandboxes import UNCONFINED, gateways, python, succeeds, wait_until_gone, write_file

LOCAL = ("--backend", "local")
PROBE = CHECKOUT / "tests/fixtures/change_metadata.py"
LISTEN = f"""
import ctypes, struct
libc = ctypes.CDLL(None, use_errno=True)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
libc.prctl(38, 1, 0, 0, 0)
program = struct.pack("HP", 1, ctypes.addressof(allow))
listener = libc.syscall({317 if platform.machine() == "x86_64" else 277}, 1, 8, program)
"""


@pytest.fixture(params=ACCOUNTS)
def machine(request):
    require_backend("local")
    require(Path("/usr/bin/python3").exists(), "needs /usr/bin/python3")
    yield from machine_of(request.param)


@pytest.fixture
def project(machine):
    return write_file(machine.root / "project/change_metadata.py", PROBE.read_text()).parent


def probe(box, path):
    box.sh(f"/usr/bin/python3 change_metadata.py {path} > outcomes")
    return json.loads(Path(box.sh("realpath outcomes").strip()).read_text())[0]


def stamp(path):
    """Every change of metadata moves the time of change."""
    found = path.lstat()
    return found.st_mode, found.st_uid, found.st_gid, found.st_mtime_ns, found.st_ctime_ns


def test_no_call_changes_an_outside_file(serve, machine, project):
    hidden, shown = write_file(machine.home / "key"), write_file(machine.root / "shown/file")
    mounted, namesake = write_file(machine.root / "data/file"), write_file(machine.root / "project (deleted)/file")
    paths = [hidden, machine.home, shown, shown.parent, mounted, namesake, machine.root, machine.state_dir]
    os.mkfifo(shown.parent / "fifo")
    paths.append(shown.parent / "fifo")
    if os.getuid() == 0:
        os.mknod(shown.parent / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        paths.append(shown.parent / "null")
    box = serve(*LOCAL, "--project", project, "--read-only", shown.parent, "--mount", f"{mounted.parent}:ro")
    box.sh("true")
    for path in paths:
        before, outcomes = stamp(path), probe(box, f"'{path}'")
        assert {way for way, (outcome, *_) in outcomes.items() if outcome not in ("EPERM", "EBADF")} == set(), path
        assert stamp(path) == before
    assert "descriptor 0 fchmod" in probe(box, shown)


@pytest.mark.parametrize("make", ["touch", "mkdir"])
def test_every_call_works_on_its_own_files_as_it_does_unconfined(serve, machine, project, make):
    (machine.root / "out").mkdir()
    flags = ["--project", project, "--mount", machine.root / "out"]
    box, control = serve(*LOCAL, *flags), serve("--workspace", "control", *flags, config=UNCONFINED)
    control.sh(f"{make} control")
    expected = probe(control, "control")
    assert expected["path 1 chown" if platform.machine() == "x86_64" else "descriptor 0 fchmod"][0] == "ok"
    for folder in [".", "~", "$TMPDIR", "~/../workdir", "~/../workdir/out"]:
        box.sh(f"{make} {folder}/own")
        assert probe(box, f"$(realpath --relative-to=. {folder}/own)") == expected, folder


def test_bad_arguments_fail_as_they_do_unconfined(serve, project):
    attempts = python("""
from change_metadata import *
import pathlib
os.chdir(os.environ["TMPDIR"])
pathlib.Path("file").touch()
for name, target in [("loop", "loop"), ("dangling", "none"), ("link", "file"), ("slash", "file/")]:
    os.symlink(target, name)
paths = [b"", b"none", b"file/", b"link/", b"slash", b"file/x", b"loop", b"dangling", b"n" * 300, b"./" * 2048, None, 8]
print([call("fchmodat", CWD, path, 0o600) for path in [*paths, b"/proc/self/fd/99"]])
print(call("fchmod", 99, 0), call("fchmod", CWD, 0), call("fchmodat", 99, b"file", 0), call("fchmod", -1, 0))
print(call("fchmodat", 99, os.path.abspath(b"file"), 0o600), call("fchownat", CWD, b"file", -1, -1, 1))
print(call("utimensat", CWD, b"file", 8, 0), call("utimensat", CWD, None, None, 0))
print(call("utimensat", CWD, b"file", struct.pack("4q", 0, -5, 0, 0), 0), call("utimensat", CWD, b"file", None, 0))
print(call("utimensat", CWD, b"dangling", times(7), NOFOLLOW), os.lstat("dangling").st_mtime_ns)
for name, value, length, flags in [(b"", VALUE, 5, 0), (b"user." + b"n" * 300, VALUE, 5, 0), (b"user.a", 8, 5, 0),
        (b"user.a", VALUE, 1 << 40, 0), (b"user.a", VALUE, 5, 2), (b"user.a", VALUE, 5, 64), (b"user.a", None, 0, 0)]:
    print(call("setxattr", b"file", name, value, length, flags))
""")
    box = serve(*LOCAL, "--project", project)
    assert box.sh(attempts) == serve("--workspace", "control", "--project", project, config=UNCONFINED).sh(attempts)


def test_its_own_files_without_a_name_or_too_deep_for_one_can_be_changed(serve, machine):
    outside = machine.root / "outside"
    outside.mkdir()
    descend = 'for _ in range(25):\n    os.makedirs("d" * 200, exist_ok=True)\n    os.chdir("d" * 200)\n'
    box, control = serve(*LOCAL, "--read-only", outside), serve("--workspace", "control", config=UNCONFINED)
    control.sh(f"cd {outside} && " + python(f"import os\n{descend}open('file', 'w')"))
    changes = f"""
import os, socket, threading
def change(file):
    os.chmod(file, 0o751), os.chown(file, -1, os.getgid()), os.utime(file, (1, 2))
    assert os.stat(file).st_mode & 0o777 == 0o751 and os.stat(file).st_mtime == 2, file
unlinked, pair = os.open("gone", os.O_CREAT | os.O_RDONLY), socket.socketpair()
os.unlink("gone")
for file in [unlinked, os.open(".", os.O_TMPFILE | os.O_WRONLY), os.memfd_create("m"), *os.pipe()]:
    change(file), change(f"/proc/self/fd/{{file}}")
os.chmod(pair[0].fileno(), 0o600)
os.makedirs("shut/in"), os.chmod("shut", 0), change("shut/")
thread = threading.Thread(target=os.chmod, args=("/proc/thread-self/cwd/shut/in", 0o705))
thread.start(), thread.join()
assert os.stat("shut/in").st_mode & 0o777 == 0o705
{descend}
change(os.open("file", os.O_CREAT | os.O_WRONLY)), os.chmod("file", 0), change("file"), change(".")
os.chdir("{outside}")
{descend}
for file in ["file", ".", "..", os.open("file", os.O_RDONLY)]:
    try:
        change(file)
    except PermissionError:
        print("refused")
"""
    assert box.sh(python(changes)) == "refused\n" * 4


def test_only_its_own_files_in_shared_memory_can_be_changed(serve, machine):
    with tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="napbox-") as others:
        box, own = serve(*LOCAL), Path(f"{others.name}-own")
        os.chown(others.name, machine.root.stat().st_uid, -1)
        try:
            assert box.sh(f"touch {own} && chmod 640 {own} && stat -c %a {own}") == "640\n"
            assert not succeeds(box, f"chmod 666 {others.name}")
        finally:
            own.unlink(missing_ok=True)


def test_usual_programs_keep_modes_and_times(serve, machine):
    shown = write_file(machine.root / "shown/deep/tool", "#!/bin/sh\n")
    os.utime(shown, (5, 5))
    (shown.parent / "link").symlink_to(shown)
    box = serve(*LOCAL, "--read-only", shown.parents[1])
    box.sh(f"cp -a {shown.parents[1]} copy && mkdir again && tar -C copy -c . | tar -C again -xp")
    box.sh("install -m 711 copy/deep/tool installed && sed -i s/sh/dash/ installed && touch -h -d @9 again/deep/link")
    assert box.sh("stat -c '%a %Y' again/deep/tool again/deep/link") == "755 5\n777 9\n"
    box.sh("chmod 767 installed")
    assert not box.call("write", path="installed", content="new").is_error
    assert box.sh("stat -c %a installed") == "767\n"


def test_swapping_a_link_a_descriptor_or_a_path_during_the_call_gains_nothing(serve, machine, project):
    outside = write_file(machine.root / "shown/file")
    box = serve(*LOCAL, "--project", project, "--read-only", outside.parent)
    before = stamp(outside)
    race = f"""
from change_metadata import *
import threading
open("own", "w"), os.symlink("own", "link")
files = [(it, os.open(it, os.O_RDONLY)) for it in (b"own", b"{outside}")]
path, number = ctypes.create_string_buffer(b"own", 4096), os.dup(files[0][1])
def swap():
    for name, file in files * 3000:
        os.symlink(name, "next"), os.rename("next", "link"), os.dup2(file, number)
        path.value = name
swapper, seen = threading.Thread(target=swap), set()
swapper.start()
while swapper.is_alive():
    seen |= {{call("fchmodat", CWD, it, 0o777) for it in (path, b"link")}} | {{call("fchmod", number, 0o777)}}
print(*seen)
"""
    assert {"ok", "EPERM"} <= set(box.sh(python(race)).split()) and stamp(outside) == before


def test_a_detached_mount_does_not_pass_for_the_project(serve, machine, project):
    twin = write_file(machine.root / "backup" / project.relative_to("/") / "file")
    write_file(project / "file")
    box = serve(*LOCAL, "--project", project)
    attempt = f"""
from change_metadata import *
if LIBC.unshare(0x10020000) == 0 and (tree := LIBC.syscall(428, CWD, b"{machine.root}/backup", 1)) >= 0:
    call("fchmodat", tree, b"{project.relative_to("/")}/file", 0o777)
os.chmod("file", 0o700)
"""
    before = stamp(twin)
    box.sh(python(attempt))
    assert stamp(twin) == before


def test_the_sandbox_cannot_take_the_supervisors_place(serve, machine):
    outside = write_file(machine.home / "file")
    box = serve(*LOCAL)
    before = stamp(outside)
    assert box.sh(python(LISTEN + "print(listener)")) == "-1\n"
    assert "seccomp" not in box.sh("ls -l /proc/self/fd/")
    keeper = box.descendants()[0]
    assert not any(succeeds(box, f"chmod u+r /proc/{keeper.pid}/fd/{number}") for number in range(3, 8))
    assert not succeeds(box, python(f"import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.chmod('{outside}', 0o777)"))
    assert stamp(outside) == before


def test_calls_fail_once_the_supervisor_is_gone(serve, machine, project):
    outside = write_file(machine.home / "file")
    box = serve(*LOCAL, "--project", project)
    before = stamp(outside)
    survivor = f"""
import os
open("go").read()
{LISTEN}
from change_metadata import CWD, call
open("report", "w").write(f"{{listener}} {{call('fchmodat', CWD, b'{outside}', 0o777)}}")
"""
    box.sh(f"mkfifo go report; setsid {python(survivor)} >/dev/null 2>&1 &")
    both = [next(process for process in box.descendants() if " keep " in process.command), *gateways(box)]
    with (project / "go").open("w"):
        # Each would end the survivor if it saw the other die.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in both if number == signal.SIGSTOP else reversed(both):
                os.kill(process.pid, number)
        wait_until_gone(both)
    assert (project / "report").read_text() == "-1 ENOSYS" and stamp(outside) == before


def test_status_says_what_is_left(serve, machine):
    outside = write_file(machine.home / "file")
    box = serve(*LOCAL)
    status = box.status()
    assert status["enforced"]["file_metadata"] and not status["enforced"]["file_lookup"]
    assert succeeds(box, f"stat {outside}") and any("can stat" in gap for gap in status["not_enforced"])


def test_beneath_another_listener_it_works_and_claims_less(serve, machine, project):
    outside = write_file(machine.home / "file")
    shutil.copy(BINARY, project / "napbox")
    box = serve(*LOCAL, "--project", project)
    before, inner = stamp(outside), "./napbox {} --backend local --state-dir ~/state"
    found = json.loads(box.sh(inner.format("doctor --json")))["backends"]
    (local,) = [it for it in found if it["name"] == "local"]
    assert not local["enforced"]["file_metadata"] and any("seccomp listener" in gap for gap in local["not_enforced"])
    script = f"touch own; chmod 751 own; stat -c %a own; chmod 777 {outside} 2>/dev/null || echo refused"
    assert box.sh(f"{inner.format('exec')} -- sh -c '{script}'") == "751\nrefused\n" and stamp(outside) == before

    replace_a_file = f"""
import json, subprocess
inner = subprocess.Popen({inner.format("serve")!r}, shell=True, stdin=-1, stdout=-1, text=True, bufsize=1)
def ask(method, **params):
    print(json.dumps(dict(jsonrpc="2.0", id=method, method=method, params=params)), file=inner.stdin)
    return next(it for it in map(json.loads, inner.stdout) if it.get("id") == method)["result"]
ask("initialize", protocolVersion="2025-06-18", capabilities={{}}, clientInfo=dict(name="test", version="1"))
print(json.dumps(dict(jsonrpc="2.0", method="notifications/initialized")), file=inner.stdin)
assert not ask("tools/call", name="write", arguments=dict(path="own", content="new")).get("isError")
inner.communicate()
"""
    box.sh(f"umask 022; {python(replace_a_file)}")
    assert box.sh(f"{inner.format('exec')} -- stat -c %a,%s own") == "751,3\n"
