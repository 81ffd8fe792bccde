"""The sandbox's life: asleep, waking, awake, lost."""

import fcntl
import os
import shutil
import signal

import pytest

from harness import PATIENCE, RawClient, descendants, require, require_backend, wait_until
from harness.sandboxes import gateways, start_daemons, stoppable, succeeds, wait_until_gone, write_file


@pytest.fixture
def mock_bwrap(machine):
    """Puts a script ahead of the real bwrap, and gives the environment in which napbox finds it."""

    def install(script):
        write_file(machine.root / "bin/bwrap", f"#!/bin/sh\nPATH=/usr/bin:/bin\ncd {machine.root}\n{script}\n")
        return {"PATH": f"{machine.root / 'bin'}:{os.environ['PATH']}"}

    return install


@pytest.fixture
def gated(serve, mock_bwrap):
    """Starts a server whose bwrap notes each start in `starts`, and then waits for the file `go`."""
    require_backend("bubblewrap")
    env = mock_bwrap(f'echo >> starts; until [ -e go ]; do sleep 0.02; done; exec {shutil.which("bwrap")} "$@"')
    return lambda *flags, **options: serve("--backend", "bubblewrap", *flags, env=env, **options)


def wait_for_start(machine):
    wait_until((machine.root / "starts").exists, "bwrap to be started")


def test_status_wakes_nothing_and_creates_nothing(serve, backend, machine):
    box = serve("--backend", backend)
    status = box.status()
    assert (status["id"], status["state"], status["backend"]) == ("test", "asleep", backend)
    assert (status["sandbox_id"], status["wakes"], status["last_wake_reason"]) == (None, 0, None)
    assert status["enforced"]["network"] is True
    assert len(status["not_enforced"]) == list(status["enforced"].values()).count(False)
    assert box.descendants() == []
    assert not machine.state_dir.exists()

    assert box.sh("pwd").strip() == status["workdir"]
    awake = box.status()
    assert (awake["state"], awake["wakes"], awake["last_wake_reason"]) == ("awake", 1, "bash")
    assert awake["sandbox_id"]


def test_sixteen_concurrent_first_calls_start_one_sandbox(serve, backend):
    box = serve("--backend", backend)
    calls = [box.start("bash", command="echo $PPID $TMPDIR") for _ in range(16)]
    assert len({call.result().data["stdout"] for call in calls}) == 1
    assert len(gateways(box)) == 1
    assert box.status()["wakes"] == 1


def test_a_slow_start_is_shared_and_survives_the_caller_who_began_it(gated, machine):
    box = gated()
    first = box.start("bash", command="true")
    wait_for_start(machine)
    first.cancel()
    calls = [box.start("bash", command="echo ok") for _ in range(16)]
    assert box.status()["state"] == "waking"
    (machine.root / "go").touch()
    assert [call.result().data["stdout"] for call in calls] == ["ok\n"] * 16
    assert (machine.root / "starts").read_text() == "\n"


def test_prewarm_starts_at_once_and_delays_neither_the_handshake_nor_the_list(gated, machine):
    box = gated("--prewarm")
    wait_for_start(machine)
    assert "bash" in box.tools() and box.status()["state"] == "waking"
    (machine.root / "go").touch()
    assert box.sh("echo ok") == "ok\n"
    assert (box.status()["wakes"], box.status()["last_wake_reason"]) == (1, "prewarm")


def test_a_slow_wake_and_then_a_long_command_send_rising_progress(gated, machine, era):
    reports = []
    command = "until [ -e done ]; do sleep 0.02; done"
    call = gated(era=era).start("bash", command=command, on_progress=lambda *report: reports.append(report))
    wait_until(lambda: any("Starting the sandbox" in message for *_, message in reports), "progress of the wake")
    (machine.root / "go").touch()
    wait_until(lambda: any("Running the command" in message for *_, message in reports), "progress of the command")
    (machine.workspace_dir / "workdir/done").touch()
    assert call.result().data["exit_code"] == 0
    counts = [count for count, *_ in reports]
    assert counts == sorted(set(counts))


