"""MCP over Streamable HTTP: calls, streams and sessions."""

import json
import signal

import pytest

from harness import MODERN_VERSION, descendants, wait_until, write_skill
from harness.conversation import ANSWERS, callbacks, text_of
from harness.eras import META
from harness.rest import Api
from harness.servers import full_server, mcp_config, scripted_server

LIMIT = 64 << 20
# Runs until the test makes the file `go`.
HELD = "touch began; until [ -e go ]; do sleep 0.02; done; touch ended; echo done"


def with_fixture(settings="", **keys):
    return mcp_config(fixture=full_server(prefix="", **keys)) + settings


def events_at_fixture(client):
    return [event for event in client.call("inspect")["structuredContent"]["events"] if "/" not in event]


def is_known(client):
    return client.start("ping").status == 200


@pytest.fixture
def project(machine):
    return machine.cwd


def test_a_conversation_that_runs_nothing_starts_nothing(http, era, tmp_path):
    write_skill(tmp_path / "skills", "greet", body="Say hello.\n")
    box = http("--skills", tmp_path / "skills").connect(era)
    assert "greet" in box.instructions and "bash" in box.tools()
    assert "Say hello." in box.call("skill", name="greet").text
    assert box.status()["wakes"] == 0 and box.descendants() == []


def test_prewarm_starts_the_sandbox_without_a_client(http):
    server = http("--prewarm")
    wait_until(lambda: descendants(server.pid), "the sandbox")
    assert server.connect().status()["last_wake_reason"] == "prewarm"


def test_a_client_that_reconnects_for_each_call_keeps_its_sandbox_and_servers(http, era):
    server = http(config=with_fixture())

    def call(tool, **arguments):
        with server.connect(era) as box:
            return box.call(tool, arguments).data

    call("bash", command="echo kept > /tmp/note")
    assert len({call("inspect")["pid"] for _ in range(3)}) == 1
    assert call("bash", command="cat /tmp/note")["stdout"] == "kept\n"
    assert call("workspace_status")["wakes"] == 1


@pytest.mark.parametrize("server_era", ["legacy", "modern"])
def test_a_server_can_ask_the_official_client(http, era, server_era):
    box = http(config=with_fixture(era=server_era)).connect(era, **callbacks())
    assert "Paris" in box.call("test_sampling", prompt="The capital of France?").text
    assert "Ada" in box.call("test_elicitation", message="Who are you?").text


def test_a_quick_answer_is_plain_json_with_nothing_bent(http, era):
    result = '{"content":[],"structuredContent":{"n":123456789012345678901234567890,"x":1.10},"unknown":[1e2]'
    client = http(config=mcp_config(s=scripted_server())).raw(era)
    assert f'"result":{result}'.encode() in client.start_call("s__run", code=f"reply({result + '}'!r})").body
    # Under load an answer may be slow, and so become a stream.
    wait_until(lambda: client.start("prompts/list").headers["Content-Type"] == "application/json", "plain JSON")


@pytest.mark.parametrize("request_id", ['""', '"é"', "0", "-1", "1.5", "123456789012345678901234567890"])
@pytest.mark.parametrize("method", ["ping", "tools/list"])
def test_an_id_comes_back_as_it_was_sent(http, request_id, method):
    exchange = http().raw().send("POST", f'{{"jsonrpc":"2.0","id":{request_id},"method":"{method}"}}'.encode())
    assert f'"id":{request_id},"result"'.encode() in exchange.body


def test_progress_precedes_the_response_in_a_stream(http, era):
    client = http(config=mcp_config(s=scripted_server())).raw(era)
    arguments = {"code": "progress(1); progress(2); say('done')"}
    exchange = client.start("tools/call", name="s__run", arguments=arguments, _meta={"progressToken": "mine"})
    *reports, response = exchange.events()
    assert len(reports) >= 2 and {report["params"]["progressToken"] for report in reports} == {"mine"}
    assert text_of(response["result"]) == "done"


def test_a_silent_call_is_kept_alive(http, era, project):
    exchange = http("--project", project).raw(era).start_call("bash", command=HELD)
    assert exchange.is_stream and exchange.headers["X-Accel-Buffering"] == "no"
    assert [exchange.response.readline() for _ in range(4)] == [b":\n", b"\n"] * 2
    (project / "go").touch()
    assert exchange.last()["result"]["structuredContent"]["stdout"] == "done\n"


