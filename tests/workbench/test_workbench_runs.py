"""Runs: the fence, the posture and the record."""

import os
import socket
import stat

import pytest

from harness import require, wait_until
from harness.servers import SYSTEM_PYTHON
from harness.workbench import create, done, output, refused, run, workbench_config

require(os.path.exists(SYSTEM_PYTHON), f"needs {SYSTEM_PYTHON}")

CONNECT = "import socket, sys; socket.create_connection(('127.0.0.1', int(sys.argv[1])), 5)"


def test_a_run_works_in_the_project_itself_and_sees_nothing_else(serve, backend):
    box = serve(config=workbench_config(backend=backend, env={"GIVEN": "yes"}), env={"HOST_SECRET": "hush"})
    other = create(box, "other", {"secret": "theirs"})
    script = 'stat -c %i main.sh; echo "$1|$GIVEN|$HOST_SECRET"; wc -c; echo kept > made; cat "$2"'
    folder = create(box, "demo", {"main.sh": script})
    result = run(box, "demo", "main.sh", argv=["$(id); *", str(other / "secret")], stdin="x" * 300_000)
    assert result["stdout"].splitlines() == [str((folder / "main.sh").stat().st_ino), "$(id); *|yes|", "300000"]
    assert (result["exit_code"], result["ok"], result["timed_out"]) == (1, False, False)
    assert (folder / "made").read_text() == "kept\n"
    assert (result["sandbox_action"], result["lock"]["status"]) == (backend, "unlocked")
    assert result["enforced"].items() >= {"files": True, "network": True, "timeout_seconds": 300}.items()
    assert (box.status()["wakes"], box.descendants()) == (0, [])


def test_a_run_changes_modes_and_times_in_its_project_alone(serve, backend):
    box = serve(config=workbench_config(backend=backend))
    other = create(box, "other", {"file": "theirs"}) / "file"
    create(box, "demo", {"main.sh": 'for f in "$1" main.sh; do chmod 751 $f; touch -cd @5 $f; done; stat -c %a,%Y $f'})
    before = other.stat().st_ctime_ns
    result = run(box, "demo", "main.sh", argv=[str(other)])
    assert (result["stdout"], result["enforced"]["file_metadata"]) == ("751,5\n", True)
    assert other.stat().st_ctime_ns == before


def test_the_network_is_the_postures_and_can_only_be_taken_away(serve, backend):
    closed = serve("--network", "open", config=workbench_config(backend=backend, install_network="open"))
    opened = serve(config=workbench_config(backend=backend, network="open"))
    create(closed, "demo", {"main.py": CONNECT})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        argv = [listener.getsockname()[1]]
        assert run(opened, "demo", "main.py", argv=argv)["exit_code"] == 0
        assert run(opened, "demo", "main.py", argv=argv, network="none")["exit_code"] == 1
        assert run(closed, "demo", "main.py", argv=argv)["exit_code"] == 1
    refused(closed, "posture", "code_project_run", name="demo", entry="main.py", network="open")


def test_arguments_cannot_loosen_the_posture(serve):
    box = serve(config=workbench_config(timeout="30s", memory="256MiB", max_output=1000, runtimes=["python3"]))
    folder = create(box, "demo", {"main.py": "open('ran', 'w')", "main.sh": "touch ran"})
    for arguments, said in [
        ({"timeout": 31}, "31 s is above the posture's 30 s"),
        ({"memory_mb": 257}, "above the posture's 256"),
        ({"output_bytes": 1001}, "above the posture's 1000"),
        ({"entry": "main.sh"}, "does not allow the runtime bash"),
        ({"deps": {"python": ["six"]}}, "install_network"),
    ]:
        assert said in refused(box, "posture", "code_project_run", **{"name": "demo", "entry": "main.py"} | arguments)
    assert "install_network" in refused(box, "posture", "code_project_deps_install", name="demo", deps=["six"])
    for arguments in [{"timeout": -1}, {"argv": ["\0"]}, {"artifacts": ["["]}, {"lock_mode": "loose"}, {"lang": "x"}]:
        refused(box, "invalid_argument", "code_project_run", name="demo", entry="main.py", **arguments)
    refused(box, "not_found", "code_project_run", name="demo", entry="missing.py")
    assert sorted(os.listdir(folder)) == ["main.py", "main.sh"]


