"""Daytona's two APIs: their settings and rules, and which one a workspace gets."""

import contextlib
import re
import sqlite3

import pytest

from harness import CHECKOUT, wait_until
from harness.hosted import failure, on
from harness.hosted.daytona import NETWORK
from harness.hosted.peer import ALWAYS, Reply, lose_answer, refuse
from harness.hosted.sites import PeerSite
from harness.hosted.tls import tls_front


@pytest.fixture
def account(machine):
    """Both APIs, and the variables that lead to them. v0 is on the tier where a new account starts."""
    with contextlib.ExitStack() as stack:
        v0, v2 = (
            stack.enter_context(contextlib.closing(PeerSite(machine, it))).peer for it in ("daytona", "daytona-v2")
        )
        v0.tier = 1
        yield v0, v2, {"DAYTONA_API_KEY": v0.key, "DAYTONA_API_URL": f"{v0.url}/api", "DAYTONA_V2_API_URL": v2.url}


def test_the_example_in_the_docs_works_on_a_new_account(account, cli):
    v0, v2, variables = account
    section = (CHECKOUT / "docs/backends.md").read_text().split("## Hosted sandboxes")[1]
    example = re.search(r"```toml\n(.*?)```", section, re.DOTALL)[1]
    done = cli("exec", "--", "echo", "hi", config=example, env=variables)
    assert done.stdout == "hi\n" and v0.requests == [], done.stderr
    assert v2.policies[v2.cell.id].applied["allow_domains"] == ["*.example.com"]


def test_a_workspace_stays_with_the_api_that_made_it(account, cli, machine):
    v0, v2, variables = account

    def run(settings, workspace, *words, built="built"):
        config = f'[sandbox]\nbackend = "daytona"\nnetwork = "open"\nprepare = ["touch {built}"]\n{settings}\n'
        done = cli(*words, config=config, env=variables | {"NAPBOX_WORKSPACE": workspace})
        assert done.returncode == 0, done.stderr
        return done.stdout

    run('daytona.target = "eu"', "old", "exec", "--", "touch", "on-v0")
    run("", "new", "exec", "--", "touch", "on-v2")
    with contextlib.closing(sqlite3.connect(next(machine.state_dir.glob("*.db")))) as database:
        (stored,) = database.execute("SELECT storage FROM remotes WHERE workspace = 'old'").fetchone()
        # As version 0.1.0 stored it.
        stored = stored.partition("@")[0]
        assert re.fullmatch(f"daytona at {v0.url} {v0.cell.id}/[0-9a-f]+", stored)
        with database:
            database.execute("UPDATE remotes SET storage = ? WHERE workspace = 'old'", [stored])

    assert run('daytona.api = "v2"', "old", "exec", "--", "ls") == "built\non-v0\n"
    assert run('daytona.api = "v0"', "new", "exec", "--", "ls") == "built\non-v2\n"

    # A changed environment is built on the workspace's API too, and the other is not asked.
    for settings, workspace, own, other in [
        ('daytona.api = "v2"', "old", v0, v2),
        ('daytona.api = "v0"', "new", v2, v0),
    ]:
        asked = len(other.requests)
        assert "rebuilt" in run(settings, workspace, "exec", "--", "ls", built="rebuilt")
        assert (len(own.seen(own.CREATE)), len(own.cells), len(other.requests)) == (3, 1, asked)

    run("", "old", "workspace", "destroy")
    assert (len(v0.cells), len(v2.cells)) == (0, 1)
    run('daytona.api = "v0"', "new", "workspace", "destroy")
    assert not v2.cells and len(v0.seen(v0.CREATE)) == len(v2.seen(v2.CREATE)) == 3


def test_a_build_that_was_left_behind_is_deleted_on_the_api_that_has_it(account, cli):
    v0, v2, variables = account

    def run(settings, workspace):
        config = f'[sandbox]\nbackend = "daytona"\nnetwork = "open"\n{settings}\n'
        done = cli("exec", "--", "true", config=config, env=variables | {"NAPBOX_WORKSPACE": workspace})
        assert done.returncode == 0, done.stderr

    run('daytona.api = "v0"', "old")
    v0.inject("DELETE ", refuse(403), ALWAYS)
    run('prepare = ["true"]', "old")
    assert len(v0.cells) == 2 and v2.requests == []
    v0.mend()
    run('prepare = ["true"]', "new")
    assert len(v0.cells) == 1


@on("daytona")
def test_v0_runs_nothing_as_another_user_than_was_named(site, cli):
    assert "not as app" in failure(cli, site.with_options({"user": "app"}))
    own = cli("exec", "--", "id", "-u", config=site.config()).stdout.strip()
    assert cli("exec", "--", "echo", "hi", config=site.with_options({"user": f"{own}:{own}"})).stdout == "hi\n"