@pytest.mark.parametrize("streaming", [False, True])
def test_hanging_up_cancels_a_modern_request(http, streaming):
    client = http(config=with_fixture()).raw("modern")
    events_at_fixture(client)
    exchange = client.start("tools/call", name="wait", _meta={"progressToken": 1} if streaming else {})
    wait_until(lambda: events_at_fixture(client) == ["waiting"], "the call to arrive")
    exchange.close()
    wait_until(lambda: events_at_fixture(client) == ["waiting", "cancelled"], "the cancellation")


def test_hanging_up_does_not_cancel_a_legacy_request(http, project):
    client = http("--project", project).raw()
    exchange = client.start_call("bash", command=HELD)
    wait_until((project / "began").exists, "the command")
    exchange.close()
    client.call("bash", command="sleep 0.3; touch go")
    wait_until((project / "ended").exists, "the command's end")


def test_a_session_cancels_its_own_requests_alone(http):
    server = http(config=with_fixture())
    client, other = server.raw(), server.raw()
    exchange, waiting = client.start_call("wait"), client.last_id
    wait_until(lambda: events_at_fixture(other) == ["waiting"], "the call to arrive")
    other.tell(method="notifications/cancelled", params={"requestId": waiting})
    assert events_at_fixture(other) == ["waiting"]
    client.tell(method="notifications/cancelled", params={"requestId": waiting})
    assert list(exchange.events()) == []
    wait_until(lambda: events_at_fixture(other) == ["waiting", "cancelled"], "the cancellation")


def test_deleting_a_session_ends_its_calls_and_streams(http):
    server = http(config=with_fixture())
    client, other = server.raw(), server.raw()
    stream, call = client.send("GET"), client.start_call("wait")
    assert stream.status == 200
    wait_until(lambda: events_at_fixture(other) == ["waiting"], "the call to arrive")
    assert client.send("DELETE").status == 200
    assert list(stream.events()) == list(call.events()) == []
    wait_until(lambda: events_at_fixture(other) == ["waiting", "cancelled"], "the cancellation")
    assert [client.start("ping").status, client.send("GET").status, client.send("DELETE").status] == [404] * 3


def test_changes_wait_for_the_newest_get_stream(http):
    client = http(config=with_fixture()).raw()
    uri = "ui://fixture/chart"
    assert "result" in client.start("resources/subscribe", uri=uri).last()

    def next_update(stream):
        return next(note for note in stream.events() if note["method"] == "notifications/resources/updated")

    client.call("update_resource", uri=uri)
    first = client.send("GET")
    assert next_update(first)["params"]["uri"] == uri
    second = client.send("GET")
    assert second.status == 200 and first.body is not None
    client.call("update_resource", uri=uri)
    assert next_update(second)["params"]["uri"] == uri


def test_a_modern_client_listens_for_changes(http):
    client = http(config=with_fixture()).raw("modern")
    uri = "ui://fixture/chart"
    events = client.start("subscriptions/listen", notifications={"resourceSubscriptions": [uri]}).events()
    assert next(events)["method"] == "notifications/subscriptions/acknowledged"
    client.call("update_resource", uri=uri)
    assert next(events)["params"]["uri"] == uri


def test_a_listener_that_is_a_workspaces_first_request_hears_of_its_first_server(http):
    server = http()
    events = server.raw("modern").start("subscriptions/listen", notifications={"toolsListChanged": True}).events()
    assert next(events)["method"] == "notifications/subscriptions/acknowledged"
    Api(server)["test"]("PUT", "mcps/one", json=scripted_server())
    assert next(events)["method"] == "notifications/tools/list_changed"


# Asks only once no call is running, so that the question belongs to none.
ASK_AFTERWARDS = """
say('soon'); time.sleep(0.3); send(id='q', method='roots/list')
open('answer.new', 'w').write(json.dumps(expect(lambda message: message.get('id') == 'q')))
os.rename('answer.new', 'answer')
"""


@pytest.mark.parametrize("has_stream", [False, True])
def test_a_question_outside_a_call_goes_to_the_get_stream_or_fails(http, project, has_stream):
    client = http("--project", project, config=mcp_config(s=scripted_server(cwd=str(project)))).raw()
    stream = has_stream and client.send("GET")
    client.call("s__run", code=ASK_AFTERWARDS)
    if stream:
        question = next(message for message in stream.events() if "id" in message)
        client.tell(id=question["id"], result=ANSWERS[question["method"]])
    wait_until((project / "answer").exists, "the answer")
    answer = json.loads((project / "answer").read_text())
    assert answer["result"] == ANSWERS["roots/list"] if has_stream else "no connected" in answer["error"]["message"]


