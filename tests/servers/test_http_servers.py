"""Well-behaved HTTP servers: dialled from the host with the sandbox asleep, or listening in the sandbox."""

import base64
import json
import os
import signal
import ssl
import subprocess
from contextlib import ExitStack
from shutil import which

import pytest
from mcp_types import ElicitResult

from harness import MODERN_VERSION, PYTHON, require, require_backend, wait_until
from harness.node import require_node
from harness.remote import Site, free_port, listening
from harness.servers import FIXTURES, SYSTEM_PYTHON, command_of, full_server, mcp_config, scripted_server

SECRET = "s3cret-0f-the-0perator"


@pytest.fixture
def fixture_at():
    with ExitStack() as stack:
        yield lambda era: stack.enter_context(listening(command_of(full_server("--http", "0", era=era))))


def listener(era="both", port=None, **keys):
    """A server that napbox starts and then dials."""
    port = port or free_port()
    return full_server("--http", str(port), era=era, url=f"http://localhost:{port}/mcp") | keys


def report(box):
    return box.status()["servers"][0]


async def give_name(_context, _params):
    return ElicitResult(action="accept", content={"name": "Ada"})


@pytest.mark.parametrize("way", ["legacy", "modern", "sse", "sse by fallback", "sandbox legacy", "sandbox modern"])
def test_calls_progress_questions_changes_and_cancellation_pass_in_every_pairing(serve, fixture_at, era, way):
    server_era = "modern" if "modern" in way else "legacy"
    if "sandbox" in way:
        require_backend("bubblewrap")
        server = listener(server_era)
    else:
        url = fixture_at(era=server_era) + ("/sse" if "sse" in way else "/mcp")
        server = {"url": url, "type": "sse" if way == "sse" else "http"}
    box = serve(config=mcp_config(s=server), era=era, elicitation_callback=give_name)

    tools = box.tools()
    seen = box.call("s__inspect", region=" Zürich\n").data
    assert (seen["era"], seen["arguments"]) == (server_era, {"region": " Zürich\n"})
    assert seen["headers"]["mcp-protocol-version"] == (MODERN_VERSION if server_era == "modern" else "2025-11-25")
    assert ("mcp-param-region" in seen["headers"]) == (server_era == "modern")
    assert "Ada" in box.call("s__test_elicitation").text

    box.call("s__test_trigger_tool_change")
    wait_until(lambda: len(box.tools()) > len(tools), "the new tool")

    progress = []
    waiting = box.start("s__wait", on_progress=lambda done, *_: progress.append(done))
    wait_until(lambda: 1 in progress, "progress")
    waiting.cancel()
    wait_until(lambda: "cancelled" in box.call("s__inspect").data["events"], "the cancellation")
    assert box.status()["wakes"] == ("sandbox" in way)


@pytest.mark.parametrize("mode", ["streams", "json", "stateless", "sse"])
def test_a_server_on_the_official_sdk(serve, mode):
    with listening([PYTHON, FIXTURES / "sdk_server.py", mode]) as origin:
        for era in ("legacy", "modern"):
            with serve(config=mcp_config(s={"url": f"{origin}/mcp/"}), era=era) as box:
                calls = [box.start("s__add", a=number, b=1) for number in range(8)]
                assert [call.result().data["result"] for call in calls] == list(range(1, 9))
                if mode == "streams" and era == "legacy":
                    assert box.call("s__answer_after_hanging_up", on_progress=lambda *_: None).text == "resumed"