@on("daytona")
def test_v0_gets_its_options_from_the_file_and_its_variables(site, cli):
    peer = site.peer
    variables = {"DAYTONA_API_KEY": peer.key, "DAYTONA_API_URL": peer.settings["api_url"], "DAYTONA_TARGET": "eu"}
    site.sandbox["daytona"] = {"disk": "5GiB", "allow_out": ["192.0.2.1", "198.51.100.7/24"]}
    sandbox = {"image": "debian:12", "cpus": 1.5, "memory": "2GiB"}
    done = cli("exec", "--", "pwd", config=site.with_options(sandbox), env=variables)
    assert done.stdout == "/home/daytona/workspace\n"
    wanted = {"buildInfo": {"dockerfileContent": "FROM debian:12\n"}, "cpu": 2, "memory": 2, "disk": 5, "target": "eu"}
    wanted |= {"networkAllowList": "192.0.2.1/32,198.51.100.0/24", "public": False}
    assert peer.cell.order.items() >= wanted.items()

    assert (
        cli("exec", "--", "true", config=site.with_options(allow_out=["*.example.com"]), env=variables).returncode == 0
    )
    assert (peer.cell.order["networkAllowList"], peer.cell.order["domainAllowList"]) == ("", "*.example.com")

    peer.cell.state, peer.cell.order["recoverable"] = "error", True
    assert cli("exec", "--", "true", config=site.with_options(allow_out=[]), env=variables).returncode == 0
    assert peer.seen("POST .*/recover") and peer.cell.order["networkBlockAll"]
    assert peer.cell.order["networkAllowList"] == peer.cell.order["domainAllowList"] == ""
    peer.cell.state, peer.cell.order["recoverable"] = "error", False
    said = cli("exec", "--", "true", config=site.config(), env=variables).stderr
    assert f"{peer.cell.id} has failed: the disk is full" in said


@on("daytona")
def test_v0_is_not_silently_recovered_from_a_backup_that_lacks_the_last_work(site, cli):
    assert cli("exec", "--", "touch", "file", config=site.config()).returncode == 0
    hung = {"state": "error", "desiredState": "stopped", "recoverable": True, "errorReason": "Job timed out"}
    site.peer.inject(f"GET /api/sandbox/{site.peer.cell.id}$", lambda *_: Reply(200, hung), ALWAYS)
    assert "has failed: Job timed out" in failure(cli, site.config()) and not site.peer.seen("POST .*/recover")


@on("daytona")
def test_v0_has_closed_the_network_anew_before_each_wakes_first_command(site, cli):
    peer = site.peer
    assert cli("exec", "--", "true", config=site.config()).returncode == 0

    def queue(_, proceed):
        peer.inject("POST .*/network-settings", refuse(409), times=2)
        return proceed()

    peer.inject("POST .*/network-settings", queue)
    peer.inject("POST /toolbox/.*/execute", refuse(404, None, "sandbox container not found"))
    peer.requests.clear()
    done = cli("exec", "--", "echo", "hi", config=site.config())
    assert done.stdout == "hi\n", done.stderr
    order = [it.path.rsplit("/", 1)[1] for it in peer.seen("POST .*/(network-settings|execute)$")]
    assert order == ["network-settings"] * 4 + ["execute"] * 2


@on("daytona")
def test_v0_leaves_no_sandbox_whose_create_was_refused_after_it_was_made(site, cli):
    def fail(_, proceed):
        proceed()
        site.peer.cell.state = "error"
        return refuse(400, None, "Sandbox failed to start: the disk is full")()

    site.peer.inject(site.peer.CREATE, fail)
    assert "the disk is full" in failure(cli, site.config()) and site.kept() == []


@on("daytona")
def test_v0_wakes_a_sandbox_without_waiting_for_it_to_be_archived(site, cli):
    assert cli("exec", "--", "touch", "file", config=site.config()).returncode == 0
    site.peer.cell.state = "archiving"
    done = cli("exec", "--", "ls", config=site.config())
    assert done.stdout == "file\n", done.stderr


