"""A client's slip gets the protocol's error, or is put up with, and never costs it the connection."""

import json

import pytest

from harness import MODERN_VERSION
from harness.conversation import META, Conversation, text_of
from harness.servers import mcp_config, scripted_server

HELLO = {"jsonrpc": "2.0", "id": "hello", "method": "tools/call", "params": {"name": "s__hello"}}


@pytest.fixture
def config():
    return mcp_config(s=scripted_server(tools=["hello"]))


@pytest.fixture
def talk(raw, config):
    talk = Conversation(raw(config=config))
    yield talk
    assert text_of(talk.call("s__hello")) == "hello"


def test_an_id_comes_back_as_it_was_written(talk):
    for written in ['""', '"1"', "0", "-5", "9007199254740993", "18446744073709551616", '"é\\n"']:
        talk.client.send(json.dumps(HELLO).replace('"hello"', written, 1))
        assert text_of(talk.response(json.loads(written))["result"]) == "hello"


def test_a_number_and_its_text_are_different_ids(talk):
    released = "expect(lambda m: m.get('params', {}).get('name') == 'hello')"
    for request_id in (77, "77"):
        params = {"name": "s__run", "arguments": {"code": f"{released}; say({type(request_id).__name__!r})"}}
        talk.client.send(HELLO | {"id": request_id, "params": params})
    talk.cancel("77")
    talk.call("s__hello")
    assert text_of(talk.response(77)["result"]) == "int"


def test_lines_as_other_systems_write_them_are_read(talk):
    line = json.dumps(HELLO).encode()
    for data in (line + b"\r\n", b"\n\r\n" + line + b"\n", b"\xef\xbb\xbf" + line + b"\n", b"  " + line + b" \n"):
        talk.client.send_bytes(data)
        assert text_of(talk.response("hello")["result"]) == "hello"
    assert not talk.responses


def test_what_is_no_request_gets_the_protocols_error(talk):
    for line, code in [
        (b"hello", -32700),
        (b'{"jsonrpc":', -32700),
        (b"\xff\xfe", -32700),
        (b"42", -32600),
        (b"[]", -32600),
    ]:
        talk.client.send_bytes(line + b"\n")
        assert talk.response(None)["error"]["code"] == code, line


def test_a_malformed_request_gets_an_error_under_its_id(talk):
    for change, code in [
        ({"method": "no/such"}, -32601),
        ({"method": 5}, -32600),
        ({"params": None}, -32602),
        ({"params": ["s__hello"]}, -32600),
        ({"params": {"name": 5}}, -32602),
        ({"params": {"name": "s__missing"}}, -32602),
        ({"method": "prompts/get", "params": {"name": "missing"}}, -32602),
        ({"method": "resources/read", "params": {}}, -32602),
        ({"method": "completion/complete", "params": {"ref": 5}}, -32602),
        ({"method": "logging/setLevel", "params": {"level": "loud"}}, -32602),
        ({"method": "tools/list", "params": {"cursor": "made up"}}, -32602),
    ]:
        talk.client.send(HELLO | change)
        assert talk.response("hello").get("error", {}).get("code") == code, change


def test_null_stands_for_what_is_left_out(talk):
    talk.client.send(HELLO | {"params": {"name": "s__hello", "arguments": None, "_meta": None}})
    assert text_of(talk.response("hello")["result"]) == "hello"
    for params in (None, {"cursor": None}):
        talk.client.send(HELLO | {"method": "tools/list", "params": params})
        assert talk.response("hello")["result"]["tools"]


def test_stray_notifications_and_responses_get_no_answer(talk):
    talk.cancel(12345)
    talk.client.notify("notifications/cancelled")
    talk.client.notify("notifications/initialized")
    talk.client.notify("notifications/progress", {"progressToken": "none", "progress": 1})
    talk.client.notify("notifications/mystery", {"a": 1})
    talk.client.send({"jsonrpc": "2.0", "id": 12345, "result": {}})
    talk.client.send({"jsonrpc": "2.0", "id": None, "error": {"code": -32700, "message": "Parse error"}})
    talk.call("s__hello")
    assert not talk.responses


def test_a_request_over_the_limit_fails_alone(talk):
    error = talk.response(talk.start_call("s__hello", text="x" * (64 << 20)))["error"]
    assert "64 MiB" in error["message"]


def test_a_client_need_not_wait_for_the_handshake_or_finish_it(raw, config):
    client = raw(config=config)
    client.start("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "hasty"}})
    client.send(HELLO)
    assert text_of(json.loads(client.response_line("hello"))["result"]) == "hello"


def test_a_client_may_probe_and_then_shake_hands(raw, config):
    client = raw(config=config)
    Conversation(client, "modern")
    assert Conversation(client, "legacy").call("s__hello") == {"content": [{"type": "text", "text": "hello"}]}


def test_a_batch_is_refused_by_name(talk):
    talk.client.send([HELLO])
    assert "batch" in talk.response(None)["error"]["message"]


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_terms_that_were_accepted_vouch_for_no_others(raw, config, era):
    talk = Conversation(raw(config=config), era)
    unknown = {META + "protocolVersion": "2031-01-01", META + "clientCapabilities": {}}
    incomplete = {META + "protocolVersion": MODERN_VERSION}
    for _ in range(3):
        assert text_of(talk.call("s__hello")) == "hello"
        for meta, code in [(unknown, -32022), (incomplete, -32602)]:
            talk.client.send(HELLO | {"params": {"name": "s__hello", "_meta": meta}})
            assert talk.response("hello")["error"]["code"] == code


def test_calls_are_answered_after_the_client_has_closed_its_output(raw, config):
    talk = Conversation(raw(config=config))
    talk.call("s__hello")
    last = talk.start_call("s__run", code="import time; time.sleep(0.3); say('late')")
    talk.client.process.stdin.close()
    assert text_of(talk.response(last)["result"]) == "late"
    assert talk.client.close() == 0


def test_a_refusal_is_not_lost_behind_a_burst_of_requests(talk):
    talk.result("prompts/list")
    burst = [json.dumps({"jsonrpc": "2.0", "id": f"r{n}", "method": "prompts/list"}) for n in range(1000)]
    talk.client.send("\n".join([*burst, *(json.dumps(HELLO | {"id": f"bad{n}", "method": 5}) for n in range(5))]))
    assert [talk.response(f"bad{n}")["error"]["code"] for n in range(5)] == [-32600] * 5
