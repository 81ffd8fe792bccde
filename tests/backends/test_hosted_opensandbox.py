"""OpenSandbox's own settings and rules, against its real server."""

from datetime import UTC, datetime, timedelta

import pytest

from harness import wait_until
from harness.hosted import failure, on
from harness.hosted.opensandbox import Server
from harness.hosted.peer import ALWAYS, Reply, refuse
from harness.rigs import docker


@on("opensandbox")
def test_opensandbox_gets_its_options_and_never_drops_a_closed_network(site, cli, tmp_path):
    peer = site.peer
    assert "egress sidecar" in failure(cli, site.with_options({"network": "none"}, allow_out=["example.com"]))
    rules = [{"action": "allow", "target": "example.com"}]
    assert peer.seen(peer.CREATE)[0].json["networkPolicy"] == {"defaultAction": "deny", "egress": rules}

    (tmp_path / "data").mkdir()
    (tmp_path / "data/file").write_text("mounted\n")
    volume = {"name": "data", "host": str(tmp_path / "data"), "mount_path": "/data", "read_only": True}
    config = site.with_options({"memory": "256MiB", "cpus": 1.5, "user": "1234:1234"}, volumes=[volume], timeout="1h")
    done = cli("exec", "--", "sh", "-c", "cat /data/file; id -u; test -w /data || echo ro", config=config)
    assert done.stdout == "mounted\n1234\nro\n", done.stderr
    (listed,) = peer.listed()
    limits = peer.inspect(listed["id"])["HostConfig"]
    assert (limits["Memory"], limits["NanoCpus"]) == (256 << 20, 1_500_000_000)
    assert listed.get("expiresAt") is None

    assert "cannot close" in failure(cli, site.with_options({"network": "none"}))
    assert peer.sandboxes() == {listed["id"]: False}


@on("opensandbox")
def test_a_denied_name_comes_before_the_wildcard_that_allows_it(site, cli):
    failure(cli, site.with_options(allow_out=["*.example.com"], deny_out=["internal.example.com"]))
    rules = site.peer.seen(site.peer.CREATE)[0].json["networkPolicy"]["egress"]
    assert [(it["action"], it["target"]) for it in rules] == [
        ("deny", "internal.example.com"),
        ("allow", "*.example.com"),
    ]


@on("opensandbox")
def test_opensandbox_never_expires_and_ends_its_processes_when_napbox_is_killed(site, serve):
    box = serve(config=site.with_options({"lease": "5s"}))
    box.sh("echo kept > file; setsid sleep 903 >/dev/null 2>&1 &")
    id = box.status()["sandbox_id"]
    box.kill()
    wait_until(lambda: not site.running(), "the gateway to end")
    assert not any("sleep 903" in process.command for process in site.peer.processes(id))
    assert [it.get("expiresAt") for it in site.peer.listed()] == [None]
    assert serve(config=site.config()).sh("cat file") == "kept\n"


@on("opensandbox")
def test_opensandbox_puts_off_a_lifetime_that_the_server_demands_as_far_as_it_may(site, serve, cli):
    peer, config = site.peer, site.with_options(timeout="1h")

    def hours_left():
        return (datetime.fromisoformat(peer.listed()[0]["expiresAt"]) - datetime.now(UTC)) / timedelta(hours=1)

    def demand_lifetime(request, proceed):
        return proceed() if "timeout" in request.json else refuse(400, None, "timeout: it is required")()

    def cap(request, proceed):
        is_far = datetime.fromisoformat(request.json["expiresAt"]) > datetime.now(UTC) + timedelta(days=1)
        return refuse(400)() if is_far else proceed()

    peer.inject(peer.CREATE, demand_lifetime, ALWAYS)
    box = serve(config=config)
    box.sh("true")
    wait_until(lambda: hours_left() > 9 * 365 * 24, "the renewal")
    box.close()
    assert hours_left() > 9 * 365 * 24

    peer.inject("POST .*/renew-expiration", cap, ALWAYS)
    done = cli("exec", "--", "true", config=config)
    assert done.returncode == 0 and "will be deleted with its files" in done.stderr
    renewal, pause = [it for it in peer.requests if it.method == "POST"][-2:]
    assert pause.path.endswith("/pause") and renewal.json["expiresAt"] == peer.listed()[0]["expiresAt"]
    assert round(hours_left()) == 1


@on("opensandbox")
def test_a_refusal_for_another_cause_is_not_blamed_on_the_sidecar(site, cli):
    said = failure(cli, site.with_options({"network": "none"}, sandbox_metadata={"team": "a b"}))
    assert "a b" in said and "sidecar" not in said


@on("opensandbox")
def test_a_server_that_forwards_all_traffic_is_not_said_to_lack_its_sidecar(site, cli):
    site.peer.server = Server(mode="forward", upstream_proxy={"url": site.peer.url, "authorization": "Bearer unused"})
    said = failure(cli, site.with_options({"network": "none"}))
    assert 'egress.mode = "forward"' in said and 'network = "open"' in said and "sidecar" not in said
    assert len(site.peer.seen(site.peer.CREATE)) == 1 and site.kept() == []