def test_a_start_that_takes_too_long_is_cleaned_up(gated):
    box = gated(config='[sandbox]\ntimeout = "1s"')
    result = box.call("bash", command="true")
    assert result.is_error and "within 1s" in result.text and "`timeout`" in result.text
    assert box.status()["state"] == "asleep"
    wait_until(lambda: not box.descendants(), "the start's processes to end")


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_ending_napbox_during_a_wake_leaves_nothing(gated, machine, ending):
    box = gated()
    call = box.start("bash", command="true")
    wait_for_start(machine)
    processes = box.descendants()
    call.cancel()
    getattr(box, ending)()
    assert processes
    wait_until_gone(processes)


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", "AppArmor"),
        ("bwrap: No permissions to create a new namespace, likely because", "user.max_user_namespaces"),
        ("bwrap: Cannot mount proc on /newroot/proc: Operation not permitted", "masked"),
        ("bwrap: something new", "napbox doctor"),
    ],
)
def test_a_failed_start_is_explained_never_replaced_and_tried_afresh(serve, machine, mock_bwrap, said, cause):
    require_backend("bubblewrap")
    real = shutil.which("bwrap")
    box = serve(env=mock_bwrap(f'[ -e mended ] && exec {real} "$@"\nsleep 973 &\necho "{said}" >&2; exit 1'))
    result = box.call("bash", command="touch ran")
    assert result.is_error and said in result.text and cause in result.text
    assert "unknown" not in result.text
    assert box.descendants() == [] and not list(machine.root.rglob("ran"))

    (machine.root / "mended").touch()
    assert box.sh("echo ok") == "ok\n"
    assert (box.status()["backend"], box.status()["wakes"]) == ("bubblewrap", 2)


def test_auto_takes_local_without_bwrap_and_a_named_backend_is_refused(serve, machine):
    require_backend("local")
    without_bwrap = {"PATH": machine.cwd}
    refusal = serve("--backend", "bubblewrap", env=without_bwrap).call("bash", command="true")
    assert refusal.is_error and "Install the bubblewrap package" in refusal.text
    # A start that failed has not tied the workspace to its backend.
    box = serve(env=without_bwrap)
    assert box.sh("echo ok") == "ok\n"
    assert box.status()["backend"] == "local"


def test_a_bwrap_that_the_sandbox_could_have_written_is_not_run(serve, machine, mock_bwrap):
    require_backend("bubblewrap")
    box = serve("--project", machine.root / "bin", env=mock_bwrap("touch ran; exit 1"))
    assert box.sh("echo ok") == "ok\n"
    assert not (machine.root / "ran").exists()


def test_sh_runs_commands_where_bash_cannot(serve, mock_bwrap):
    require_backend("bubblewrap")
    bash = os.path.realpath("/bin/bash")
    require(os.path.realpath("/bin/sh") != bash, "needs an sh that is not bash")
    mask = f"--ro-bind /dev/null {bash}"
    mask_bash = f'for word; do shift; [ "$word" = -- ] && set -- "$@" {mask}; set -- "$@" "$word"; done'
    box = serve("--backend", "bubblewrap", env=mock_bwrap(f'{mask_bash}; exec {shutil.which("bwrap")} "$@"'))
    result = box.call("bash", command='echo "$0 ${BASH_VERSION:-without bash}"; exit 3')
    assert (result.data["stdout"], result.data["exit_code"]) == ("sh without bash\n", 3)


def test_a_workspace_keeps_its_first_backend(serve):
    require_backend("bubblewrap")
    require_backend("local")
    serve("--backend", "local").sh("echo kept > file")
    automatic = serve()
    assert automatic.status()["backend"] == "local"
    assert automatic.sh("cat file") == "kept\n"
    moved = serve("--backend", "bubblewrap")
    refusal = moved.call("bash", command="true")
    assert refusal.is_error and "first woke on the backend `local`" in refusal.text and "--workspace" in refusal.text
    assert "first woke" in moved.status()["problem"]