@on("daytona")
def test_v0_goes_from_any_network_to_any_other_and_checks_the_answer(site, cli):
    peer = site.peer
    networks = {
        "closed": (site.config(), [True, "", ""]),
        "domains": (site.with_options(allow_out=["example.com"]), [False, "", "example.com"]),
        "blocks": (site.with_options(allow_out=["192.0.2.1"]), [False, "192.0.2.1/32", ""]),
        "open": (site.config(sandbox={"network": "open"}), [False, "", ""]),
    }
    tour = "closed domains closed blocks closed open domains blocks domains open blocks open closed"
    for name in tour.split():
        config, wanted = networks[name]
        done = cli("exec", "--", "true", config=config)
        assert done.returncode == 0, done.stderr
        assert [peer.cell.order.get(setting, "") for setting in NETWORK] == wanted, name

    peer.inject("POST .*/network-settings", lambda *_: Reply(200, peer.describe(peer.cell) | {"env": {}}))
    assert "reports other rules" in failure(cli, networks["domains"][0])


@on("daytona")
def test_a_tier_that_cannot_close_the_network_is_refused_with_the_settings_to_change(site, cli):
    peer, site.peer.tier = site.peer, 1
    for config in (site.config(), site.with_options(allow_out=["example.com"])):
        said = failure(cli, config)
        assert 'api = "v2"' in said and 'network = "open"' in said and site.kept() == []
    assert not peer.seen(r"\w+ /toolbox/")
    assert cli("exec", "--", "true", config=site.config(sandbox={"network": "open"})).returncode == 0
    assert "tier cannot close" in failure(cli, site.config()) and peer.sandboxes() == {peer.cell.id: False}


@on("daytona")
def test_a_closed_sandbox_of_a_lower_tier_still_wakes_and_the_end_of_its_lifespan_is_told(site, cli):
    assert "will destroy" not in cli("exec", "--", "touch", "file", config=site.config()).stderr
    site.peer.tier, site.peer.end_of_lifespan = 1, "2031-02-03T00:00:00Z"
    done = cli("exec", "--", "ls", config=site.config())
    assert done.stdout == "file\n" and f"will destroy the sandbox {site.peer.cell.id} at 2031-02-03" in done.stderr
    done = cli("exec", "--", "ls", config=site.config(sandbox={"network": "open"}))
    assert done.stdout == "file\n" and "keeps its closed network" in done.stderr


@on("daytona-v2")
def test_v2_gets_its_options_and_no_key_goes_to_the_sandbox(site, cli):
    peer, site.peer.toolbox.lines_per_page = site.peer, 1
    sandbox = {"image": "debian:12", "cpus": 2.5, "memory": "1536MiB", "user": "app"}
    config = site.with_options(sandbox, disk="5GiB", target="eu", timeout="7m")
    assert cli("exec", "--", "pwd", config=config).stdout == "/home/app/workspace\n"
    wanted = {"cpu": 1.5, "cores_max": 1.5, "memory_mib": 1536, "memory_max_mib": 1536, "region_id": "eu"}
    assert peer.cell.order.items() >= (wanted | {"disk_mib": 5120, "disk_max_mib": 5120}).items()
    assert peer.cell.order["lifecycle_policy"]["timeout_seconds"] == 420
    (imported,) = (request.json for request in peer.seen("POST /images"))
    assert (imported["source"]["ref"], imported["builder_sandbox"]) == ("debian:12", {"region_id": "eu"})
    assert {request.query["encoding"] for request in peer.seen("GET .*/logs")} == {"text"}
    assert not any(peer.key in str(it.headers) for it in peer.seen(r"\w+ /(tool|prev)"))

    assert cli("workspace", "destroy", config=config).returncode == 0
    by_id = site.with_options({"image": peer.seen(peer.CREATE)[0].json["image"]}, target="eu")
    assert cli("exec", "--", "true", config=by_id).returncode == 0
    assert len(peer.seen("POST /images")) == 1


@on("daytona-v2")
def test_v2_leaves_the_region_of_an_import_to_daytona_when_the_sandbox_may_be_anywhere(site, cli):
    assert cli("exec", "--", "true", config=site.with_options({"image": "debian:12"}, target="earth")).returncode == 0
    assert [request.json.keys() for request in site.peer.seen("POST /images")] == [{"source"}]


@on("daytona-v2")
def test_v2_without_a_search_finds_its_own_sandbox_in_the_list_and_touches_no_other(site, cli):
    peer, site.peer.has_search = site.peer, False

    def run(workspace, *words):
        done = cli(*words, config=site.config(), env={"NAPBOX_WORKSPACE": workspace})
        assert done.returncode == 0, done.stderr

    run("first", "exec", "--", "true")
    first = peer.cell.id
    peer.inject(peer.CREATE, lose_answer)
    run("second", "exec", "--", "true")
    assert len(peer.cells) == len(peer.seen(peer.CREATE)) == 2
    # As an older deployment.
    peer.inject(peer.SEARCH, refuse(404), ALWAYS)
    run("second", "workspace", "destroy")
    assert site.kept() == [first]


