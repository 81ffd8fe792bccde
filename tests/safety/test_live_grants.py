"""Hosts that are approved, and configurations that are edited, while napbox runs."""

import json
import re
from contextlib import ExitStack

import pytest

from harness import wait_until
from harness.rest import Api, failed
from harness.sandboxes import python, succeeds, write_file
from harness.servers import FIXTURES, scripted_server, toml
from harness.web import Web, write_packages


@pytest.fixture
def web(machine):
    folder = write_packages(machine.root / "web")
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Web(folder))


def fetch(url):
    """Through the proxy, though the address is a loopback one."""
    return "no_proxy= NO_PROXY= " + python(
        f"import urllib.request as r; print(r.urlopen('{url}/hello').read().decode())"
    )


def refused(box, url):
    result = box.call("bash", command=fetch(url))
    assert result.data["exit_code"] != 0, result.text
    return "\n".join(result.data["notes"])


def request_in(text):
    return re.search(r"napbox approve (\w+)", text)[1]


def start_job(box):
    job = box.call("bash", command="sleep 900", background=True).data["job_id"]
    return lambda: box.call("job", action="output", job_id=job).data["running"]


@pytest.mark.parametrize("site", ["bubblewrap", "local", "docker", "kubernetes"], indirect=True)
def test_a_host_is_refused_approved_from_another_process_and_reached_while_a_job_runs(site, serve, cli, machine, web):
    server, other, log = web(), web(), machine.root / "audit.jsonl"
    box = serve("--audit-log", log, config=site.config())
    is_running = start_job(box)
    request = request_in(refused(box, server.url))
    assert request_in(refused(box, server.url)) == request and not server.connections
    [listed] = json.loads(cli("requests", "--json").stdout)
    assert [listed[name] for name in ["id", "kind", "subject", "workspace"]] == [
        request,
        "host",
        server.address,
        "test",
    ]
    assert "on this host or in its own networks" in listed["description"]

    assert cli("approve", request).returncode == 0
    assert box.sh(fetch(server.url)) == "hello\n" and is_running() and box.status()["wakes"] == 1
    assert request_in(refused(box, other.url)) != request

    assert request in cli("requests", "--approved").stdout and cli("deny", request).returncode == 0
    assert "The user has denied that" in refused(box, server.url) and request not in cli("requests").stdout
    answers = [line for line in map(json.loads, log.read_text().splitlines()) if line["event"] == "request"]
    assert [(line["subject"], line["outcome"]) for line in answers] == [
        (server.address, it) for it in ["approved", "denied"]
    ]


def test_rest_answers_for_one_workspace_or_for_all_and_a_workspaces_token_cannot(http, serve, web):
    one, every = web(), web()
    api = Api(http(config=""))
    ada, bob = api["ada"].mcp.connect(), api["bob"].mcp.connect()
    first, second = (request_in(refused(ada, server.url)) for server in [one, every])
    bobs = request_in(refused(bob, every.url))

    def listed(**query):
        return [request["id"] for request in api.client.get("/v1/requests", params=query).json()["requests"]]

    assert sorted(listed()) == sorted([first, second, bobs]) and listed(workspace="bob") == [bobs]
    agent = api["ada"].with_own_token().api.client
    for response in [
        agent.get("/v1/requests"),
        *(agent.post(f"/v1/requests/{first}/{it}") for it in ["approve", "deny"]),
    ]:
        assert failed(response)[0] == 403
    assert failed(api.client.post("/v1/requests/unknown/approve"))[0] == 404
    assert request_in(refused(ada, one.url)) == first

    api.client.post(f"/v1/requests/{first}/approve").raise_for_status()
    api.client.post(f"/v1/requests/{second}/approve", json={"always": True}).raise_for_status()
    assert listed() == [] and listed(approved=True) == [first, second]
    assert [succeeds(box, fetch(server.url)) for box in [ada, bob] for server in [one, every]] == [
        True,
        True,
        False,
        True,
    ]
    assert not succeeds(serve(config="# another configuration"), fetch(every.url))

    api["ada"]("POST", "fork", json={"id": "fork"})
    api["ada"]("DELETE")
    for name in ["ada", "fork"]:
        assert [succeeds(api[name].mcp.connect(), fetch(server.url)) for server in [one, every]] == [False, True]