@pytest.mark.parametrize(("mode", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
def test_the_reference_server_on_the_typescript_sdk(serve, era, mode, path):
    # It listens on every interface, so it runs where the sandbox's own loopback is the only one.
    require_backend("bubblewrap")
    node = require_node()
    command, *args = node.command("server-everything", mode)
    server = {"command": command, "args": args, "env": {"PORT": "3001"}, "url": f"http://localhost:3001/{path}"}
    sandbox = {"backend": "bubblewrap", "read_only": [str(node.project), str(node.program.parents[1])]}
    box = serve(config=mcp_config(s=server, sandbox=sandbox), era=era)
    assert "hello" in box.call("s__echo", message="hello").text
    progress = []
    box.call("s__trigger-long-running-operation", duration=1, steps=2, on_progress=lambda n, *_: progress.append(n))
    assert 1 in progress


def test_the_headers_of_a_host_side_server_are_nowhere_in_the_sandbox(serve, backend, machine):
    with Site() as site:
        server = {"url": site.url, "headers": {"X-Key": "${KEY}"}}
        config = mcp_config(s=server, inside=scripted_server(discovery="deferred"))
        box = serve("--backend", backend, config=config, env={"KEY": SECRET, "NAPBOX_LOG": "trace"})
        assert box.call("s__ok").text == "ok"
        assert {visit.headers["X-Key"] for visit in site.visits} == {SECRET}
        assert (box.status()["wakes"], box.descendants()) == (0, [])

    for environment in (box.sh("env"), box.call("inside__run", code="say(str(os.environ))").text):
        assert "PATH" in environment and SECRET not in environment
    assert not any(SECRET in process.command for process in box.descendants())
    assert not any(SECRET.encode() in file.read_bytes() for file in machine.state_dir.rglob("*") if file.is_file())
    assert SECRET not in box.stderr + json.dumps(box.status())


def test_credentials_in_the_url_become_a_header(serve):
    with Site() as site:
        box = serve(config=mcp_config(s={"url": site.url.replace("//", "//ada:p%40ss@") + "?key=1"}))
        assert box.call("s__ok").text == "ok"
        (call,) = site.calls("ok")
        assert call.headers["Authorization"] == "Basic " + base64.b64encode(b"ada:p@ss").decode()
        assert (call.path, call.headers["Host"]) == ("/mcp?key=1", f"127.0.0.1:{site.server_port}")


def test_tls_is_verified_against_the_roots_that_the_user_names(serve, tmp_path):
    require(which("openssl"), "needs openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    command = ["openssl", *request.split(), *extensions.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    with Site(tls=tls) as site:
        config = mcp_config(s={"url": site.url}, other={"url": site.url.replace("127.0.0.1", "localhost")})
        refused = serve(config=config).call("s__ok")
        assert refused.is_error and "TLS" in refused.text and "SSL_CERT_FILE" in refused.text
        assert site.visits == []

        box = serve(config=config, env={"SSL_CERT_FILE": certificate})
        assert box.call("s__ok").text == "ok"
        assert "not valid for name" in box.call("other__ok").text


def test_a_proxy_is_used_but_never_for_loopback(serve):
    with Site() as proxy, Site() as site:
        config = mcp_config(far={"url": "http://mcp.example.invalid/mcp"}, near={"url": site.url})
        box = serve(config=config, env={"HTTP_PROXY": proxy.origin})
        assert (box.call("far__ok").text, box.call("near__odd").text) == ("ok", "odd")
        assert {visit.path for visit in proxy.visits} == {"http://mcp.example.invalid/mcp"}


def test_a_session_opens_in_order_and_is_deleted_at_the_end(serve):
    accepted = []

    def slow_to_accept(visit):
        if visit.method == "notifications/initialized":
            wait_until(lambda: any(other.command == "GET" for other in visit.server.visits))
            accepted.append(True)
        elif visit.method == "tools/list" and not accepted:
            visit.send(400, visit.error(-32600, "Too early"))

    with Site(slow_to_accept) as site:
        with serve(config=mcp_config(s={"url": site.url})) as box:
            assert box.call("s__ok").text == "ok"
        assert {visit.headers["Mcp-Session-Id"] for visit in site.visits if visit.command == "DELETE"} == site.sessions


def test_a_started_server_is_one_process_that_comes_back_after_a_crash_and_ends_with_napbox(serve, backend):
    network = "open" if backend == "local" else "none"
    for location in ("sandbox", "host"):
        box = serve("--backend", backend, "--network", network, config=mcp_config(s=listener(location=location)))
        calls = [box.start("s__inspect") for _ in range(8)]
        (first,) = {call.result().data["pid"] for call in calls}

        progress = []
        waiting = box.start("s__wait", on_progress=lambda done, *_, progress=progress: progress.append(done))
        wait_until(lambda progress=progress: 1 in progress)
        (process,) = [process for process in box.descendants() if process.command.startswith(SYSTEM_PYTHON)]
        os.kill(process.pid, signal.SIGKILL)
        assert "outcome of this call is unknown" in waiting.result().text
        assert box.call("s__inspect").data["pid"] != first

        processes = box.descendants()
        box.kill()
        wait_until(lambda processes=processes: not any(process.alive for process in processes), "their end")


@pytest.mark.parametrize(
    ("code", "cause"),
    [("sys.exit(3)", "exited with status 3"), ("time.sleep(600)", "did not listen at http://localhost:")],
)
def test_a_started_server_that_never_listens_is_reported_with_its_output(serve, code, cause):
    program = f"import sys, time; print('x' * 300_000); print('no database', file=sys.stderr, flush=True); {code}"
    limit = "5s" if "sleep" in code else "60s"
    box = serve(config=mcp_config(s=listener(args=["-c", program], location="host", startup_timeout=limit)))
    box.tools()
    assert report(box)["state"] == "failed"
    assert cause in report(box)["error"] and "no database" in report(box)["error"]


def test_whatever_has_the_port_already_is_not_taken_for_the_server(serve):
    with Site() as site:
        box = serve(config=mcp_config(s=listener(port=site.server_port, location="host")))
        assert "something else already listens" in box.call("s__ok").text
        assert site.visits == []


def test_a_server_that_the_agent_started_is_dialled_in_the_sandbox(serve):
    require_backend("bubblewrap")
    server = {"url": "http://127.0.0.1:8123/mcp", "location": "sandbox", "discovery": "deferred"}
    box = serve("--backend", "bubblewrap", config=mcp_config(s=server))
    assert "Connection refused" in box.call("s__echo", text="early").text
    box.call("bash", command=" ".join(command_of(full_server("--http", "8123"))), background=True)
    wait_until(lambda: box.call("s__echo", text="hello").text == "hello", "the server")


@pytest.mark.parametrize(
    ("backend_name", "url", "cause"),
    [
        ("bubblewrap", "https://localhost:{port}/mcp", "no TLS"),
        ("bubblewrap", "http://mcp.example.invalid/mcp", "cannot look up"),
    ],
)
def test_what_the_gateway_cannot_dial_is_refused_with_the_fix(serve, backend_name, url, cause):
    require_backend(backend_name)
    box = serve("--backend", backend_name, config=mcp_config(s=listener(url=url.format(port=free_port()))))
    refusal = box.call("s__echo", text="").text
    assert "MCP server `s`" in refusal and cause in refusal and 'location = "host"' in refusal
    assert not any("full_server" in process.command for process in box.descendants())
