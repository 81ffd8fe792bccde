"""Logging in to HTTP servers, against an authorization server on loopback."""

import http.client
import json
import re
import shlex
import stat
import subprocess
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest

from harness import BINARY, PATIENCE, PYTHON, wait_until
from harness.authority import Authority
from harness.remote import Site, free_port
from harness.servers import mcp_config

# A user who consents at once.
BROWSER = {"BROWSER": f"{PYTHON} -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])'"}


@pytest.fixture
def authority():
    with Authority() as authority, authority.protected:
        yield authority


@pytest.fixture
def config(authority):
    return mcp_config(s={"url": authority.protected.url})


@pytest.fixture
def log_in(cli, config):
    def run(config=config):
        done = cli("mcp", "login", "s", config=config, env=BROWSER)
        assert done.returncode == 0 and "Logged in to s." in done.stdout, done.stderr
        return done

    return run


@contextmanager
def login_without_browser(machine, config):
    """The running command, and the address that it printed."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = machine.command("mcp", "login", "s", config=config)
    with subprocess.Popen(command, env=machine.environment(), text=True, **pipes) as login:
        try:
            yield login, next(line.strip() for line in login.stdout if line.startswith("http"))
        finally:
            login.kill()


def get(address):
    """The status and the `Location`."""
    url = urlsplit(address)
    connection = http.client.HTTPConnection(url.netloc, timeout=PATIENCE)
    connection.request("GET", f"{url.path}?{url.query}")
    with connection.getresponse() as response:
        return response.status, response.getheader("Location")


def state_of(box):
    return box.status()["servers"][0]["state"]


def test_the_error_gives_the_command_and_the_login_reaches_a_running_napbox(serve, cli, machine, config, era):
    box = serve(config=config, era=era)
    assert "s__ok" not in box.tools()
    assert state_of(box) == "needs login"
    assert json.loads(cli("mcp", "list", "--json", config=config).stdout)[0]["state"] == "needs login"

    program, *arguments = shlex.split(re.search("run `(.*?)`", box.call("s__ok").text)[1])
    assert [program, *arguments[:3]] == ["napbox", "mcp", "login", "s"]
    elsewhere = machine.environment(BROWSER | {"NAPBOX_STATE_DIR": None})
    subprocess.run([BINARY, *arguments], env=elsewhere, stdin=subprocess.DEVNULL, check=True, timeout=PATIENCE)

    if era == "legacy":
        wait_until(lambda: any("tools/list_changed" in repr(note) for note in box.notifications), "the announcement")
    assert box.call("s__ok").text == "ok"
    assert (state_of(box), box.status()["wakes"]) == ("running", 0)

    assert "Logged out" in cli("mcp", "logout", "s", config=config).stdout
    assert "needs a login" in box.call("s__ok").text
    assert state_of(box) == "needs login"
    assert "no login" in cli("mcp", "logout", "s", config=config).stdout


def test_tokens_are_private_and_go_to_their_own_url_alone(serve, cli, machine, backend, authority, config):
    login = cli("mcp", "login", "s", config=config, env=BROWSER | {"NAPBOX_LOG": "trace"})
    box = serve("--backend", backend, config=config, env={"NAPBOX_LOG": "trace"})
    authority.access_tokens.clear()
    assert box.call("s__ok").text == "ok"

    (file,) = machine.state_dir.glob("logins/*.json")
    assert (stat.S_IMODE(file.stat().st_mode), json.loads(file.read_text())["format"]) == (0o600, 1)
    shown = [login.stdout, login.stderr, json.dumps(box.status()), box.sh(f"env; cat {file} || true"), box.stderr]
    assert not any(secret in text for secret in authority.issued for text in shown)

    with Site() as other:
        assert serve(config=mcp_config(s={"url": other.url})).call("s__ok").text == "ok"
        assert not any(visit.headers["Authorization"] for visit in other.visits)


def test_a_token_is_renewed_before_it_is_refused(serve, log_in, authority, config):
    authority.lifetime = 0
    log_in()
    authority.lifetime, authority.rejections = 3600, 0
    assert serve(config=config).call("s__ok").text == "ok"
    assert (authority.refreshes, authority.rejections) == (1, 0)


def test_two_processes_with_many_calls_renew_a_refused_token_once(serve, log_in, authority, config):
    log_in()
    boxes = [serve(config=config), serve(config=config)]
    for rounds in (1, 2, 3):
        authority.access_tokens.clear()
        calls = [box.start("s__ok") for _ in range(8) for box in boxes]
        assert [call.result().text for call in calls] == ["ok"] * 16
        assert authority.refreshes == rounds


def test_an_outage_keeps_the_login_and_a_revocation_ends_it(serve, log_in, authority, config):
    log_in()
    box = serve(config=config)
    box.tools()
    authority.access_tokens.clear()
    authority.is_up = False
    assert "cannot be renewed now" in box.call("s__ok").text
    authority.is_up = True
    assert box.call("s__ok").text == "ok"

    authority.access_tokens.clear()
    authority.refresh_tokens.clear()
    assert "napbox mcp login s" in box.call("s__ok").text
    assert (state_of(box), authority.refreshes) == ("needs login", 2)
    log_in()
    assert box.call("s__ok").text == "ok"


def test_the_next_login_asks_for_a_scope_that_a_call_lacked(serve, log_in, authority, config):
    authority.scope_for_odd = "write"
    log_in()
    box = serve(config=config)
    refusal = box.call("s__odd").text
    assert '"write"' in refusal and "napbox mcp login s" in refusal
    assert box.call("s__ok").text == "ok"
    assert "scope=read+write" in log_in().stdout
    assert box.call("s__odd").text == "odd"


def test_a_pasted_address_completes_the_login_and_a_forged_one_does_not(serve, machine, config):
    with login_without_browser(machine, config) as (login, address):
        _, answer = get(address)
        forged = answer.replace(parse_qs(urlsplit(answer).query)["state"][0], "forged")
        assert get(forged)[0] == 400
        _, complaints = login.communicate(f"{forged}\n  {answer}\r\n", timeout=PATIENCE)
        assert login.returncode == 0 and complaints.count("not the answer") == 1
    assert serve(config=config).call("s__ok").text == "ok"


def test_a_configured_client_is_used_where_none_can_register(serve, cli, log_in, machine, authority, config):
    authority.registers = False
    refused = cli("mcp", "login", "s", config=config, env=BROWSER)
    assert refused.returncode == 1 and "oauth.client_id" in refused.stderr

    port = free_port()
    authority.clients["mine"] = {"client_secret": "hush-hush", "redirect_uris": [f"http://localhost:{port}/callback"]}
    oauth = {"client_id": "mine", "client_secret": "hush-hush", "scopes": ["read", "more"], "callback_port": port}
    config = mcp_config(s={"url": authority.protected.url, "oauth": oauth})
    assert "scope=read+more" in log_in(config).stdout
    authority.access_tokens.clear()
    assert serve(config=config).call("s__ok").text == "ok"
    assert not any("hush-hush" in file.read_text() for file in machine.state_dir.glob("logins/*"))


def test_a_login_that_cannot_succeed_says_why(cli, authority):
    authority.consents = False
    with Site(lambda visit: visit.path != "/mcp" and visit.send(404)) as open_site:
        config = mcp_config(
            s={"url": authority.protected.url},
            open={"url": open_site.url},
            keyed={"url": open_site.url, "headers": {"authorization": "Bearer x"}},
            local={"command": "true"},
        )
        causes = {
            "s": "access_denied",
            "open": "does not ask for a login",
            "keyed": "remove them",
            "local": "has no login",
            "absent": "no MCP server `absent`",
        }
        for name, cause in causes.items():
            refused = cli("mcp", "login", name, config=config, env=BROWSER)
            assert refused.returncode == 1 and cause in refused.stderr


@pytest.mark.parametrize(("content", "advice"), [("{ half", "needs a login"), ('{"format": 2}', "newer napbox")])
def test_a_stored_login_that_cannot_be_read_is_mended_by_logging_in(serve, log_in, machine, config, content, advice):
    log_in()
    (file,) = machine.state_dir.glob("logins/*.json")
    file.write_text(content)
    box = serve(config=config)
    assert advice in box.call("s__ok").text
    log_in()
    assert box.call("s__ok").text == "ok"


@pytest.fixture
def stranger(authority):
    """Another authorization server, which would let any client through for the same site."""
    with Authority() as stranger, stranger.protected:
        stranger.clients, stranger.protected = authority.clients, authority.protected
        yield stranger


@pytest.fixture
def client(authority):
    """Gives the configuration of a client that is registered with `authority`."""
    port = free_port()
    authority.clients["mine"] = {"client_secret": "hush-hush", "redirect_uris": [f"http://localhost:{port}/callback"]}
    oauth = {"client_id": "mine", "client_secret": "hush-hush", "callback_port": port}
    return lambda url=authority.protected.url, **more: mcp_config(s={"url": url, "oauth": oauth | more})


def got_credentials(site):
    return any(visit.path == "/token" or visit.headers["Authorization"] for visit in site.visits)


@pytest.mark.parametrize("has_records", [True, False], ids=["recorded", "older login"])
@pytest.mark.parametrize("meanwhile", ["nothing", "refresh", "logout"])
def test_a_configured_secret_goes_to_no_other_issuer(
    serve, cli, log_in, machine, authority, stranger, client, meanwhile, has_records
):
    assert f"{authority.origin}/token" in log_in(client()).stdout
    for record in [] if has_records else machine.state_dir.glob("logins/*.issuer"):
        record.unlink()
    authority.named = [stranger.origin]
    if meanwhile == "refresh":
        authority.access_tokens.clear()
        assert "needs a login" in serve(config=client()).call("s__ok").text
    elif meanwhile == "logout":
        cli("mcp", "logout", "s", config=client())
    for config in [client(), client(client_secret="renewed")]:
        refused = cli("mcp", "login", "s", config=config, env=BROWSER)
        assert refused.returncode == 1 and authority.origin in refused.stderr and "oauth.issuer" in refused.stderr
    assert not got_credentials(stranger)
    log_in(client(issuer=stranger.origin))


def test_a_secret_stays_with_its_issuer_at_another_url(cli, log_in, client):
    log_in(client())
    with Authority() as other, other.protected:
        refused = cli("mcp", "login", "s", config=client(other.protected.url), env=BROWSER)
        assert refused.returncode == 1 and "oauth.issuer" in refused.stderr and not got_credentials(other)


def test_a_named_issuer_holds_from_the_first_login_and_is_chosen_among_several(
    serve, cli, log_in, authority, stranger, client
):
    config, authority.named = client(issuer=f"{authority.origin}/"), [stranger.origin]
    assert "oauth.issuer" in cli("mcp", "login", "s", config=config, env=BROWSER).stderr
    stranger.changes = {"issuer": authority.origin}
    assert cli("mcp", "login", "s", config=config, env=BROWSER).returncode == 1
    stranger.changes, authority.named = {}, [stranger.origin, authority.origin]
    log_in(config)
    authority.access_tokens.clear()
    assert serve(config=config).call("s__ok").text == "ok" and not got_credentials(stranger)

    authority.access_tokens.clear()
    assert "needs a login" in serve(config=client(issuer=stranger.origin)).call("s__ok").text
    assert authority.refreshes == 1


def test_a_metadata_document_stands_in_for_registration_at_any_issuer(serve, cli, log_in, authority, stranger):
    authority.registers = stranger.registers = False
    authority.changes = stranger.changes = {"client_id_metadata_document_supported": True}
    server = {"url": authority.protected.url, "oauth": {"callback_port": free_port()}}
    advice = cli("mcp", "login", "s", config=mcp_config(s=server), env=BROWSER).stderr
    server["oauth"]["client_id"] = address = "https://client.test/napbox.json"
    # As if they had fetched it from there.
    authority.clients[address] = json.loads(re.search(r"Publish (\{.*\})", advice)[1].replace("URL", address))
    assert authority.clients[address].items() >= {"client_id": address, "token_endpoint_auth_method": "none"}.items()

    log_in(config := mcp_config(s=server))
    authority.access_tokens.clear()
    assert serve(config=config).call("s__ok").text == "ok" and authority.refreshes == 1
    authority.named = [stranger.origin]
    log_in(config)
    assert stranger.access_tokens and not stranger.refreshes


def test_a_configured_secret_does_not_renew_another_clients_login(serve, log_in, authority, client):
    authority.gives_secrets = False
    log_in()
    authority.access_tokens.clear()
    assert serve(config=client()).call("s__ok").text == "ok"
    assert not any(visit.headers["Authorization"] for visit in authority.visits)


@pytest.mark.parametrize("methods", [None, [], ["plain"]])
def test_an_authorization_server_that_does_not_promise_pkce_is_refused(cli, authority, config, client, methods):
    authority.changes = {"code_challenge_methods_supported": methods}
    for each in (config, client()):
        refused = cli("mcp", "login", "s", config=each, env=BROWSER)
        assert refused.returncode == 1 and "code_challenge_methods_supported" in refused.stderr
    assert all("/.well-known/" in visit.path for visit in authority.visits)