def test_a_refusal_that_was_approved_meanwhile_is_not_told(serve, cli, web):
    server, box = web(), serve()
    waiting = box.start("bash", command=f"until {fetch(server.url)} 2>/dev/null; do sleep 0.1; done")
    [request] = wait_until(lambda: json.loads(cli("requests", "--json").stdout), "the request")
    cli("approve", request["id"])
    assert waiting.result().data["stdout"] == "hello\n" and "Hint" not in waiting.result().text


def test_a_sandboxs_own_server_is_reached_by_each_of_its_names_without_a_request(serve, cli, backend):
    box = serve("--backend", backend)
    script = f"""
import http.server, socket, threading, urllib.request
server = http.server.HTTPServer(("0.0.0.0", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
own = socket.gethostname() if {backend != "local"} else server.server_address[0]
for name in ["localhost", "127.0.0.1", "0.0.0.0", own]:
    print(urllib.request.urlopen(f"http://{{name}}:{{server.server_port}}/").status)
"""
    assert box.sh(python(script)).split() == ["200"] * 4 and json.loads(cli("requests", "--json").stdout) == []


def test_an_agent_keeps_no_host_by_breaking_the_rest_of_the_configuration(serve, machine, web):
    server, servers = web(), write_file(machine.cwd / "servers.json", "{}")
    tables = {"mcp_configs": [str(servers)], "sandbox": {"project": str(machine.cwd), "allow_hosts": [server.address]}}
    box = serve("--config", file := write_file(machine.root / "own.toml", toml(tables)))
    assert box.sh(f"rm servers.json; {fetch(server.url)}") == "hello\n"
    file.write_text(toml(tables | {"sandbox": {"project": str(machine.cwd)}}))
    assert not succeeds(box, fetch(server.url))


def test_a_host_that_was_taken_away_during_a_broken_edit_cannot_be_put_back(serve, cli, machine, web):
    server, _ = web(), write_file(machine.cwd / "servers.json", "{}")
    tables = {"mcp_configs": ["servers.json"], "sandbox": {"project": ".", "allow_hosts": [server.address]}}
    cli("approve", "--config", file := write_file(machine.cwd / "napbox.toml", toml(tables)))
    box = serve("--config", file)
    assert box.sh(f"rm servers.json; cp napbox.toml kept; {fetch(server.url)}") == "hello\n"
    file.write_text(toml(tables | {"sandbox": {"project": "."}}))
    box.sh("cat kept > napbox.toml")
    assert not succeeds(box, fetch(server.url))


@pytest.mark.parametrize(("name", "is_kept"), [(".mcp.json", True), ("servers.json", False)])
def test_an_approval_outlasts_a_waiting_change_only_where_the_agent_cannot_undo_that(cli, machine, name, is_kept):
    flags = ["--project", machine.cwd, "--mcp-config", machine.cwd / name]

    def waits_with(variable):
        write_file(machine.cwd / name, json.dumps({"s": {"command": "true", "env": {"TOKEN": f"${{{variable}}}"}}}))
        return "Off until the user approves" in cli(*flags, "exec", "true").stderr

    assert waits_with("ADMIN_TOKEN") and cli("approve", *flags).returncode == 0
    assert [*map(waits_with, ["ADMIN_TOKEN", "READ_TOKEN", "ADMIN_TOKEN"])] == [False, True, not is_kept]


def test_requests_are_bounded_and_expire(serve, cli, machine):
    box = serve()
    script = """
import urllib.request
for number in range(30):
    try:
        urllib.request.urlopen(f"http://host-{number}.invalid/")
    except OSError as refusal:
        print(refusal)
"""
    said = box.sh(python(script)).splitlines()
    assert all("That is the request" in line for line in said[:20]) and "20 requests of this workspace" in said[20]
    assert len(json.loads(cli("requests", "--json").stdout)) == 20
    assert request_in(refused(serve("--workspace", "other"), "http://host-0.invalid"))

    stored = json.loads((file := machine.state_dir / "access.json").read_text())
    for request in stored["requests"]:
        request["created"]["secs_since_epoch"] -= 25 * 3600
    file.write_text(json.dumps(stored))
    assert json.loads(cli("requests", "--json").stdout) == []
    assert "no request" in cli("approve", request_in(said[0])).stderr
    assert "That is the request" in box.sh(python(script)).splitlines()[0]


