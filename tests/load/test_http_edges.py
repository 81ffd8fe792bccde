"""The fixed limits of the HTTP server and of a workspace's settings, each at its edge."""

import itertools
import re
import resource
import socket
from contextlib import ExitStack

from harness import PATIENCE, HttpServer, require_backend, wait_until
from harness.edges import KIB, MIB, padded
from harness.links import fetch, link
from harness.rest import Api
from harness.sandboxes import python
from harness.servers import mcp_config, scripted_server


def test_headers_and_a_message(http):
    server = http()
    for size, status in (64 * KIB, b"200"), (64 * KIB + 1, b"431"):
        connection = server.socket()
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: ".ljust(size - 4, b"x") + b"\r\n\r\n")
        assert connection.recv(12, socket.MSG_WAITALL)[9:] == status
    client, ping = server.raw(), {"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"x": "@"}}
    assert client.send("POST", padded(ping, 64 * MIB)).last()["result"] == {}
    assert client.send("POST", b"", {"Content-Length": 64 * MIB + 1}).status == 413


def test_a_body_and_a_command(http):
    require_backend("bubblewrap")
    chat = Api(http())["chat"]
    for extra, status in (0, 200), (1, 413):
        assert chat.send("PUT", content="{}".ljust(MIB + extra)).status_code == status
        assert chat.send("POST", "exec", json={"command": "exit\n".ljust(8 * MIB - 1 + extra)}).status_code == status
        body = padded({"command": "true", "stdin": "@"}, 96 * MIB + extra)
        assert chat.send("POST", "exec", content=body).status_code == status


def test_a_workspaces_settings(http):
    api, numbers = Api(http()), itertools.count()

    def statuses(field, make, most):
        return [api[f"w{next(numbers)}"].send("PUT", json={field: make(most + extra)}).status_code for extra in (0, 1)]

    def of_size(size):
        return {"LAST": "x" * (size - 60 * KIB)} | {f"V{number}": "x" * (15 * KIB) for number in range(4)}

    assert statuses("owner", lambda size: "x" * size, 256) == [200, 413]
    for field, longest in ("labels", 256), ("env", 16 * KIB), ("secrets", 16 * KIB):
        assert statuses(field, lambda size: {"A": "x" * size}, longest) == [200, 413]
        assert statuses(field, lambda size: {"A" * size: "x"}, 128) == [200, 400]
        assert statuses(field, lambda count: {f"V{number}": "x" for number in range(count)}, 64) == [200, 413]
    assert statuses("env", of_size, 64 * KIB) == statuses("secrets", of_size, 64 * KIB) == [200, 413]


def test_a_session_without_a_stream_keeps_64_notifications(http):
    def numbers(stream):
        return (event.get("params", {}).get("n") for event in stream.events())

    def announce(first, end):
        """Only after the call, to whose own stream they would go."""
        wait = f"say('soon')\nwhile not os.path.exists('{first}'): time.sleep(0.02)\n"
        news = f"for n in range({first}, {end}): send(method='notifications/example/news', params={{'n': n}})"
        caller.call("s__run", code=wait + news)
        workspace("PUT", f"files/{first}")

    require_backend("bubblewrap")
    workspace = Api(http(config=mcp_config(s=scripted_server())))["a"]
    caller = workspace.mcp.raw()
    present = numbers(caller.send("GET"))
    announce(-1, 0)
    assert -1 in present
    away = workspace.mcp.raw()
    announce(1, 67)
    # The 65th has gone to all once the next is here.
    assert 66 in present
    back = numbers(away.send("GET"))
    assert list(itertools.islice(back, 64)) == list(range(1, 65))
    announce(100, 101)
    assert next(number for number in back if number != 66) == 100


def test_the_operator_keeps_1000_links(http):
    workspace = Api(http())["a"]
    workspace("PUT", "files/a", content=b"a")
    oldest, second = link(workspace, file="a"), link(workspace, file="a")
    for _ in range(999):
        link(workspace, port=80)
    assert [fetch(url).status_code for url in (oldest, second)] == [403, 200]


def test_a_preview_has_64_connections(serve):
    require_backend("bubblewrap")
    box = serve("--preview", "3000")
    port = int(re.search(r"port 3000 is at http://127.0.0.1:(\d+)", box.stderr)[1])
    greeter = """
import socket
server, held = socket.create_server(("127.0.0.1", 3000)), []
open("ready", "w")
while True:
    held.append(server.accept()[0])
    held[-1].send(b"!")
"""
    box.call("bash", command=python(greeter), background=True)
    box.sh("until test -e ready; do sleep 0.05; done")
    with ExitStack() as stack:
        said = [stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE)).recv(1) for _ in range(65)]
    assert said == [b"!"] * 64 + [b""]
    wait_until(lambda: "64 connections already" in box.stderr, "the warning")


def test_the_limit_on_open_files_is_raised_and_a_low_one_means_fewer_connections(machine):
    # Half of these, less the 128 that wait, is 4.
    with HttpServer(machine, ["prlimit", "--nofile=64:264", *machine.command("serve")]) as server:
        client = server.raw("modern")
        streams = [client.start("subscriptions/listen", notifications={}) for _ in range(4)]
        assert [stream.status for stream in streams] == [200] * 4
        assert client.start("subscriptions/listen", notifications={}).status == 503
        assert resource.prlimit(server.pid, resource.RLIMIT_NOFILE) == (264, 264)
