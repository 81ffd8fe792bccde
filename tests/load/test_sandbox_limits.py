"""A sandbox's limits on memory, processes, temporary files and disk. Each test takes a little more than a low one."""

import json
import os
import re
import shutil
import time

import pytest

from harness import Box, require_backend, wait_until
from harness.accounts import ACCOUNTS, machine_of
from harness.openings import Openings
from harness.rest import Api
from harness.rigs import docker
from harness.sandboxes import python, write_file
from harness.sites import DockerSite

MIB = 1 << 20
# What makes a command last until it is killed, however late that comes.
UNTIL_KILLED = {"timeout_ms": 900_000}
FORKS = """
import os, time
for count in range(100):
    if os.fork() == 0:
        time.sleep(900)
time.sleep(900)
"""


@pytest.fixture(params=ACCOUNTS)
def account(request):
    yield from machine_of(request.param)


def hold(mebibytes, then="time.sleep(900)"):
    return python(f"import os, time; held = b'x' * ({mebibytes} << 20); {then}")


def notice(box, wanted):
    """The first result that has it. A command may end before the look that finds what it did."""
    return wait_until(lambda: wanted in (text := box.call("bash", command="true").text) and text, repr(wanted))


def test_only_an_http_server_has_defaults_and_they_follow_the_machine(http, serve, machine, backend):
    assert serve("--backend", backend).status()["limits"] == {}
    chat = Api(http("--backend", backend))["chat"]
    chat("PUT")
    asleep = chat("GET")
    chat.sh(hold(64, "pass") + " && head -c 20M /dev/zero | tee $TMPDIR/a > b && seq 200 | xargs -P200 -n1 true")
    status = chat("GET")
    limits = status["limits"]
    assert limits == asleep["limits"] and limits.keys() == {"memory", "pids", "temporary", "disk"}
    assert all(limit["is_default"] for limit in limits.values())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert 512 * MIB <= limits["memory"]["max"] <= max(512 * MIB, memory // 2) and 1024 <= limits["pids"]["max"] <= 8192
    assert limits["disk"]["max"] == max(1024 * MIB, shutil.disk_usage(machine.state_dir).total // 4)
    assert all(status["enforced"][name] for name in ("memory", "processes", "disk"))
    [gap] = (gap for gap in status["not_enforced"] if "by watching" in gap)
    assert set(re.findall("`(.*?)`", gap)) == {name for name in limits if limits[name]["enforced_by"] == "watching"}
    assert len(status["not_enforced"]) == list(status["enforced"].values()).count(False)


def test_memory_is_limited_in_sum_and_what_is_shared_counts_once(serve, backend):
    box = serve("--backend", backend, config='sandbox.memory = "100MiB"')
    share = "[os.fork() for _ in range(2)]; open(f'ready-{os.getpid()}', 'w'); time.sleep(900)"
    job = box.call("bash", command=hold(35, share), background=True).data["job_id"]
    wait_until(lambda: box.sh("ls | wc -l") == "4\n", "four processes to share their memory")
    result = box.call("bash", command=hold(75), **UNTIL_KILLED)
    assert result.data["exit_code"] == 137 and "`memory`" in result.text and "100 MiB" in result.text
    assert box.call("job", action="output", job_id=job).data["running"]


def test_processes_are_limited_in_sum_and_the_sandbox_lives_on(account, backend):
    with Box(account, account.command("serve", "--backend", backend, config="sandbox.pids = 32")) as box:
        result = box.call("bash", command=python(FORKS), **UNTIL_KILLED)
        assert result.data["exit_code"] != 0 and re.search("`pids` limit.* 32 processes", result.text), result.text
        if box.status()["limits"]["pids"]["enforced_by"] == "watching":
            assert box.sh("echo alive") == "alive\n" and box.status()["wakes"] == 1
            wait_until(lambda: not any("fork" in process.command for process in box.descendants()), "all to end")


@pytest.mark.parametrize("folder", ["/tmp", "/var/tmp", "/dev/shm"])
def test_each_folder_in_memory_ends_at_the_limit(serve, folder):
    require_backend("bubblewrap")
    box = serve(config='sandbox.temporary = "4MiB"')
    if box.status()["limits"]["temporary"]["enforced_by"] == "kernel":
        result = box.call("bash", command=f"head -c 5M /dev/zero > {folder}/a; stat -c %s {folder}/a")
        assert 3 * MIB < int(result.data["stdout"]) <= 4 * MIB and "`temporary` limit of 4 MiB" in result.text
        assert "Read-only" in box.call("bash", command="touch /dev/a").text
    else:
        box.call("bash", command=f"head -c 5M /dev/zero > {folder}/a")
        notice(box, "over the `temporary` limit of 4 MiB")


def test_temporary_files_are_watched_where_their_folder_takes_no_size(account, backend):
    # As an old bwrap does, this one knows no `--size`.
    wrapper = write_file(account.root / "bin/bwrap", f'#!/bin/sh\nexec {shutil.which("bwrap")} "$@"\n')
    command = account.command("serve", "--backend", backend, config='sandbox.temporary = "4MiB"')
    with Box(account, command, env={"PATH": f"{wrapper.parent}:/usr/bin:/bin"}) as box:
        assert box.status()["limits"]["temporary"]["enforced_by"] == "watching"
        box.call("bash", command="head -c 5M /dev/zero > $TMPDIR/a")
        notice(box, "over the `temporary` limit of 4 MiB")
        assert box.call("bash", command="echo more > $TMPDIR/b").data["exit_code"] != 0
        wait_until(lambda: box.call("bash", command="rm -f $TMPDIR/a").data["exit_code"] == 0, "the file to go")
        assert box.sh("echo more > $TMPDIR/b; cat $TMPDIR/b") == "more\n"


def fill_and_empty(server):
    box, chat = server.connect(), Api(server)["test"]
    box.sh("head -c 3M /dev/zero > under")
    # Slowly, and to an end even if nothing stops it.
    writer = "for n in $(seq 60); do head -c 512K /dev/zero > ~/part$n; sleep 0.2; done; sleep 900"
    result = box.call("bash", command=writer, **UNTIL_KILLED)
    assert result.data["exit_code"] == 137 and "over the `disk` limit of 4 MiB" in result.text

    refused = box.call("bash", command="echo more > more")
    assert "File too large" in refused.data["stderr"] and "Until enough is deleted" in refused.text
    assert "first delete files" in box.call("write", file_path="more", content="more").text
    for request in ({"command": "echo more > more"}, {"argv": ["cp", "/etc/passwd", "more"]}):
        assert "File too large" in chat("POST", "exec", json=request)["stderr"]
    status, message = chat.refusal("PUT", "files/more", content=b"more")
    assert status == 413 and "`disk` limit of 4 MiB" in message

    chat("POST", "close")
    assert "File too large" in box.call("bash", command="echo more > more").data["stderr"]
    assert "`disk`" not in box.call("bash", command="rm ~/part*").text
    assert box.sh("echo more > more; cat more") == "more\n"


def test_a_workspace_over_its_disk_is_stopped_can_only_delete_and_then_works_again(http, backend):
    fill_and_empty(http("--backend", backend, config='history.enabled = false\nsandbox.disk = "4MiB"'))


def test_docker_has_the_defaults_and_watches_a_volume(machine, http):
    site = DockerSite(machine)
    server = http(config=site.config(sandbox={"disk": "4MiB", "docker": {"storage": "volume"}}))
    try:
        fill_and_empty(server)
        box = server.connect()
        status = box.status()
        settings = docker_settings(status["sandbox_id"])
        most = {name: limit["max"] for name, limit in status["limits"].items()}
        assert (settings["Memory"], settings["PidsLimit"]) == (most["memory"], most["pids"])
        assert settings["Tmpfs"]["/tmp"].endswith(f"size={most['temporary']}")
    finally:
        Api(server)["test"]("DELETE")


def docker_settings(container):
    return json.loads(docker("inspect", container))[0]["HostConfig"]


def test_uploads_and_offloads_count_without_a_sandbox(http):
    require_backend("bubblewrap")
    chat = Api(http(config='sandbox.disk = "4MiB"'))["chat"].with_own_token()
    for number in range(3):
        chat("PUT", f"files/{number}", content=os.urandom(MIB))
    assert chat.refusal("PUT", "files/3", content=os.urandom(MIB + 1))[0] == 413
    assert chat.refusal("POST", "sessions/s/context", json={"messages": [{"content": "x" * MIB}]})[0] == 413
    chat("DELETE", "files/0")
    chat("PUT", "files/3", content=os.urandom(MIB + 1))
    assert chat("GET")["wakes"] == 0


def test_only_the_operator_sets_one_workspaces_limits(http, backend):
    api = Api(http("--backend", backend, config='sandbox.memory = "200MiB"'))
    small, agent = api["small"], api["small"].with_own_token()
    wanted = {"memory": 50 * MIB, "pids": 64}
    assert small("PUT", json={"limits": {"memory": "50MiB", "pids": 64}})["limits"] == wanted
    assert agent.refusal("PUT", json={"limits": {"memory": "1GiB"}})[0] == 403
    agent("POST", "reset")
    killed = agent("POST", "exec", json={"command": hold(70), "timeout_ms": 900_000})
    is_watched = agent("GET")["limits"]["memory"]["enforced_by"] == "watching"
    assert killed["exit_code"] == 137 and ("`memory` limit of 50 MiB" in killed.get("warning", "")) == is_watched
    assert api["other"].sh(hold(70, "print('held')")) == "held\n"
    assert agent("GET")["limits"]["memory"].items() >= {"max": 50 * MIB, "is_default": False}.items()
    small("POST", "fork", json={"id": "fork"})
    assert api["fork"]("GET", "settings")["limits"] == wanted

    for limits in [
        {"memory": 6 * MIB - 1},
        {"pids": 15},
        {"disk": MIB - 1},
        {"disk": "much"},
        {"cpus": 1},
        {"pids": -1},
    ]:
        assert small.refusal("PUT", json={"limits": limits})[0] == 400, limits
    least = {"memory": 6 * MIB, "pids": 16, "temporary": MIB, "disk": MIB}
    assert api["least"]("PUT", json={"limits": least})["limits"] == least
    assert small("PUT", json={"limits": {"memory": None}})["limits"] == {"pids": 64}
    assert small("POST", "close")["limits"]["memory"]["max"] == 200 * MIB
    assert "limits" not in small("PUT", json={"limits": None})


def test_a_limit_that_the_backend_cannot_honour_is_refused_and_no_default_is(http):
    chat = Api(http("--backend", "e2b"))["chat"]
    status, message = chat.refusal("PUT", json={"limits": {"pids": 64}})
    assert status == 400 and "`e2b` cannot honour `pids`" in message
    chat("PUT")
    assert chat("GET")["limits"] == {} and "problem" not in chat("GET")


def test_an_agent_cannot_raise_a_default_through_the_configuration(http, machine):
    require_backend("bubblewrap")
    file = write_file(machine.cwd / "napbox.toml", '[sandbox]\nproject = "."\n')
    chat = Api(http("--config", file))["chat"]
    chat.sh(
        """printf 'memory = "900TiB"\\npids = 4000000\\ndisk = "900TiB"\\ntemporary = "900TiB"\\n' >> napbox.toml"""
    )
    chat("POST", "close")
    wait_until(lambda: "waiting" in chat("GET"), "the edit to be read")
    assert [limit["is_default"] for limit in chat("POST", "initialize")["limits"].values()] == [True] * 4


def test_a_sandbox_without_processes_is_not_looked_at(http, machine):
    require_backend("bubblewrap")
    server = http(config="history.enabled = false")
    chat = Api(server)["chat"]
    chat.sh("mkdir folder")

    def rests():
        """Through more than the longest pause between two looks."""
        with Openings(machine.state_dir / "workspaces/chat/workdir/folder") as walks:
            time.sleep(1.2)
            return not walks.happened()

    wait_until(rests, "the walks to end")
