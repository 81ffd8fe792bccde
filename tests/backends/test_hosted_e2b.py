"""E2B's own settings and rules."""

import shutil

import pytest

from harness import wait_until
from harness.history import act, change
from harness.hosted import failure, on
from harness.hosted.peer import ALWAYS, refuse


@on("e2b")
def test_e2b_gets_its_options_and_follows_a_changed_network(site, cli):
    peer, own = site.peer, {"template": "mine", "os_user": "app", "sandbox_metadata": {"team": "a b&c"}}
    sandbox = {"labels": {"tier": "1"}, "gateway_port": 4321, "setup": ["true"], "setup_network": "open"}
    sandbox |= {"cpus": 2.5, "memory": "1000MiB"}
    config = site.with_options(sandbox, **own, allow_out=["example.com"], workdir="/home/user/it's here")
    assert cli("exec", "--", "pwd", config=config).stdout == "/home/user/it's here\n"
    made = peer.seen(peer.CREATE)[0].json
    assert [made[it] for it in ("templateID", "cpuCount", "memoryMB", "allow_internet_access")] == [
        "mine",
        3,
        1024,
        True,
    ]
    assert made["metadata"].items() >= {"team": "a b&c", "tier": "1"}.items()
    closed = {"allowPublicTraffic": False, "allowOut": ["example.com"], "denyOut": ["0.0.0.0/0"]}
    assert (peer.cell.order["network"], peer.cell.order["allow_internet_access"]) == (closed, False)
    assert {link.headers["e2b-sandbox-port"] for link in peer.links()} == {"4321"}
    assert {start.headers["authorization"] for start in peer.seen("POST /process")} == {"Basic YXBwOg=="}
    assert peer.seen(peer.UPLOAD)[0].query["username"] == "app"
    assert "set it back" in failure(cli, site.with_options(api_url=peer.url.replace("127.0.0.1", "localhost")))


@on("e2b")
def test_files_that_fell_back_to_an_older_snapshot_are_told_of_and_can_be_restored(site, serve, cli, tmp_path):
    def run(command):
        box = serve(config=site.config())
        made = change(box, command)
        box.close()
        assert "earlier wake" not in box.stderr
        return made

    run("echo old > file")
    home = site.peer.cell.path(site.peer.cell.home)
    snapshot = shutil.copytree(home, tmp_path / "snapshot", symlinks=True)
    newer = run("echo new > file")
    shutil.copytree(snapshot, home, symlinks=True, dirs_exist_ok=True)
    # A wake that fails must not use the warning up.
    site.peer.inject("POST /process", lambda _, proceed: site.peer.inject("POST /process", refuse(403)) or proceed())
    assert failure(cli, site.config())

    box = serve(config=site.config())
    result = box.call("bash", command="cat file")
    assert result.data["stdout"] == "old\n" and "came back with older files" in result.text
    act(box, "restore", newer)
    assert box.sh("cat file") == "new\n"


@on("e2b")
def test_an_allowed_block_does_not_open_a_denied_address(site, cli):
    config = site.with_options({"network": "open"}, allow_out=["203.0.113.0/24"], deny_out=["203.0.113.7"])
    assert cli("exec", "--", "true", config=config).returncode == 0
    network = site.peer.seen(site.peer.CREATE)[0].json["network"]
    assert (network["allowOut"], network["denyOut"]) == ([], ["203.0.113.7"])


@pytest.mark.parametrize(("version", "user"), [("0.3.9", "user"), ("0.4.0", None), ("0.10.0", None)])
@on("e2b")
def test_only_a_daemon_that_has_no_default_user_is_told_one(site, cli, version, user):
    site.peer.envd_version = version
    done = cli("exec", "--", "echo", "hi", config=site.config())
    assert done.stdout == "hi\n", done.stderr
    assert site.peer.seen(site.peer.UPLOAD)[0].query.get("username") == user


@on("e2b")
def test_a_size_that_the_template_lacks_is_refused_with_the_settings_to_change(site, cli):
    assert "remove `cpus` and `memory`" in failure(cli, site.config(sandbox={"cpus": 4})) and site.kept() == []


@on("e2b")
def test_a_sandbox_that_hung_before_its_pause_is_rebooted_and_no_other(site, cli):
    peer, config = site.peer, site.config()
    assert cli("exec", "--", "sh", "-c", "echo kept > file", config=config).returncode == 0
    peer.hung.add(peer.cell.id)
    for is_rebooted in (True, False):
        done = cli("exec", "--", "cat", "file", config=config)
        assert done.stdout == "kept\n" and ("is rebooted" in done.stderr) == is_rebooted, done.stderr
    assert [request.json.get("memory") for request in peer.seen("POST .*/connect")].count(False) == 1


@pytest.mark.parametrize(("status", "then_hangs"), [(409, False), (409, True), (503, True)])
@on("e2b")
def test_a_start_that_runs_out_of_time_has_the_vendors_last_refusal(site, cli, status, then_hangs):
    peer, connect = site.peer, "POST .*/connect"
    assert cli("exec", "--", "true", config=site.config()).returncode == 0
    # Only a second request proves that the refusal was read in time, which a busy machine may need longer for.
    for timeout in ("1s", "4s", "16s", "40s"):
        before = len(peer.seen(connect))
        peer.mend()
        peer.inject(connect, refuse(status, message="it is being moved"), 1 if then_hangs else ALWAYS)
        peer.inject(connect, peer.hang, ALWAYS)
        said = failure(cli, site.config(sandbox={"timeout": timeout}))
        if "it is being moved" in said or len(peer.seen(connect)) > before + 1:
            break
    assert "it is being moved" in said and "`timeout`" in said


@on("e2b")
def test_a_renewal_that_meets_a_paused_sandbox_does_not_call_it_deleted(site, serve):
    peer, box = site.peer, serve(config=site.with_options(timeout="3s"))
    box.sh("echo kept > file")
    # The link stays up, so only the renewal can notice.
    peer.cell.state = "paused"
    wait_until(lambda: box.status()["state"] == "asleep", "the pause to be noticed")
    after = box.call("bash", command="cat file")
    assert after.data["stdout"] == "kept\n" and "has paused" in after.text and "deleted" not in after.text


@on("e2b")
@pytest.mark.parametrize("user", ["1000", "app:app"])
def test_a_user_that_envd_cannot_look_up_is_refused_before_a_sandbox_is_made(site, cli, user):
    assert "by its name" in failure(cli, site.with_options({"user": user}))
    assert site.peer.seen(site.peer.CREATE) == []
