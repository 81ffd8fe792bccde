"""Who may use the HTTP server: addresses, the token, other sites, and the bounds on connections."""

import socket

import pytest

from harness import require, wait_until
from harness.http import TOKEN

OPENING = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
SITES = """
[http]
allowed_hosts = ["MCP.example.com:8443", "*.tenants.example"]
allowed_origins = ["https://App.example.com:443/", "vscode-webview://abc"]
"""


def status_with(server, path="/mcp", **headers):
    return server.send("POST", OPENING, headers, path).status


def read_to_end(connection):
    return connection.makefile("rb").read()


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("address", ["0", ":0", "localhost:0", "127.0.0.1:0", "http://LocalHost:0/mcp", "[::1]:0"])
def test_the_usual_forms_of_an_address_listen_on_loopback(http, address):
    require("::" not in address or has_ipv6_loopback(), "needs IPv6 on loopback")
    server = http(address=address)
    assert server.host == ("::1" if "::" in address else "127.0.0.1")
    assert status_with(server) == status_with(server, "/mcp/") == 200


@pytest.mark.parametrize("address", ["", "localhost", "127.0.0.1", "65536", "::1", "::1:80", "a b:80", "https://a:1"])
def test_a_wrong_address_is_a_usage_error(cli, address):
    result = cli("serve", "--http", address)
    assert result.returncode == 2 and ("HOST:PORT" in result.stderr or "reverse proxy" in result.stderr)


def test_a_port_that_is_taken_is_named_and_a_freed_one_can_be_used_at_once(http, cli):
    first = http()
    result = cli("serve", "--http", first.port)
    assert result.returncode == 1 and f":{first.port}" in result.stderr and "choose another" in result.stderr
    assert status_with(first) == 200 and first.stop() == 0
    assert status_with(http(address=str(first.port))) == 200


def test_only_the_token_lets_a_request_in(http):
    server = http(env={"NAPBOX_TOKEN": f"{TOKEN}\r\n", "NAPBOX_LOG": "trace"})
    for wrong in (None, "", "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}"):
        refused = server.send("POST", OPENING, {"Authorization": wrong})
        assert refused.status == 401 and refused.headers["WWW-Authenticate"].startswith("Bearer")
        assert "NAPBOX_TOKEN" in refused.refusal()[1]
    assert status_with(server, f"/mcp?access_token={TOKEN}", Authorization=None) == 401
    assert status_with(server, Authorization=f"bearer  {TOKEN}") == 200
    client = server.raw()
    for method in ("GET", "DELETE"):
        assert client.send(method, headers={"Authorization": None}).status == 401
    assert TOKEN not in server.stderr + server.connect().sh("env")


@pytest.mark.parametrize("given", [None, ""])
def test_without_a_token_one_is_made_and_printed_once(http, given):
    server, other = (http(env={"NAPBOX_TOKEN": given, "NAPBOX_LOG": "off"}) for _ in range(2))
    assert status_with(server) == 200
    assert status_with(server, **other.headers) == status_with(server, Authorization="Bearer ") == 401
    with_token = [line.split()[1] for line in server.stderr.splitlines() if server.token in line]
    assert with_token == ["token:", "dashboard:"] and len(server.token) >= 32


def test_a_token_that_no_client_could_send_is_refused(cli):
    result = cli("serve", "--http", "0", env={"NAPBOX_TOKEN": "sécret"})
    assert result.returncode == 2 and "NAPBOX_TOKEN" in result.stderr and "cret" not in result.stderr


def test_no_auth_needs_no_token_and_still_keeps_pages_out(http):
    server = http("--no-auth")
    assert server.connect().sh("echo hi") == "hi\n"
    assert status_with(server, Origin="https://other.example") == 403


@pytest.mark.parametrize(
    ("flags", "config", "named"),
    [
        ([], None, "--http"),
        (["--http", "0.0.0.0:0"], None, "loopback"),
        (["--http", "[::]:0"], None, "loopback"),
        (["--http", "0", "--network", "open"], None, "open network"),
        (["--http", "0", "--backend", "local"], "sandbox.local.confine = false", "confine = false"),
        (["--http", "0"], 'sandbox.setup_network = "always-open"', "always-open"),
        (["--http", "0"], 'workbench = { projects_dir = "p", network = "open" }', "in the workbench"),
        (["--http", "0"], 'workbench = { projects_dir = "p", install_network = "open" }', "in the workbench"),
        (["--http", "9"], 'workbench = { projects_dir = "p", install_hosts = ["127.0.0.1:9"] }', "install_hosts"),
    ],
)
def test_no_auth_is_refused_where_others_could_connect(cli, flags, config, named):
    result = cli("serve", "--no-auth", *flags, config=config)
    assert result.returncode == 2 and named in result.stderr and "listening" not in result.stderr