def test_an_unreadable_answer_fails_its_question(http):
    client = http(config=with_fixture(era="modern")).raw()
    events = client.start_call("test_sampling", prompt="?").events()
    assert client.send("POST", {"jsonrpc": "2.0", "id": next(events)["id"], "result": 5}).status == 400
    assert next(events)["result"]["isError"]


def test_a_question_fails_when_its_client_hangs_up(http):
    client = http(config=mcp_config(s=scripted_server())).raw()
    ask = "send(id='q', method='roots/list'); shared['answer'] = expect(lambda message: message.get('id') == 'q')"
    call = client.start_call("s__run", code=ask)
    assert next(call.events())["method"] == "roots/list"
    call.close()
    look = "say(str(shared.get('answer')))"
    wait_until(lambda: "no connected client" in text_of(client.call("s__run", code=look)), "the question to fail")


def test_clients_that_do_not_read_hold_up_nobody(http):
    server = http(config=mcp_config(s=scripted_server()))
    for _ in range(50):
        server.raw()
    assert server.raw().send("GET").status == 200
    flood = "for _ in range(400): send(method='notifications/example/news', params={'text': 'x' * 50_000})"
    client = server.raw("modern")
    client.call("s__run", code=f"say('soon'); time.sleep(0.3)\n{flood}\nshared['sent'] = True")
    wait_until(lambda: text_of(client.call("s__run", code="say(str(shared.get('sent')))")) == "True", "the flood's end")


def test_abandoned_sessions_give_way_and_keep_no_process(http, project):
    server = http("--project", project, config=with_fixture("http.max_sessions = 5"))
    streaming, calling, idle = server.raw(), server.raw(), server.raw()
    assert streaming.send("GET").status == 200
    pid = idle.call("inspect")["structuredContent"]["pid"]
    before = len(descendants(server.pid))
    call = calling.start_call("bash", command=HELD)
    wait_until((project / "began").exists, "the command")
    call.close()
    for _ in range(100):
        assert server.raw().call("inspect")["structuredContent"]["pid"] == pid
    assert [is_known(client) for client in (streaming, calling, idle)] == [True, True, False]
    (project / "go").touch()
    wait_until(lambda: len(descendants(server.pid)) == before, "as many processes as before")


def test_a_table_of_connected_sessions_refuses_one_more(http):
    server = http(config="http.max_sessions = 1")
    stream = server.raw().send("GET")
    assert stream.status == 200
    opening = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}}
    status, why = server.send("POST", opening).refusal()
    assert status == 503 and "max_sessions" in why
    stream.close()
    wait_until(lambda: server.send("POST", opening).status == 200, "room for a session")


def test_only_idle_sessions_expire(http, project):
    server = http("--project", project, config="http.session_timeout = '3s'", env={"NAPBOX_LOG": "debug"})
    streaming = server.raw()
    assert streaming.send("GET").status == 200
    calling = server.raw()
    call = calling.start_call("bash", command=HELD)
    wait_until((project / "began").exists, "the command")
    call.close()
    idle = server.raw()
    wait_until(lambda: "has expired" in server.stderr, "a session to expire")
    assert [is_known(client) for client in (streaming, calling, idle)] == [True, True, False]


@pytest.mark.parametrize("version", ["2024-10-07", "2099-01-01"])
def test_a_handshake_may_propose_an_unknown_revision_in_its_header_too(http, version):
    server = http()
    opening = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": version}}
    agreed = server.send("POST", opening, {"MCP-Protocol-Version": version})
    assert (agreed.status, agreed.last()["result"]["protocolVersion"]) == (200, "2025-11-25")
    status, why = server.send("POST", opening, {"MCP-Protocol-Version": "2025-06-18"}).refusal()
    assert status == 400 and "protocolVersion" in why


def test_a_legacy_request_needs_its_session(http):
    client = http().raw()
    status, why = client.start("ping", headers={"Mcp-Session-Id": None}).refusal()
    assert status == 400 and "initialize" in why
    unknown = client.start("ping", headers={"Mcp-Session-Id": "unknown"})
    assert (unknown.status, unknown.last()["id"]) == (404, client.last_id)
    for version in ("1999-01-01", "nonsense"):
        assert client.start("ping", headers={"MCP-Protocol-Version": version}).status == 400
    assert client.start("ping", headers={"MCP-Protocol-Version": None}).status == 200
    unknown_method = client.start("no/such")
    assert (unknown_method.status, unknown_method.last()["error"]["code"]) == (200, -32601)
    for method in ("GET", "DELETE", "PUT"):
        refused = client.server.send(method)
        assert (refused.status, refused.headers["Allow"]) == (405, "POST")


