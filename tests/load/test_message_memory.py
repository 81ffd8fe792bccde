"""A message costs the host at most four times its size and a fixed amount, whatever its shape and whoever sends it."""

import base64
import json

import pytest

from harness import require_backend, write_skill
from harness.conversation import Conversation
from harness.eras import META, hello
from harness.memory import MIB, peak_bytes
from harness.rest import Api
from harness.servers import mcp_config, scripted_server

SIZE = 8 * MIB
# The link's buffer, and what the allocator keeps of a buffer that has grown.
BUFFERS = 10 * MIB
# Each makes JSON of about `n` bytes. They are source, so that a server can run them too.
SHAPES = {
    "zeros": "'[' + '0,' * (n // 2) + '0]'",
    "keys": """'{' + ','.join(f'"{key:x}":0' for key in range(n // 10)) + '}'""",
    "nesting": "'[' * (n // 2) + ']' * (n // 2)",
    "lines": """'"' + ('x' * 62 + '\\\\n') * (n // 64) + '"'""",
    # Rust's errors quote this byte as six.
    "unprintable": """'"' + '\\x7f' * n + '"'""",
    "zeros as text": """'"[' + '0,' * (n // 2) + '0]"'""",
    "skills": """'["' + '","'.join(f'skills/{name:x}' for name in range(n // 15)) + '"]'""",
    "messages": """'[' + '{"method":""},' * (n // 14) + '0]'""",
}


def filled(template, shape, size):
    return json.dumps(template).replace('"@"', eval(SHAPES[shape], {"n": size})).encode()


def assert_memory_follows(pid, send):
    """`send` is given a size. The first is for all that a process allocates once. Gives the second answer."""
    send(1000)
    before = peak_bytes(pid)
    answer = send(SIZE)
    assert peak_bytes(pid) - before <= 4 * SIZE + BUFFERS
    return answer


def call(tool, arguments, **more):
    return {"method": "tools/call", "params": {"name": tool, "arguments": arguments, **more}}