def test_a_run_ends_at_its_timeout_with_all_that_it_started(serve, backend):
    box = serve(config=workbench_config(backend=backend))
    create(box, "demo", {"main.sh": "trap '' TERM; setsid sleep 600 & sleep 600"})
    result = run(box, "demo", "main.sh", timeout=0.3)
    assert (result["timed_out"], result["exit_code"], result["enforced"]["timeout_seconds"]) == (True, None, 0.3)
    assert box.descendants() == []


def test_memory_is_limited(serve, backend):
    box = serve(config=workbench_config(backend=backend, memory="512MiB"))
    create(box, "demo", {"main.py": "print(len(b'x' * (100 << 20)))"})
    assert output(box, "demo", "main.py") == f"{100 << 20}\n"
    result = run(box, "demo", "main.py", memory_mb=64)
    assert (result["ok"], result["stdout"], result["enforced"]["memory_bytes"]) == (False, "", 64 << 20)
    signs = {"rlimit": "MemoryError", "cgroup": "memory limit"}
    assert signs[result["enforced"]["memory"]] in result["stderr"] + "".join(result["notes"])


def test_a_device_is_there_only_if_it_is_granted(serve, backend, machine):
    device = machine.root / "zeros"
    try:
        os.mknod(device, stat.S_IFCHR | 0o600, os.stat("/dev/zero").st_rdev)
        device.open("rb").close()
    except PermissionError:
        pytest.skip("needs the right to make a device")
    granted = serve(config=workbench_config(backend=backend, devices=[str(device)]))
    create(granted, "demo", {"main.sh": 'head -c 7 "$1" | wc -c'})
    result = run(granted, "demo", "main.sh", argv=[str(device)])
    assert (result["stdout"], result["enforced"]["devices"]) == ("7\n", [str(device)])
    assert output(serve(config=workbench_config(backend=backend)), "demo", "main.sh", argv=[str(device)]) == "0\n"


def test_long_output_keeps_its_start_and_its_end(serve):
    box = serve(config=workbench_config())
    create(box, "demo", {"main.sh": "echo first; head -c 3000000 /dev/zero | tr '\\0' x; echo last"})
    result = run(box, "demo", "main.sh", output_bytes=20, stdin="unread" * 100_000)
    assert (result["stdout"], result["truncated"]) == ("first\nxxxx\n[2999991 bytes left out]\nxxxxxlast\n", True)


def test_a_run_that_fills_the_quota_is_stopped_until_there_is_room(serve):
    box = serve(config=workbench_config(quota="10KB"))
    create(box, "demo", {"fill.sh": "head -c 20000 /dev/zero > big; sleep $1", "main.sh": "echo fine"})
    for seconds, exit_code in [(0, 0), (600, None)]:
        result = run(box, "demo", "fill.sh", argv=[seconds])
        assert result["exit_code"] == exit_code and "its quota is 10000" in result["notes"][0]
        refused(box, "quota_exceeded", "code_project_run", name="demo", entry="main.sh")
        done(box, "code_project_remove", name="demo", path="big")
        assert output(box, "demo", "main.sh") == "fine\n"


def test_a_project_of_many_files_is_measured_after_its_run(serve):
    box = serve(config=workbench_config(quota="10KB"))
    create(box, "demo", {"main.sh": "touch $(seq 300); head -c 20000 /dev/zero > big"})
    assert run(box, "demo", "main.sh")["notes"] == []

    def refusal():
        return box.call("code_project_run", name="demo", entry="main.sh").data.get("code")

    assert wait_until(refusal, "the quota to be noticed") == "quota_exceeded"


