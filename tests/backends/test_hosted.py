"""What the three hosted backends promise beyond the contract: their requests, their settings and their peers."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from harness import PATIENCE, require_outside_data, wait_until
from harness.hosted import failure, on
from harness.hosted.contracts import SPECS
from harness.hosted.packages import SOURCES, vendors_bin
from harness.hosted.peer import ALWAYS, Request, lose_answer, refuse
from harness.hosted.sites import VENDORS
from harness.rest import Api


@on(*VENDORS)
def test_talking_and_the_doctor_of_another_backend_send_nothing(site, serve, cli):
    box = serve(config=site.config(workspace={"instructions": "Work in {workdir} on {backend}."}))
    assert f"Work in . on {site.backend}." in box.instructions and "bash" in box.tools()
    assert not box.call("skill").is_error and box.status()["sandbox_id"] is None
    box.close()
    findings = json.loads(cli("doctor", "--json", "--backend", "local", config=site.config()).stdout)["backends"]
    assert [(found["usable"], found["tried"]) for found in findings if found["name"] == site.backend] == [(True, False)]
    assert site.peer.requests == []


@on(*VENDORS)
def test_a_sandbox_is_made_once_suspended_in_sleep_and_found_again(site, http, serve):
    peer, config = site.peer, site.config(workspace={"instructions": "Work in {workdir}."})
    server = http(config=config, env={"NAPBOX_LOG": "trace"})
    chat = Api(server)["test"]
    workdir, id = chat.sh("echo kept > file; pwd").strip(), chat("GET")["sandbox_id"]
    assert workdir == {"e2b": "/home/user", "daytona": "/home/daytona", "opensandbox": ""}[site.backend] + "/workspace"
    assert peer.sandboxes() == {id: True} and peer.key not in chat.sh("env; cat /proc/[0-9]*/cmdline")
    chat("POST", "close")
    assert peer.sandboxes() == {id: False} and not site.gateways(id) and chat("GET")["sandbox_id"] is None
    assert server.stop() == 0 and peer.key not in server.stderr

    requests, searches = len(peer.requests), len(peer.seen(peer.SEARCH))
    later = serve(config=config)
    assert f"Work in {workdir}." in later.instructions and len(peer.requests) == requests
    assert later.sh("cat file") == "kept\n" and later.status()["sandbox_id"] == id
    assert [len(peer.seen(it)) for it in (peer.CREATE, peer.UPLOAD, peer.SEARCH)] == [1, 1, searches]


@on(*VENDORS)
def test_a_create_whose_answer_is_lost_makes_one_sandbox_which_retention_deletes(site, cli):
    site.peer.inject(site.peer.CREATE, lose_answer)
    assert cli("exec", "--", "echo", "hi", config=site.config()).stdout == "hi\n"
    assert len(site.kept()) == len(site.peer.seen(site.peer.CREATE)) == 1
    assert cli("workspace", "prune", "--older-than", "1ms", config=site.config()).stdout == "Destroyed test.\n"
    assert site.kept() == []


@on("e2b")
def test_a_create_that_is_listed_too_late_leaves_no_twin(site, cli):
    peer = site.peer
    peer.inject(peer.CREATE, lose_answer)
    peer.inject(peer.SEARCH, lambda _, proceed: setattr(reply := proceed(), "body", []) or reply, times=4)
    assert cli("exec", "--", "echo", "hi", config=site.config()).stdout == "hi\n"
    assert len(peer.seen(peer.CREATE)) == 2 and len(site.kept()) == 1


@on("e2b")
def test_a_create_that_fills_the_quota_unseen_can_still_be_destroyed(site, cli):
    peer = site.peer
    peer.inject(peer.CREATE, lose_answer)
    peer.inject(peer.CREATE, refuse(429, {"Retry-After": "3600"}), ALWAYS)
    peer.inject(peer.SEARCH, lambda _, proceed: setattr(reply := proceed(), "body", []) or reply, times=4)
    assert "an earlier attempt may have worked" in failure(cli, site.config())
    peer.mend()
    assert cli("workspace", "prune", "--older-than", "1ms", config=site.config()).stdout == "Destroyed test.\n"
    assert site.kept() == []


@on("e2b")
def test_an_environment_is_not_prepared_where_an_agent_could_have_changed_the_system(site, cli):
    assert cli("exec", "--", "sh", "-c", "touch ~/../planted", config=site.config()).returncode == 0
    config = site.config(sandbox={"prepare": ["test ! -e ~/../planted && echo clean > made"], "setup_network": "open"})
    assert cli("exec", "--", "sh", "-c", "cat made ~/../planted", config=config).stdout == "clean\n"
    assert len(site.kept()) == 1


@on(*VENDORS)
def test_a_failed_search_a_bad_key_and_a_quota_are_said_and_make_nothing(site, cli):
    peer, wrong = site.peer, "wrong-0123456789"
    said = failure(cli, site.with_options(api_key=wrong))
    assert "refused the key" in said and wrong not in said and len(peer.requests) == 1

    peer.inject(peer.SEARCH, refuse(503), ALWAYS)
    assert "cannot search" in failure(cli, site.config()) and not peer.seen(peer.CREATE)
    peer.mend()

    header = "Retry-After-sandbox-create" if site.backend == "daytona" else "Retry-After"
    peer.inject(peer.CREATE, refuse(429, {header: "3600"}, "too many sandboxes"), ALWAYS)
    said = failure(cli, site.config())
    assert "too many sandboxes" in said and "quota" in said and "3600 s" in said
    assert len(peer.seen(peer.CREATE)) == 1 and site.kept() == []


@on("e2b")
def test_a_short_rate_limit_is_waited_out_and_the_doctor_leaves_nothing(site, cli):
    site.peer.inject(site.peer.CREATE, refuse(429, {"Retry-After": "0.2"}), times=2)
    assert "e2b: works" in cli("doctor", config=site.config()).stdout
    assert len(site.peer.seen(site.peer.CREATE)) == 3 and site.kept() == []


@on("e2b")
def test_e2b_gets_its_options_and_follows_a_changed_network(site, cli):
    peer, own = site.peer, {"template": "mine", "os_user": "app", "sandbox_metadata": {"team": "a b&c"}}
    sandbox = {"labels": {"tier": "1"}, "gateway_port": 4321, "setup": ["true"], "setup_network": "open"}
    config = site.with_options(sandbox, **own, allow_out=["example.com"], workdir="/home/user/it's here")
    assert cli("exec", "--", "pwd", config=config).stdout == "/home/user/it's here\n"
    made = peer.seen(peer.CREATE)[0].json
    assert (made["templateID"], made["secure"], made["allow_internet_access"]) == ("mine", True, True)
    assert made["metadata"].items() >= {"team": "a b&c", "tier": "1"}.items()
    closed = {"allowPublicTraffic": False, "allowOut": ["example.com"], "denyOut": ["0.0.0.0/0"]}
    assert (peer.cell.order["network"], peer.cell.order["allow_internet_access"]) == (closed, False)
    assert {link.headers["e2b-sandbox-port"] for link in peer.links()} == {"4321"}
    assert {start.headers["authorization"] for start in peer.seen("POST /process")} == {"Basic YXBwOg=="}
    assert peer.seen(peer.UPLOAD)[0].query["username"] == "app"
    assert "set it back" in failure(cli, site.with_options(api_url=peer.url.replace("127.0.0.1", "localhost")))


@on("daytona")
def test_daytona_gets_its_options_from_the_file_and_its_variables(site, cli):
    peer = site.peer
    variables = {"DAYTONA_API_KEY": peer.key, "DAYTONA_API_URL": peer.settings["api_url"], "DAYTONA_TARGET": "eu"}
    site.sandbox["daytona"] = {"disk": "5GiB", "allow_out": ["192.0.2.1", "198.51.100.0/24", "*.example.com"]}
    sandbox = {"image": "debian:12", "cpus": 1.5, "memory": "2GiB", "user": "app"}
    assert cli("exec", "--", "pwd", config=site.with_options(sandbox), env=variables).stdout == "/home/app/workspace\n"
    wanted = {"buildInfo": {"dockerfileContent": "FROM debian:12\n"}, "cpu": 2, "memory": 2, "disk": 5, "target": "eu"}
    wanted |= {"networkAllowList": "192.0.2.1/32,198.51.100.0/24", "domainAllowList": "*.example.com", "public": False}
    assert peer.cell.order.items() >= wanted.items()

    peer.cell.state, peer.cell.order["recoverable"] = "error", True
    assert cli("exec", "--", "true", config=site.with_options(allow_out=[]), env=variables).returncode == 0
    assert peer.seen("POST .*/recover") and peer.cell.order["networkBlockAll"]
    assert peer.cell.order["networkAllowList"] == peer.cell.order["domainAllowList"] == ""
    peer.cell.state, peer.cell.order["recoverable"] = "error", False
    said = cli("exec", "--", "true", config=site.config(), env=variables).stderr
    assert f"{peer.cell.id} has failed: the disk is full" in said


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


@pytest.mark.parametrize(
    ("backend", "settings", "gap"),
    [
        ("e2b", "", None),
        ("e2b", 'e2b.allow_out = ["example.com"]', "allow_out"),
        ("e2b", 'network = "open"\ne2b.deny_out = ["192.0.2.1"]', "reach the network"),
        ("daytona", "", "lower tiers"),
        ("daytona", 'allow_hosts = ["example.com"]', "lower tiers"),
        ("daytona", 'daytona.allow_out = ["example.com"]', "lower tiers"),
        ("opensandbox", "", "dns+nft"),
        ("opensandbox", 'opensandbox.allow_out = ["example.com"]', "dns+nft"),
    ],
)
@on("e2b")
def test_the_network_is_listed_as_enforced_only_where_the_vendor_promises_it(site, serve, backend, settings, gap):
    vendor = f'{backend}.api_url = "{site.peer.url}"\n{backend}.api_key = "k"'
    status = serve(config=f'[sandbox]\nbackend = "{backend}"\n{vendor}\n{settings}\n').status()
    assert status["enforced"]["network"] is (gap is None)
    assert gap is None or any(gap in said for said in status["not_enforced"])


@pytest.mark.parametrize(
    ("backend", "settings", "named"),
    [
        ("e2b", "", "E2B_API_KEY"),
        ("daytona", "", "DAYTONA_API_KEY"),
        ("e2b", 'image = "debian"', "cannot honour `image`"),
        ("e2b", "gateway_port = 80", "3000 to 9999"),
        ("e2b", 'e2b.workdir = "work"', "a folder in the sandbox"),
        ("e2b", 'e2b.api_key = "a\\nb"', "no header can"),
        ("daytona", 'cpus = 2\ndaytona.api_key = "k"\ndaytona.snapshot = "s"', "its own software and size"),
        ("daytona", 'image = "a\\nRUN b"\ndaytona.api_key = "k"', "one image"),
        ("daytona", 'daytona.allow_out = ["a,b"]', "one address"),
        ("opensandbox", 'user = "app"', "as numbers"),
        ("opensandbox", 'opensandbox.timeout = "10s"', "from 60 seconds"),
        ("opensandbox", 'opensandbox.volumes = [{name = "a"}]', "`mount_path`"),
    ],
)
@on("e2b")
def test_bad_settings_are_refused_before_any_request(site, cli, backend, settings, named):
    config = f'[sandbox]\nbackend = "{backend}"\n{backend}.api_url = "{site.peer.url}"\n{settings}\n'
    assert named in failure(cli, config) and site.peer.requests == []


@on("e2b", "daytona")
def test_the_vendors_own_sdk_works_with_the_stand_in(site, machine):
    url, key, site.peer.is_strict = site.peer.url, site.peer.key, False
    variables = {"E2B_API_KEY": key, "E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_DOMAIN": "localhost"}
    variables |= {f"DAYTONA_{version}API_URL": f"{url}/api" for version in ("V0_", "V2_")}
    variables |= {"DAYTONA_API_KEY": key, "DAYTONA_USE_DEPRECATED_POLLING": "true", "DAYTONA_SANDBOX_EVENTS": "0"}
    command = [vendors_bin() / "python", SOURCES / "sdk_scenario.py", site.backend]
    subprocess.run(command, env=machine.environment(variables), cwd=machine.cwd, timeout=2 * PATIENCE, check=True)
    assert site.peer.seen(site.peer.CREATE) and site.kept() == []


@on(*VENDORS)
def test_requests_and_replies_fit_the_vendors_description(site, cli):
    require_outside_data(SPECS)
    peer = site.peer
    assert cli("doctor", config=site.config()).returncode == 0 and peer.check() >= 10
    made = peer.seen(peer.CREATE)[0]
    peer.requests.append(Request("POST", made.target, made.headers, json.dumps(made.json | {"odd": 1}).encode()))
    with pytest.raises(Exception, match="odd"):
        peer.check()
    peer.requests.pop()