@on("opensandbox")
def test_a_server_that_demands_a_policy_is_given_one_that_allows_all_for_an_open_network(site, cli):
    peer, words = site.peer, "sidecar scan detection requires networkPolicy outside forward mode"
    peer.inject(peer.CREATE, refuse(400, None, words))
    # This server has no sidecar to go on with.
    said = failure(cli, site.config())
    assert "egress.image must be configured" in said and 'network = "open"' not in said
    first, second = (request.json for request in peer.seen(peer.CREATE))
    assert "networkPolicy" not in first and second["networkPolicy"] == {"defaultAction": "allow", "egress": []}
    assert second["metadata"] == first["metadata"] | {"napbox.filtered": "true"}


@on("opensandbox")
def test_on_the_hosts_network_a_second_workspace_is_kept_out_of_the_first(site, serve, cli):
    site.peer.server = Server("host")
    first = serve(config=site.config())
    first.sh("echo private > file")
    done = cli("exec", "--workspace", "second", "--", "cat", "file", config=site.config())
    assert done.stdout == "" and 'network_mode = "bridge"' in done.stderr
    assert first.sh("cat file") == "private\n" and len(site.peer.sandboxes()) == 1


@on("opensandbox")
def test_a_killed_container_is_replaced_with_its_last_checkpoint(site, cli):
    assert cli("exec", "--", "touch", "file", config=site.config()).returncode == 0
    (id,) = site.peer.sandboxes()
    docker("kill", f"sandbox-{id}")
    wait_until(lambda: site.peer.listed()[0]["status"]["state"] == "Failed", "the container's end")
    site.peer.inject("GET .*/endpoints/", refuse(403), ALWAYS)
    assert "injected" in failure(cli, site.config())
    assert [it["id"] for it in site.peer.listed()] == [id], "its disk outlasts a replacement that fails"
    site.peer.mend()
    done = cli("exec", "--", "ls", config=site.config())
    assert done.stdout == "file\n", done.stderr


@on("opensandbox")
def test_a_resume_is_not_repeated_while_the_state_lags_behind_it(site, cli):
    peer = site.peer
    assert cli("exec", "--", "touch", "file", config=site.config()).returncode == 0

    def lag(_, proceed):
        peer.inject("GET /v1/sandboxes/[^/]+$", lambda *_: Reply(200, {"status": {"state": "Paused"}}), times=5)
        return proceed()

    peer.inject("POST .*/resume$", lag)
    done = cli("exec", "--", "ls", config=site.config())
    assert done.stdout == "file\n" and len(peer.seen("POST .*/resume$")) == 1, done.stderr


@on("opensandbox")
def test_a_pause_that_fails_or_is_always_refused_is_not_waited_for(site, cli):
    peer = site.peer

    def fail(*_):
        peer.inject("GET /v1/sandboxes/[^/]+$", lambda *_: Reply(200, {"status": {"state": "Pausing"}}))
        return Reply(202)

    peer.inject("POST .*/pause$", fail)
    assert "pause of the sandbox" in cli("exec", "--", "true", config=site.config()).stderr
    peer.inject("POST .*/pause$", refuse(409, None, "not under gVisor"), ALWAYS)
    assert "not under gVisor" in cli("exec", "--", "true", config=site.config()).stderr


@on("opensandbox")
@pytest.mark.parametrize("is_secured", [True, False])
def test_a_closed_sandbox_gets_its_policy_at_the_next_wake_with_or_without_secure_access(site, cli, is_secured):
    site.peer.pose_as_cluster()
    done = cli("exec", "--", "touch", "file", config=site.with_options({"network": "none"}, secure_access=is_secured))
    assert done.returncode == 0, done.stderr
    # A sandbox keeps its token, whatever the settings say later.
    done = cli("exec", "--", "ls", config=site.with_options({"network": "none"}, allow_out=["example.com"]))
    assert done.stdout == "file\n", done.stderr
    (change,) = site.peer.seen("PUT .*/networkpolicy")
    assert change.json == {"defaultAction": "deny", "egress": [{"action": "allow", "target": "example.com"}]}


@on("opensandbox")
def test_the_servers_proxy_is_used_only_where_the_sandboxes_own_endpoint_does_not_answer(site, cli):
    peer = site.peer

    def way():
        done = cli("exec", "--", "echo", "hi", config=site.config())
        assert done.stdout == "hi\n", done.stderr
        return peer.links()[-1].path.split("/")[1]

    def way_to_a_daemon_that_is_starting():
        peer.mend()
        peer.inject("GET /direct/.*/ping", refuse(502), times=2)
        peer.inject("GET /direct/.*/ping", lambda *_: Reply(200), ALWAYS)
        return way()

    def refuse_proxy(request, proceed):
        """As a server whose daemons authenticate."""
        is_refused = "use_server_proxy" in request.query
        return refuse(400, None, "use_server_proxy is not supported")() if is_refused else proceed()

    peer.inject(r"\w+ /direct/", lambda *_: None, ALWAYS)
    assert way() == "v1"
    # A busy machine may miss the 3 s, and then rightly takes the proxy.
    wait_until(lambda: way_to_a_daemon_that_is_starting() == "direct", "a wake by the sandbox's own endpoint")
    peer.mend()
    peer.inject("GET .*/endpoints/44772", refuse_proxy, ALWAYS)
    peer.inject("GET /direct/.*/ping", refuse(502), ALWAYS)
    assert way() == "direct"
    assert "remove `use_server_proxy`" in failure(cli, site.with_options(use_server_proxy=True))