@pytest.mark.parametrize("victim", ["gateway", "keeper"])
def test_a_lost_sandbox_is_reported_once_and_replaced(serve, backend, machine, victim):
    box = serve("--backend", backend)
    box.sh("echo work > file; echo home > ~/file; touch $TMPDIR/file")
    first_id = box.status()["sandbox_id"]
    processes = start_daemons(box)
    call = box.start("bash", command="echo once >> runs; sleep 974")
    runs = machine.workspace_dir / "workdir/runs"
    wait_until(lambda: runs.exists() and runs.read_text(), "the command to start")
    os.kill((gateways(box) if victim == "gateway" else processes)[0].pid, signal.SIGKILL)

    assert call.result().is_error and "outcome is unknown" in call.result().text
    assert box.status()["state"] == "asleep"
    wait_until_gone(processes)
    after = box.call("bash", command="cat file ~/file runs; test ! -e $TMPDIR/file")
    assert (after.data["stdout"], after.data["exit_code"]) == ("work\nhome\nonce\n", 0)
    assert "was lost" in after.text and "were kept" in after.text and "was lost" in after.data["notice"]
    assert "lost" not in box.call("bash", command="true").text
    assert box.status()["sandbox_id"] not in (None, first_id)


def test_a_loss_between_calls_is_noticed_without_one(serve, backend):
    box = serve("--backend", backend)
    assert not succeeds(box, "touch $TMPDIR/file; exit 3")
    assert succeeds(box, "test -e $TMPDIR/file"), "a failed command must not cost the sandbox"
    os.kill(gateways(box)[0].pid, signal.SIGKILL)
    wait_until(lambda: "the sandbox was lost" in box.stderr, "the loss to be logged")
    assert "was lost" in box.call("bash", command="true").text


@pytest.mark.parametrize("gateway_state", ["running", "stopped"])
def test_napbox_exits_only_when_the_sandbox_is_gone(raw, backend, machine, gateway_state):
    client = raw("--backend", backend, config=stoppable(backend, gateway_state))
    client.initialize()
    client.request("tools/call", {"name": "bash", "arguments": {"command": "setsid sleep 975 & touch $TMPDIR/scrap"}})
    processes = descendants(client.pid)
    lock = (machine.workspace_dir / "awake.lock").open()
    with lock:
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if gateway_state == "stopped":
            os.kill(next(p.pid for p in processes if p.command.split()[1:] == ["link"]), signal.SIGSTOP)
        assert client.close() == 0
        assert [process for process in processes if process.alive] == []
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert not list(machine.state_dir.rglob("scrap"))


def test_under_nohup_a_hangup_is_ignored_and_sigterm_still_ends_the_sandbox(machine, backend):
    with RawClient(machine, ["nohup", *machine.command("serve", "--backend", backend)]) as client:
        client.initialize()
        client.process.send_signal(signal.SIGHUP)
        called = client.request("tools/call", {"name": "bash", "arguments": {"command": "sleep 979 &"}})
        assert called["result"]["structuredContent"]["exit_code"] == 0
        processes = descendants(client.pid)
        client.process.terminate()
        assert client.process.wait(PATIENCE) == 0
        assert processes and not any(process.alive for process in processes)


def test_two_processes_on_one_workspace_share_files_and_not_temporary_ones(serve, backend):
    first, second = serve("--backend", backend), serve("--backend", backend)
    first.sh("echo shared > file; touch $TMPDIR/own")
    assert second.sh("cat file; ls $TMPDIR | grep -c own || true") == "shared\n0\n"
    second.close()
    assert succeeds(first, "test -e $TMPDIR/own && whoami")


def test_the_gateway_is_on_the_path_cached_and_replaceable(serve, cli, backend, machine):
    embedded = machine.root / "embedded"
    assert cli("gateway", "--output", embedded).returncode == 0
    size = 'wc -c < "$(command -v napbox-gateway)"'
    box = serve("--backend", backend)
    assert int(box.sh(size)) == embedded.stat().st_size
    box.close()

    (cached,) = machine.state_dir.glob("gateways/*/napbox-gateway")
    cached.unlink()
    write_file(cached, "cut short").chmod(0o555)
    assert int(serve("--backend", backend).sh(size)) == embedded.stat().st_size

    (machine.root / "other").write_bytes(embedded.read_bytes() + b"\0")
    other = serve("--backend", backend, config='[sandbox]\ngateway = "other"')
    assert int(other.sh(size)) == embedded.stat().st_size + 1

    write_file(machine.root / "wrong", "#!/bin/sh\necho this is no gateway; sleep 976")
    refusal = serve("--backend", backend, config='[sandbox]\ngateway = "wrong"').call("bash", command="true")
    assert refusal.is_error and "it is not napbox" in refusal.text