@on("daytona-v2")
def test_v2_reads_a_list_of_1000_pages_and_creates_nothing_past_that(site, cli):
    peer, site.peer.has_search = site.peer, False

    def have_pages(count):
        def page(request, _):
            number = int(request.query.get("cursor", 1))
            return Reply(200, {"sandboxes": [], "next_cursor": str(number + 1) if number < count else None})

        peer.mend()
        peer.inject("GET /sandboxes$", page, ALWAYS)

    have_pages(1001)
    assert "more than 1000 pages" in failure(cli, site.config())
    assert len(peer.seen("GET /sandboxes$")) == 1000 and not peer.seen(peer.CREATE)
    have_pages(1000)
    done = cli("exec", "--", "echo", "hi", config=site.config())
    assert done.stdout == "hi\n", done.stderr
    assert {request.query["limit"] for request in peer.seen("GET /sandboxes$")} == {"200"}


@on("daytona-v2")
def test_v2_names_an_image_that_it_cannot_import_and_a_feature_that_the_account_lacks(site, cli):
    said = failure(cli, site.config(sandbox={"image": "absent:1"}))
    assert "absent:1: manifest unknown" in said and not site.peer.seen(site.peer.CREATE)
    refusal = {"code": "FEATURE_NOT_ENABLED", "message": "Linux is not enabled", "source": "DAYTONA_API"}
    site.peer.inject(site.peer.CREATE, lambda *_: Reply(403, refusal))
    assert 'api = "v0"' in failure(cli, site.config())


@on("daytona-v2")
def test_v2_names_the_setting_for_a_missing_default_image_and_for_a_size_below_its_minimum(site, cli):
    said = failure(cli, site.config(sandbox={"memory": "64MiB"}))
    assert "raise or remove `cpus` or `memory`" in said and "memory_max_mib is below" in said
    site.peer.has_default_image = False
    assert "set `image`" in failure(cli, site.config(sandbox={"cpus": 2})) and site.kept() == []
    assert cli("exec", "--", "true", config=site.config(sandbox={"image": "debian:12"})).returncode == 0


@on("daytona-v2")
def test_v2_runs_nothing_until_a_changed_network_is_in_force(site, cli):
    peer = site.peer

    def in_force(config):
        seen = []
        peer.inject("POST .*/processes", lambda _, go: seen.append(peer.policies[peer.cell.id].applied) or go())
        done = cli("exec", "--", "true", config=config)
        assert done.returncode == 0, done.stderr
        return seen[0] and (seen[0]["allow_cidrs"], seen[0]["allow_domains"])

    def change_first(_, proceed):
        peer.policies[peer.cell.id].replace(None)
        return proceed()

    assert in_force(site.config()) == ([], None)
    assert in_force(site.config(sandbox={"network": "open"})) is None
    peer.inject("PUT .*/network-policy", change_first)
    mixed = site.with_options(allow_out=["192.0.2.9/24", "Example.com.", "example.com"])
    assert in_force(mixed) == in_force(mixed) == (["192.0.2.0/24"], ["example.com"])
    assert [request.reply.status for request in peer.seen("PUT .*/network-policy")] == [202, 412, 202]

    peer.policies[peer.cell.id].failure, commands = "the firewall is down", len(peer.seen("POST .*/processes"))
    assert "the firewall is down" in failure(cli, site.config()) and len(peer.seen("POST .*/processes")) == commands


@on("daytona-v2")
def test_v2_is_kept_alive_while_in_use_and_an_orphan_is_stopped_with_its_files(site, serve, cli):
    peer, box = site.peer, serve(config=site.with_options(timeout="3s"))
    box.sh("echo kept > file")
    for _ in range(2):
        peer.advance(2.7)
        wait_until(lambda: peer.cell.expiry == peer.now + 3, "a renewal")
    assert site.running()
    box.kill()
    wait_until(lambda: peer.advance(4) or peer.cell.state == "stopped", "the orphan to be stopped")
    assert cli("exec", "--", "cat", "file", config=site.config()).stdout == "kept\n"


@on("daytona", "daytona-v2")
def test_a_toolbox_without_tls_is_sent_no_credential_when_the_api_has_it(site, cli, tmp_path):
    peer = site.peer
    with tls_front(peer, tmp_path) as (url, certificate):
        config = site.with_options(api_url=peer.settings["api_url"].replace(peer.url, url))
        said = cli("exec", "--", "true", config=config, env={"SSL_CERT_FILE": certificate}).stderr
    assert "has no TLS" in said and not peer.seen(r"\w+ /toolbox/") and site.kept() == []