def test_runs_and_artifacts_are_read_later_as_they_were(serve):
    config = workbench_config(keep_runs=2)
    with serve(config=config) as box:
        create(box, "demo", {"main.sh": 'mkdir -p out/deep; echo "$1" > out/deep/a.txt; ln -sf /etc/passwd out/b.txt'})
        runs = [run(box, "demo", "main.sh", argv=[word], artifacts=["out/**/*.txt"]) for word in ["one", "two", "six"]]
    assert runs[1]["artifacts"] == [{"path": "out/deep/a.txt", "bytes": 4, "text": "two\n", "truncated": False}]
    box, ids = serve(config=config), [result["run_id"] for result in runs]
    assert [listed["run_id"] for listed in done(box, "code_run_info")["runs"]] == [ids[2], ids[1]]
    assert done(box, "code_run_info", run_id=ids[1]) == runs[1]
    assert done(box, "code_artifact_read", run_id=ids[1], path="out/deep/a.txt")["text"] == "two\n"
    done(box, "code_artifact_read", run_id=ids[1], path="out/deep/a.txt", workspace_path="kept.txt")
    assert box.sh("cat kept.txt") == "two\n"
    refused(box, "not_found", "code_artifact_read", run_id=ids[1], path="out/b.txt")
    refused(box, "not_found", "code_run_info", run_id=ids[0])
    refused(box, "invalid_argument", "code_run_info", run_id="../runs")


def test_artifacts_that_match_no_file_are_pointed_out(serve):
    box = serve(config=workbench_config())
    create(box, "demo", {"main.sh": "mkdir -p out; touch out/a"})
    assert "`out/**`" in run(box, "demo", "main.sh", artifacts=["out"])["notes"][0]
    result = run(box, "demo", "main.sh", artifacts=["out/**"])
    assert ([artifact["path"] for artifact in result["artifacts"]], result["notes"]) == (["out/a"], [])


@pytest.mark.parametrize("end", ["cancel", "kill"])
def test_a_run_ends_with_its_call_or_with_napbox(serve, end):
    box = serve(config=workbench_config())
    folder = create(box, "demo", {"main.sh": "touch started; sleep 600", "quick.sh": "echo beside"})
    call = box.start("code_project_run", name="demo", entry="main.sh")
    wait_until((folder / "started").exists, "the run to start")
    processes, other = box.descendants(), serve(config=workbench_config())
    [listed] = done(other, "code_run_info")["runs"]
    assert listed["state"] == "running"
    assert output(other, "demo", "quick.sh") == "beside\n"
    call.cancel() if end == "cancel" else box.kill()
    wait_until(lambda: not any(process.alive for process in processes), "the run's processes to end")
    assert done(other, "code_run_info", run_id=listed["run_id"])["state"] == "interrupted"
    done(other, "code_project_remove", name="demo")


def test_a_project_that_is_running_is_not_removed(serve):
    box = serve(config=workbench_config())
    folder = create(box, "demo", {"main.sh": "touch started; until [ -e go ]; do sleep 0.1; done"})
    call = box.start("code_project_run", name="demo", entry="main.sh")
    wait_until((folder / "started").exists, "the run to start")
    refused(box, "busy", "code_project_remove", name="demo")
    done(box, "code_project_write", name="demo", path="go", content="")
    assert call.result().data["exit_code"] == 0


def test_a_runtime_that_the_fence_lacks_is_named_with_the_fix(serve, machine):
    (toolchain := machine.home / "bin").mkdir()
    (toolchain / "zig").write_text('#!/bin/sh\necho "$@"\n')
    (toolchain / "zig").chmod(0o755)
    env = {"PATH": f"{toolchain}:{os.environ['PATH']}"}
    box = serve(config=workbench_config(env={"PATH": "/nowhere"}), env=env)
    create(box, "demo", {"main.zig": ""})
    assert str(toolchain) in refused(box, "unavailable", "code_project_run", name="demo", entry="main.zig")
    box = serve(config=workbench_config(read_only=[str(toolchain)]), env=env)
    assert output(box, "demo", "main.zig", argv=["x"]) == "run ./main.zig -- x\n"
    said = refused(box, "lock_mismatch", "code_project_run", name="demo", entry="main.zig", lock_mode="verify")
    assert "zig is unlocked" in said