def test_a_modern_request_is_refused_with_its_eras_statuses(http):
    client = http(config=with_fixture()).raw("modern")
    client.start("tools/list").last()

    def verdict(method="tools/call", meta=None, arguments=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        arguments = {"region": "west"} if arguments is None else arguments
        headers = {"Mcp-Param-Region": arguments.get("region")} | headers
        exchange = client.start(method, name="inspect", arguments=arguments, _meta=meta or {}, headers=headers)
        response = exchange.last()
        assert response["id"] == client.last_id and "Mcp-Session-Id" not in exchange.headers
        return exchange.status, response.get("error", {}).get("code")

    assert verdict() == verdict(Mcp_Session_Id="ignored") == verdict(Mcp_Name="=?base64?aW5zcGVjdA==?=") == (200, None)
    for header in ("Mcp_Method", "Mcp_Name", "Mcp_Param_Region", "MCP_Protocol_Version"):
        assert verdict(**{header: None}) == verdict(**{header: "2025-11-25"}) == (400, -32020), header
    for version in ("1999-01-01", "2999-01-01"):
        assert verdict(meta={META + "protocolVersion": version}, MCP_Protocol_Version=version) == (400, -32022)
    assert verdict(meta={META + "clientCapabilities": None}) == (400, -32602)
    for method in ("no/such", "ping", "logging/setLevel", "initialize"):
        assert verdict(method) == (404, -32601), method
    assert client.send("GET", headers={"Mcp-Session-Id": "ignored"}).status == 405
    assert MODERN_VERSION in client.start("server/discover").last()["result"]["supportedVersions"]


def test_a_body_that_is_no_message_is_refused(http):
    client = http().raw()
    ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}).encode()
    for body, headers, status in [
        (b"", {}, 400),
        (b"{", {}, 400),
        (b"\xff\xfe", {}, 400),
        (b"[" * 100_000, {}, 400),
        (b"[" + ping + b"]", {}, 400),
        (b'{"jsonrpc":"2.0","id":1,"method":"initialize"}', {}, 200),
        (ping, {"Content-Type": "text/plain"}, 415),
        (ping, {"Content-Encoding": "gzip"}, 415),
        (ping, {"Accept": "text/html"}, 406),
    ]:
        exchange = client.send("POST", body, headers)
        assert exchange.refusal()[0] == status and "Mcp-Session-Id" not in exchange.headers, body[:50]
    for body, headers in [
        (b"\xef\xbb\xbf" + ping + b"\r\n", {"Content-Type": "Application/JSON; charset=utf-8"}),
        (iter([ping[:9], ping[9:]]), {"Accept": "*/*"}),
        (ping, {"Accept": None}),
    ]:
        assert client.send("POST", body, headers).last()["result"] == {}


def test_a_large_message_passes_both_ways(http, era):
    text = "x" * (16 << 20)
    assert http(config=with_fixture()).connect(era).call("echo", text=text).text == text


def test_a_message_over_the_limit_fails_alone(http):
    client = http().raw()
    announced = client.send("POST", b"", {"Content-Length": str(LIMIT + 1)})
    whole = client.send("POST", b" " * (LIMIT + 1))
    chunked = client.send("POST", (b" " * (1 << 20) for _ in range(70)))
    for exchange in (announced, whole, chunked):
        assert exchange.refusal() == (413, "the message is over the limit of 64 MiB")
    assert is_known(client)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_streams_and_lets_calls_finish(http, project, number):
    server = http("--project", project)
    stream = server.raw().send("GET")
    listening = server.raw("modern").start("subscriptions/listen", notifications={"toolsListChanged": True})
    assert stream.status == listening.status == 200
    server.socket()
    call = server.raw().start_call("bash", command=HELD)
    wait_until((project / "began").exists, "the command")
    processes = descendants(server.pid)
    server.process.send_signal(number)
    assert list(stream.events()) == [] and "result" in listening.last()
    (project / "go").touch()
    assert call.last()["result"]["structuredContent"]["stdout"] == "done\n"
    assert server.process.wait() == 0
    wait_until(lambda: not any(process.alive for process in processes), "the sandbox's end")


def test_a_call_that_outlasts_the_shutdown_is_told_so(http, era, project):
    server = http("--project", project)
    call = server.raw(era).start_call("bash", command=HELD)
    wait_until((project / "began").exists, "the command")
    assert server.stop() == 0
    assert call.last()["result"]["isError"]
