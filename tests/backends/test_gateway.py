"""The gateway's own command line: the multiplexer by itself, and the way from a script to the sandbox's tools."""

import json
import subprocess

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from harness import MODERN_VERSION, PATIENCE, descendants, wait_until
from harness.servers import full_server, mcp_config, scripted_server


@pytest.fixture
def gateway(cli, tmp_path):
    assert cli("gateway", "--output", path := tmp_path / "napbox-gateway").returncode == 0
    return str(path)


def servers_file(folder, **servers):
    (path := folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    return str(path)


def test_alone_it_serves_many_servers_as_one(gateway, tmp_path, era):
    file = servers_file(tmp_path, one=full_server(era="modern"), two=scripted_server(), bad={"command": "false"})
    program = StdioServerParameters(command=gateway, args=["--mcp-config", file], env={"PRIVATE": "yes"})

    async def converse():
        async with Client(stdio_client(program), mode="legacy" if era == "legacy" else MODERN_VERSION) as client:
            simple = await client.call_tool("one__test_simple_text")
            assert simple.content[0].text == "Simple text."
            environment = await client.call_tool("two__run", {"code": "say(' '.join(os.environ))"})
            assert "PATH" in environment.content[0].text and "PRIVATE" not in environment.content[0].text
            assert {"one__echo", "two__run"} <= {tool.name for tool in (await client.list_tools()).tools}
            assert "one__test_simple_prompt" in {prompt.name for prompt in (await client.list_prompts()).prompts}
            assert "status 1" in (await client.call_tool("bad__anything")).content[0].text

    anyio.run(converse)


@pytest.mark.parametrize("ending", ["end of input", "SIGTERM", "SIGKILL"])
def test_alone_it_leaves_no_process_behind(gateway, tmp_path, ending):
    stubborn = "import signal; signal.signal(15, signal.SIG_IGN); os.system('setsid sleep 300 &'); time.sleep(300)"
    command = [gateway, f"--mcp-config={servers_file(tmp_path, s=scripted_server(at_start=stubborn))}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        process.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).encode())
        process.stdin.write(b"\n")
        process.stdin.flush()
        wait_until(lambda: any(child.command == "sleep 300" for child in descendants(process.pid)))
        children = descendants(process.pid)
        {"end of input": process.stdin.close, "SIGTERM": process.terminate, "SIGKILL": process.kill}[ending]()
        wait_until(lambda: not any(child.alive for child in children))


def test_wrong_use_is_explained(gateway, tmp_path):
    def run(*arguments):
        return subprocess.run([gateway, *arguments], capture_output=True, text=True, timeout=PATIENCE, check=False)

    for arguments in [[], ["--mcp-config"], ["call"], ["--what"]]:
        assert (run(*arguments).returncode, run(*arguments).stderr[:6]) == (2, "Usage:")
    assert "absent.json" in run("--mcp-config", tmp_path / "absent.json").stderr
    assert "in a napbox sandbox" in run("call", "tool").stderr


def test_a_script_calls_the_same_server_process_as_the_model(serve, backend):
    box = serve("--backend", backend, config=mcp_config(s=scripted_server()))
    box.call("s__run", code="shared['word'] = 'remembered'; say('')")
    result = json.loads(box.sh("""napbox-gateway call s__run '{"code": "say(shared[\\"word\\"])"}'"""))
    assert result == {"content": [{"type": "text", "text": "remembered"}]}
    assert [tool["name"] for tool in json.loads(box.sh("napbox-gateway tools"))] == ["s__run", "s__received"]


def test_a_script_moves_large_data_and_calls_in_parallel(serve, backend):
    box = serve("--backend", backend, config=mcp_config(s=scripted_server()))
    make = "import json; print(json.dumps({'code': 'say(params[\"arguments\"][\"x\"])', 'x': 'a' * 3_000_000}))"
    box.call("write", file_path="make.py", content=make)
    counts = box.sh("for i in 1 2 3 4; do python3 make.py | napbox-gateway call --text s__run - | wc -c & done; wait")
    assert counts.split() == ["3000001"] * 4
    assert box.sh('ls "$MCP_GATEWAY_DIR"') == "doorbell\n"


def test_a_script_is_told_what_it_cannot_call(serve):
    servers = {"s": scripted_server(tools=["wipe"], disabled_tools=["wipe"]), "far": scripted_server(location="host")}
    box = serve(config=mcp_config(**servers))
    for arguments, cause in [
        ("far__received", "runs on the host"),
        ("s__wipe", "no tool `s__wipe`"),
        ("bash", "no tool `bash`"),
        ("s__run '[1]'", "one JSON object"),
        ("""s__run '{"code": "os._exit(4)"}'""", "status 4"),
    ]:
        result = box.call("bash", command=f"napbox-gateway call {arguments}").data
        assert result["exit_code"] == 1 and cause in result["stderr"]
    failing = json.dumps({"code": "reply(dict(content=[], isError=True))"})
    assert box.call("bash", command=f"napbox-gateway call s__run '{failing}'").data["exit_code"] == 1
    assert "far__" not in box.sh("napbox-gateway tools")


def test_a_script_that_is_killed_cancels_its_call(serve):
    box = serve(config=mcp_config(s=scripted_server()))
    hang = json.dumps({"code": 'open("began", "w")'})
    box.sh(f"napbox-gateway call s__run '{hang}' & until [ -e began ]; do sleep 0.02; done; kill -9 $!")
    wait_until(lambda: "notifications/cancelled" in box.call("s__received").text)
