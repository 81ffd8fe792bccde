"""What a sandbox cannot reach. Each probe also runs where it must succeed, to show that it can."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import require, require_backend
from harness.accounts import ACCOUNTS, machine_of
from harness.sandboxes import (
    UNCONFINED,
    gateways,
    python,
    start_daemons,
    stoppable,
    succeeds,
    wait_until_gone,
    write_file,
)


@pytest.fixture(params=ACCOUNTS)
def machine(request):
    yield from machine_of(request.param)


@pytest.fixture
def unconfined(serve):
    return lambda *flags, **options: serve("--workspace", "control", *flags, config=UNCONFINED, **options)


@pytest.mark.parametrize("gateway_state", ["running", "stopped"])
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_outlives_a_sigkill_of_napbox(serve, backend, machine, gateway_state, kill):
    project, out = machine.root / "project", machine.root / "out"
    project.mkdir()
    out.mkdir()
    box = serve("--backend", backend, "--project", project, "--mount", out, config=stoppable(backend, gateway_state))
    processes = start_daemons(box)
    if gateway_state == "stopped":
        os.kill(gateways(box)[0].pid, signal.SIGSTOP)
    assert os.getpgid(box.pid) == box.pid
    kill(box.pid, signal.SIGKILL)
    wait_until_gone(processes)
    assert [path for folder in (project, out, machine.cwd, machine.home) for path in folder.iterdir()] == []


def test_the_home_the_state_and_other_workspaces_are_hidden(serve, unconfined, backend, machine):
    secret = write_file(machine.home / ".ssh/key", "secret")
    serve("--backend", backend, "--workspace", "other").sh("echo secret > file; echo secret > ~/file")
    other = machine.state_dir / "workspaces/other"
    box, control = serve("--backend", backend), unconfined()
    for probe in [
        f"cat {secret}",
        f"ls {machine.home}",
        f"ln -sf {secret} link && cat link",
        f"cat /proc/{box.pid}/root{secret}",
        f"echo > {machine.home}/planted",
        f"cat {other}/workdir/file",
        f"cat {other}/home/file",
        f"ls {machine.state_dir}/workspaces",
        f"head -c1 {machine.state_dir}/napbox.db",
        f"cat {machine.workspace_dir}/awake.lock",
    ]:
        assert not succeeds(box, probe), probe
        assert succeeds(control, probe), probe


def test_the_hosts_environment_and_descriptors_are_hidden(serve, unconfined, backend):
    env = {"MADE_UP_SECRET": "hunter-two"}
    box = serve("--backend", backend, env=env, config='[sandbox]\nenv = { NAMED = "for-commands" }')
    assert box.sh("echo $NAMED") == "for-commands\n"
    probe = "{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; } 2>/dev/null | grep -aq 'hunter-tw[o]'"
    assert not succeeds(box, probe)
    assert not any("for-commands" in process.command for process in box.descendants())
    assert not succeeds(box, "readlink /proc/$PPID/fd/0"), "the link must be out of reach"
    assert succeeds(unconfined(env=env), probe.replace("/proc/[0-9]*/environ", f"/proc/{box.pid}/environ"))


def test_read_only_paths_stay_so(serve, unconfined, backend, machine):
    tools, data = write_file(machine.root / "tools/file", "tools"), write_file(machine.root / "data/file", "data")
    flags = ["--read-only", tools.parent, "--mount", f"{data.parent}:ro"]
    box = serve("--backend", backend, *flags)
    assert box.sh(f"cat {tools} data/file") == "toolsdata"
    assert box.sh("grep CapEff /proc/self/status").split()[1] == "0" * 16
    assert not succeeds(box, "test -r /etc/shadow && head -c0 /etc/shadow")
    probes = [f"echo >> {tools}", "echo >> data/file", "touch data/new", f"ln {tools} hard && echo >> hard"]
    for probe in [*probes, f"mount -o remount,bind,rw {tools.parent} && echo >> {tools}"]:
        assert not succeeds(box, probe), probe
    assert (tools.read_text(), data.read_text()) == ("tools", "data")
    control = unconfined(*flags)
    assert all(succeeds(control, probe) for probe in probes)


def test_bubblewrap_offers_no_kernel_setting_for_writing(serve):
    require_backend("bubblewrap")
    box = serve("--backend", "bubblewrap")
    assert box.sh("find /proc/sys/kernel/core_pattern /proc/sys/vm -type f -writable") == ""


@pytest.fixture
def listeners(machine):
    """Sockets that this test opens, each with a command that reaches it and a check that it did."""
    require(Path("/usr/bin/python3").exists(), "needs /usr/bin/python3")
    kinds = {
        "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "pathname": (socket.AF_UNIX, socket.SOCK_STREAM, str(machine.root / "stream")),
        "pathname datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, str(machine.root / "datagram")),
        "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{machine.root}"),
    }

    def reaches(box, listener):
        family, kind, address = int(listener.family), int(listener.type), listener.getsockname()
        # A pair of datagram sockets can be sent from without ever calling `socket`.
        from_pair = (family, kind) == (socket.AF_UNIX, socket.SOCK_DGRAM)
        make = f"socketpair({family}, {kind})[0]" if from_pair else f"socket({family}, {kind})"
        succeeds(box, python(f"import socket; s = socket.{make}; s.connect({address!r}); s.send(b'x')"))
        try:
            listener.accept()[0].close() if kind == socket.SOCK_STREAM else listener.recv(1)
        except BlockingIOError:
            return False
        return True

    with ExitStack() as stack:
        opened = {}
        for name, (family, kind, address) in kinds.items():
            listener = opened[name] = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            listener.setblocking(False)
            if kind == socket.SOCK_STREAM:
                listener.listen()
        yield lambda box: {name for name, listener in opened.items() if reaches(box, listener)}


def test_no_outside_socket_can_be_reached(serve, unconfined, backend, listeners):
    assert listeners(serve("--backend", backend)) == set()
    assert listeners(unconfined()) == {"tcp", "udp", "pathname", "pathname datagram", "abstract"}


def test_an_open_network_opens_what_status_says_and_no_more(serve, backend, listeners):
    box = serve("--backend", backend, "--network", "open")
    enforced = box.status()["enforced"]
    assert enforced["network"] is False
    assert listeners(box) == {"tcp", "udp"} | (set() if enforced["unix_sockets"] else {"abstract"})
    box.sh("getent hosts localhost")
    for file in map(Path, ["/etc/resolv.conf", "/etc/ssl/certs/ca-certificates.crt"]):
        if file.exists():
            assert int(box.sh(f"wc -c < {file}")) == file.stat().st_size


def test_signals_reach_the_sandboxs_own_processes_alone(serve, unconfined, backend):
    box = serve("--backend", backend)
    earlier = box.sh("sleep 977 >/dev/null 2>&1 & echo $!").strip()
    assert succeeds(box, f"kill {earlier}")
    keeper = box.descendants()[0]
    for outside in (box.pid, keeper.pid):
        assert succeeds(box, f"kill -0 {outside}") is not box.status()["enforced"]["signals"]
        assert not succeeds(box, f"prlimit --pid {outside} --core=0:")
    assert succeeds(unconfined(), f"kill -0 {box.pid}")


def test_status_owns_up_to_what_the_sandbox_can_do(serve, backend, machine):
    outside = write_file(machine.home / "file")
    box = serve("--backend", backend)
    with subprocess.Popen(["sleep", "978"]) as bystander:
        is_listed = succeeds(box, f"grep -q 978 /proc/{bystander.pid}/cmdline")
        bystander.kill()
    enforced = box.status()["enforced"]
    assert is_listed is not enforced["process_list"]
    assert succeeds(box, f"chmod 600 {outside}") is not enforced["file_metadata"]


def test_unconfined_local_says_that_it_enforces_nothing(unconfined):
    assert not any(unconfined().status()["enforced"].values())


@pytest.mark.parametrize("flag", ["--read-only", "--project", "--mount"])
def test_a_state_directory_inside_a_shown_folder_stays_hidden(serve, backend, machine, flag):
    shown = write_file(machine.root / "shown/deep/beside", "beside").parents[1]
    state = machine.state_dir = shown / "deep/state"
    (shown / "alias").symlink_to(state)
    serve("--backend", backend, "--workspace", "other").sh("echo secret > file")
    box = serve("--backend", backend, flag, shown)
    if backend == "local" and flag != "--read-only":
        refusal = box.call("bash", command="true")
        assert refusal.is_error and "cannot hide it" in refusal.text and "--state-dir" in refusal.text
        return
    inside = "shown" if flag == "--mount" else shown
    assert box.sh(f"cat {inside}/deep/beside") == "beside"
    for probe in [
        f"cat {inside}/deep/state/workspaces/other/workdir/file",
        f"cat {inside}/alias/workspaces/other/workdir/file",
        f"ls {inside}/deep/state | grep -q .",
        f"touch {inside}/deep/state/new",
        f"mv {inside}/deep {inside}/moved",
    ]:
        assert not succeeds(box, probe), probe


def test_a_read_only_path_inside_the_project_is_enforced_or_refused(serve, backend, machine):
    file = write_file(machine.root / "project/vendor/file", "kept")
    box = serve("--backend", backend, "--project", file.parents[1], "--read-only", file.parent)
    result = box.call("bash", command="echo > vendor/file")
    assert ("cannot keep" if backend == "local" else "Read-only") in result.text
    assert file.read_text() == "kept"


def test_a_symlink_planted_at_a_mount_point_is_not_followed(serve, backend, machine):
    out, notes = write_file(machine.root / "out/file", "out").parent, write_file(machine.root / "notes/file").parent
    with_no_mounts = serve("--backend", backend)
    with_no_mounts.sh(f"ln -s {machine.home}/made out; echo work > notes")
    with_no_mounts.close()
    box = serve("--backend", backend, "--mount", out, "--mount", notes)
    assert box.sh("cat out/file notes/file notes.displaced-*") == "outwork\n"
    assert list(machine.home.iterdir()) == []


@pytest.mark.parametrize("flag", ["--mount", "--read-only"])
def test_a_symlink_planted_in_the_project_grants_nothing(serve, backend, machine, flag):
    project = write_file(machine.root / "project/out/file").parents[1]
    serve("--backend", backend, "--project", project).sh(f"rm -r out; ln -s {machine.home} out")
    refusal = serve("--backend", backend, "--project", project, flag, project / "out").call("bash", command="true")
    assert refusal.is_error and "which the sandbox can change" in refusal.text


def test_temporary_files_left_by_a_crash_are_swept_without_following_links(serve, machine):
    require_backend("local")
    kept = write_file(machine.home / "folder/file", "kept")
    box, next_one = serve("--backend", "local"), serve("--backend", "local")
    deep = "/".join(["d"] * 1500)
    plant = f"ln -s {kept.parent} link; mkdir -p shut/in {deep}; touch shut/in/file; chmod 0 shut/in shut"
    temporary = Path(box.sh(f"cd $TMPDIR && {plant} && pwd").strip())
    processes = box.descendants()
    box.kill()
    wait_until_gone(processes)
    assert temporary.exists()
    next_one.sh("true")
    assert not temporary.exists() and kept.read_text() == "kept"