@pytest.mark.parametrize(
    ("message", "shape", "said"),
    [
        (call("workspace_status", {"x": "@"}), "zeros", "256 KiB"),
        (call("bash", {"command": "true", "env": "@"}), "keys", "25000 values"),
        (call("bash", {"command": "true", "env": "@"}), "zeros as text", "must be an object"),
        (call("bash", {"command": "@"}), "nesting", "recursion limit"),
        (call("bash", {"command": "wc -l", "stdin": "@"}), "lines", str(SIZE // 64)),
        (call("job", {"action": "@"}), "unprintable", "256 KiB"),
        (call("@", {}), "unprintable", "64 KiB"),
        (call("skill", {}, _meta={"x": "@"}), "zeros", "1 MiB"),
        (call("s__hello", "@"), "keys", "hello"),
        (call("s__hello", {"paths": "@"}), "skills", "hello"),
        (call("mcp_call", {"name": "s__hello", "arguments": "@"}), "keys", "hello"),
        ({"method": "ping", "params": "@"}, "keys", "25000 keys"),
        ({"method": "ping", "params": "@"}, "unprintable", "expected a map"),
        ({"method": "ping", "id": "@"}, "lines", "64 KiB"),
        ({"method": "initialize", "params": hello({"experimental": "@"})}, "zeros", "capabilities"),
        ({"method": "logging/setLevel", "params": {"level": "@"}}, "unprintable", "`level` is one of"),
        ({"method": "prompts/get", "params": {"name": "greet", "arguments": {"x": "@"}}}, "zeros", "1 MiB"),
    ],
)
def test_a_clients_message(http, tmp_path, message, shape, said):
    require_backend("bubblewrap")
    write_skill(tmp_path / "skills", "greet")
    config = mcp_config(s=scripted_server(tools=["hello"]))
    client = http("--skills", tmp_path / "skills", config=config).raw("legacy")

    def send(size):
        return client.send("POST", filled({"jsonrpc": "2.0", "id": 1} | message, shape, size)).last()

    assert said in json.dumps(assert_memory_follows(client.server.pid, send))


def test_a_modern_clients_capabilities_and_bytes_that_are_no_text(raw):
    talk = Conversation(raw(), "modern")
    meta = talk.meta | {META + "clientCapabilities": {"experimental": "@"}}
    message = {"jsonrpc": "2.0", "id": "big"} | call("skill", {}, _meta=meta)

    def send(size):
        for line in filled(message, "zeros", size), filled(message, "unprintable", size).replace(b"\x7f", b"\xff"):
            talk.client.send_bytes(line + b"\n")
            yield talk.response("big")

    for answer in assert_memory_follows(talk.client.pid, lambda size: list(send(size))):
        assert "over the limit" in answer["error"]["message"]


@pytest.mark.parametrize(
    ("path", "body", "shape", "status"),
    [
        ("sessions/s/context", {"messages": "@"}, "zeros", 200),
        ("sessions/s/context", {"messages": ["@"]}, "keys", 200),
        ("sessions/s/tool-results", {"id": "a", "content": [{"type": "text", "text": "@"}]}, "lines", 200),
        ("exec", {"argv": "@"}, "skills", 400),
        ("exec", {"command": "true", "timeout_ms": "@"}, "unprintable", 400),
    ],
)
def test_a_body(http, path, body, shape, status):
    chat = Api(http())["chat"]

    def send(size):
        return chat.send("POST", path, content=filled(body, shape, size))

    answer = assert_memory_follows(chat.api.server.pid, send)
    assert answer.status_code == status
    if status == 200:
        assert len(chat.download(answer.json()["path"])) > SIZE * 0.9


def test_an_offloaded_attachment(http):
    chat = Api(http())["chat"]

    def send(size):
        url = "data:image/png;base64," + base64.b64encode(bytes(size * 3 // 4)).decode()
        return chat("POST", "sessions/s/context", json={"messages": [{"image_url": url}]})

    lines = chat.download(assert_memory_follows(chat.api.server.pid, send)["path"]).splitlines()
    assert chat.download(json.loads(lines[-1])["image_url"]) == bytes(SIZE * 3 // 4)


def test_a_notebook_that_the_host_reads(http):
    chat = Api(http())["chat"]

    def send(size):
        cell = {"cell_type": "code", "source": ["line\n"] * (size // 10)}
        chat("PUT", "files/a.ipynb", content=json.dumps({"cells": [cell]}))
        return chat.ask("tools/call", name="read", arguments={"file_path": "a.ipynb"})

    assert "[Cell 1, code]" in assert_memory_follows(chat.api.server.pid, send)["content"][0]["text"]


@pytest.mark.parametrize(
    ("location", "line", "shape", "said"),
    [
        ("sandbox", {"result": {"content": [], "structuredContent": {"x": "@"}}}, "zeros", "0,0]"),
        ("host", {"result": {"content": [{"type": "text", "text": "[]"}], "structuredContent": "@"}}, "zeros", "0,0]"),
        ("host", {"result": "@"}, "keys", "25000 keys"),
        ("host", {"error": {"code": "@", "message": "odd"}}, "unprintable", "odd"),
        ("host", "@", "messages", "afterwards"),
    ],
)
def test_a_servers_message(raw, location, line, shape, said):
    require_backend("bubblewrap")
    talk = Conversation(raw(config=mcp_config(s=scripted_server(location=location))))
    template = json.dumps({"jsonrpc": "2.0", "id": "#"} | line if isinstance(line, dict) else line)
    code = f"""out({template!r}.replace('"#"', ID).replace('"@"', {SHAPES[shape]}), '\\n'); say('afterwards')"""

    def send(size):
        return talk.response_line(talk.start_call("s__run", code=f"n = {size}; {code}"))

    assert said.encode() in assert_memory_follows(talk.client.pid, send)
