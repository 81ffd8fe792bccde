"""What all hosted backends promise beyond the contract: their requests, their settings and their peers."""

import json
import subprocess

import pytest

from harness import PATIENCE, require_outside_data
from harness.hosted import failure, on
from harness.hosted.contracts import SPECS
from harness.hosted.packages import SOURCES, sdks_bin
from harness.hosted.peer import ALWAYS, Request, lose_answer, refuse
from harness.hosted.sites import STAND_INS, VENDORS
from harness.rest import Api


def find_nothing(_, proceed):
    reply = proceed()
    reply.body = [] if isinstance(reply.body, list) else reply.body | {"sandboxes": []}
    return reply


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
def test_a_create_that_is_listed_too_late_leaves_no_twin_even_if_its_key_is_forgotten(site, cli):
    peer = site.peer
    peer.inject(peer.CREATE, lambda _, proceed: proceed() and peer.keys.clear())
    peer.inject(peer.SEARCH, find_nothing, times=4)
    assert cli("exec", "--", "echo", "hi", config=site.config()).stdout == "hi\n"
    assert len(peer.seen(peer.CREATE)) == 2 and len(peer.seen("DELETE ")) == len(site.kept()) == 1


@on("e2b", "daytona-v2")
def test_a_repeated_create_makes_no_twin_although_no_search_finds_the_first(site, cli):
    peer = site.peer
    peer.inject(peer.CREATE, lose_answer)
    peer.inject(peer.SEARCH, find_nothing, ALWAYS)
    assert cli("exec", "--", "echo", "hi", config=site.config()).stdout == "hi\n"
    assert len(peer.seen(peer.CREATE)) == 2 and len(site.kept()) == 1


@on("e2b")
def test_a_create_that_fills_the_quota_unseen_can_still_be_destroyed(site, cli):
    peer = site.peer
    peer.inject(peer.CREATE, lose_answer)
    peer.inject(peer.CREATE, refuse(429, {"Retry-After": "3600"}), ALWAYS)
    peer.inject(peer.SEARCH, find_nothing, times=4)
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

    header = "Retry-After-sandbox-create" if site.name == "daytona" else "Retry-After"
    peer.inject(peer.CREATE, refuse(429, {header: "3600"}, "too many sandboxes"), ALWAYS)
    said = failure(cli, site.config())
    assert "too many sandboxes" in said and "quota" in said and "3600 s" in said
    assert len(peer.seen(peer.CREATE)) == 1 and site.kept() == []


@on("e2b")
def test_a_short_rate_limit_is_waited_out_and_the_doctor_leaves_nothing(site, cli):
    site.peer.inject(site.peer.CREATE, refuse(429, {"Retry-After": "0.2"}), times=2)
    assert "e2b: works" in cli("doctor", config=site.config()).stdout
    assert len(site.peer.seen(site.peer.CREATE)) == 3 and site.kept() == []


@pytest.mark.parametrize(
    ("backend", "settings", "gap"),
    [
        ("e2b", "", None),
        ("e2b", 'e2b.allow_out = ["example.com"]', "8.8.8.8"),
        ("e2b", 'network = "open"\ne2b.deny_out = ["192.0.2.1"]', "reach the network"),
        ("daytona", "", "lower tiers"),
        ("daytona", 'allow_hosts = ["example.com"]', "lower tiers"),
        ("daytona", 'daytona.allow_out = ["example.com"]', "lower tiers"),
        ("daytona", 'daytona.api = "v2"\ndaytona.allow_out = ["192.0.2.1"]', "look up any name"),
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
        ("daytona", 'daytona.api = "v1"', "v2"),
        ("daytona", 'daytona.api = "v2"\ndaytona.snapshot = "s"', "no `snapshot`"),
        ("daytona", 'daytona.api_key = "k"\ndaytona.allow_out = ["192.0.2.1", "example.com"]', "not both"),
        ("daytona", f'daytona.api_key = "k"\ndaytona.allow_out = {[f"192.0.2.{n}" for n in range(11)]}', "at most 10"),
        ("daytona", 'daytona.api_key = "k"\ndaytona.allow_out = ["2001:db8::1"]', "only IPv4"),
        ("daytona", 'daytona.api_key = "k"\ndaytona.api = "v2"\ndaytona.allow_out = ["192.0.2.0/33"]', "only IPv4"),
        ("e2b", 'network = "open"\ne2b.api_key = "k"\ne2b.deny_out = ["example.com"]', "only addresses"),
        ("opensandbox", 'user = "app"', "as numbers"),
        ("opensandbox", 'opensandbox.timeout = "10s"', "from 60 seconds"),
        ("opensandbox", 'opensandbox.volumes = [{name = "a"}]', "`mount_path`"),
    ],
)
@on("e2b")
def test_bad_settings_are_refused_before_any_request(site, cli, backend, settings, named):
    config = f'[sandbox]\nbackend = "{backend}"\n{backend}.api_url = "{site.peer.url}"\n{settings}\n'
    assert named in failure(cli, config) and site.peer.requests == []


@on(*STAND_INS)
def test_the_vendors_own_sdk_works_with_the_stand_in(site, machine):
    url, key, site.peer.is_strict = site.peer.url, site.peer.key, False
    variables = {"E2B_API_KEY": key, "E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_DOMAIN": "localhost"}
    variables |= {"DAYTONA_V0_API_URL": f"{url}/api", "DAYTONA_V2_API_URL": url}
    variables |= {"DAYTONA_API_KEY": key, "DAYTONA_USE_DEPRECATED_POLLING": "true", "DAYTONA_SANDBOX_EVENTS": "0"}
    command = [sdks_bin() / "python", SOURCES / "sdk_scenario.py", site.name]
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