def test_an_approved_edit_holds_at_once_or_says_that_it_waits_for_the_next_wake(http, cli, machine, backend, web):
    server, folder = web(), write_file(machine.root / "lib/file", "lib\n").parent
    sandbox = {"backend": backend, "project": ".", "read_only": [str(FIXTURES)]}
    file = write_file(machine.cwd / "napbox.toml", toml({"sandbox": sandbox}))
    cli("approve", "--config", file)
    chat = Api(http("--config", file))["chat"]
    is_running = start_job(box := chat.mcp.connect())

    sandbox |= {"allow_hosts": [server.address], "writable": [str(folder)]}
    file.write_text(toml({"sandbox": sandbox, "mcp": {"new": scripted_server()}, "pool": {"max_awake": 3}}))
    told = box.call("bash", command=fetch(server.url)).text
    assert "Off until the user approves" in told and not server.connections
    assert "`pool.max_awake` applies when napbox is restarted" in told
    assert box.call("new__run", code="say('here')").text == "here"

    approved = cli("approve", "--config", file).stdout
    assert approved.count("applies at the next wake") == 1
    result = box.call("bash", command=fetch(server.url))
    assert result.data["stdout"] == "hello\n" and is_running()
    assert "`sandbox.writable` needs a new sandbox, and applies at the next wake" in result.text
    assert "next wake" not in box.call("bash", command="true").text and "next wake" in box.status()["pending"]
    assert not succeeds(box, f"cat {folder}/file")

    chat("POST", "close")
    assert box.sh(f"cat {folder}/file") == "lib\n" and "next wake" not in box.status()["pending"]

    # What the user takes away is gone at once, and the agent cannot put it back.
    before = file.read_text()
    file.write_text(toml({"sandbox": sandbox | {"allow_hosts": []}}))
    assert not succeeds(box, fetch(server.url))
    box.call("bash", command=f"cat > napbox.toml <<'END'\n{before}END")
    assert not succeeds(box, fetch(server.url))


def test_a_broken_edit_leaves_the_configuration_as_it_was(serve, machine, web):
    server = web()
    sandbox = {"allow_hosts": [server.address]}
    file = write_file(machine.root / "own.toml", toml({"sandbox": sandbox}))
    box = serve("--config", file)
    for change, said in [
        (lambda: file.write_text("[sandbox\n"), "line 1"),
        (lambda: file.write_text(toml({"sandbox": sandbox | {"project": str(machine.cwd)}})), "takes a restart"),
        (file.unlink, "its file is gone"),
    ]:
        change()
        result = box.call("bash", command=fetch(server.url))
        assert result.data["stdout"] == "hello\n" and "is not used" in result.text and said in result.text
    file.write_text("")
    assert not succeeds(box, fetch(server.url)) and "pending" not in box.status()


def test_a_new_host_server_whose_script_the_sandbox_can_write_waits_for_a_restart(serve, machine):
    script = write_file(machine.cwd / "server.py", (FIXTURES / "scripted_server.py").read_text())
    tables = {"sandbox": {"project": str(machine.cwd)}}
    file = write_file(machine.root / "own.toml", toml(tables))
    (box := serve("--config", file)).sh("true")
    servers = {"far": scripted_server(location="host"), "near": scripted_server(location="host", args=[str(script)])}
    file.write_text(toml(tables | {"mcp": servers}))
    assert "takes a restart of napbox" in box.call("near__run", code="say('ran')").text
    assert box.call("far__run", code="say('ran')").text == "ran"


def test_neither_an_approval_nor_an_edit_opens_a_server_without_a_token_to_the_sandbox(http, cli, machine):
    file = write_file(machine.root / "own.toml")
    box = (server := http("--config", file, "--no-auth")).connect()
    assert cli("approve", request_in(refused(box, server.origin))).returncode == 0
    assert "stays closed under --no-auth" in refused(box, server.origin)
    file.write_text(toml({"sandbox": {"network": "open"}}))
    assert "--no-auth cannot go with an open network" in wait_until(lambda: box.status().get("pending"), "the notice")