def test_host_is_checked_on_every_route(http):
    server = http(config=SITES)
    for host in ("LOCALHOST:1", "[::1]", "127.0.0.1", "mcp.example.com", "mcp.example.com.:80", "a.tenants.example"):
        assert status_with(server, Host=host) == 200, host
    for host in ("other.example", "localhost.other.example", "xtenants.example", "192.0.2.1", "a@localhost", ""):
        assert status_with(server, Host=host) == status_with(server, "/", Host=host) == 403, host
    assert "allowed_hosts" in server.send("GET", headers={"Host": "other.example"}).refusal()[1]
    assert server.send("GET", path="/elsewhere").refusal() == (404, "no such path; MCP is at /mcp")


def test_origin_is_checked_on_every_route(http):
    server = http(config=SITES)
    for origin in (
        server.url[:-4],
        f"http://localhost:{server.port}",
        "https://app.example.com",
        "vscode-webview://abc",
    ):
        assert status_with(server, Origin=origin) == 200, origin
    assert status_with(server, Origin="https://mcp.example.com", Host="mcp.example.com") == 200
    for origin in ("null", "", "http://localhost:1", "http://app.example.com", "https://app.example.com.other.example"):
        assert status_with(server, Origin=origin) == status_with(server, "/", Origin=origin) == 403, origin


def test_an_allowed_page_can_use_the_server(http):
    server = http(config=SITES)
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization, mcp-param-a"}
    page = {"Origin": "https://app.example.com"}
    granted = server.send("OPTIONS", headers=asked | page | {"Authorization": None})
    assert granted.status == 204 and granted.headers["Access-Control-Allow-Headers"] == "authorization, mcp-param-a"
    opened = server.send("POST", OPENING, page)
    assert "Mcp-Session-Id" in opened.headers["Access-Control-Expose-Headers"]
    for exchange in (granted, opened, server.send("POST", OPENING, page | {"Authorization": None})):
        assert exchange.headers["Access-Control-Allow-Origin"] == page["Origin"]
    refused = server.send("OPTIONS", headers=asked | {"Origin": "https://other.example"})
    assert refused.status == 403 and "Access-Control-Allow-Origin" not in refused.headers


@pytest.mark.parametrize(
    "setting",
    [
        "allowed_hosts = ['*']",
        "allowed_hosts = ['https://a.example']",
        "allowed_origins = ['*']",
        "allowed_origins = ['localhost:3000']",
        "allowed_origins = ['https://a.example/app']",
        "max_connections = 0",
        "max_sessions = 'many'",
    ],
)
def test_a_wrong_setting_is_named(cli, setting):
    result = cli("serve", "--http", "0", config=f"[http]\n{setting}")
    assert result.returncode == 2 and f"http.{setting.split()[0]}" in result.stderr


def test_a_request_that_never_ends_is_dropped(http):
    server = http(config="http.read_timeout = '1s'")
    silent, unfinished = server.socket(), server.socket()
    unfinished.sendall(b"POST /mcp HTTP/1.1\r\nHost: localhost\r\n")
    assert server.send("POST", b"{", {"Content-Length": "100"}).status == 408
    assert read_to_end(silent) == read_to_end(unfinished) == b""


def test_idle_connections_give_way(http):
    server = http(config="[http]\nmax_connections = 4\nread_timeout = '1h'")
    idle = [server.socket() for _ in range(4)]
    whole, part = b"GET /elsewhere HTTP/1.1\r\nHost: localhost\r\n\r\n", b"POST /mcp HTTP/1.1\r\n"
    for connection, sent in zip(idle, [b"", part, whole, whole + part], strict=True):
        connection.sendall(sent)
    client = server.raw("modern")
    for _ in range(4):
        wait_until(lambda: client.start("subscriptions/listen", notifications={}).status == 200, "a place")
    assert [read_to_end(connection)[:12] for connection in idle] == [b"", b"", b"HTTP/1.1 404", b"HTTP/1.1 404"]


def test_past_the_limit_of_busy_connections_a_client_is_told_to_wait(http):
    server = http(config="http.max_connections = 2")
    client = server.raw("modern")
    streams = [client.start("subscriptions/listen", notifications={}) for _ in range(2)]
    assert [stream.status for stream in streams] == [200, 200]
    refused = server.send("POST", OPENING)
    assert refused.status == 503 and refused.headers["Retry-After"] and "max_connections" in refused.refusal()[1]
    streams[0].close()
    wait_until(lambda: status_with(server) == 200, "a place")
