"""Nothing is lost or bent on the way, however sloppily a server writes and however much."""

import json
import re

import pytest

from harness.conversation import Conversation, text_of
from harness.servers import mcp_config, scripted_server

MEBIBYTE = 1 << 20
MESSAGE_LIMIT = 64 * MEBIBYTE

# Code for the scripted server: the parts of a response around a text.
BEFORE_TEXT = """'{"jsonrpc":"2.0","id":', ID, ',"result":{"content":[{"type":"text","text":"'"""
AFTER_TEXT = """'"}]}}'"""
GOOD = f"{BEFORE_TEXT}, 'good', {AFTER_TEXT}"
GOOD_RESULT = {"content": [{"type": "text", "text": "good"}]}

# JSON that a decoder and an encoder would not give back as it was.
DELICATE = (
    '{"z":9007199254740993,"a":-123456789012345678901234567890,"f":[1.0,1.10,1E+2,-0,1e999,0.1000000000000000055],'
    '"s":"\\u00e9é\\/\\ud83c\\udf0d\u2028\\u0000","half":"\\ud800","":null,"twice":1,"twice":2}'
)


@pytest.fixture(params=["sandbox", "host"])
def location(request):
    return request.param


@pytest.fixture
def start(raw, location):
    def start(era="legacy", **script):
        server = scripted_server(tools=["hello"], location=location, **script)
        return Conversation(raw(config=mcp_config(s=server, other=scripted_server(location=location))), era)

    return start


@pytest.fixture
def talk(start):
    return start()


def run(talk, code, server="s"):
    return talk.call(f"{server}__run", code=code)


def process_id(talk):
    return int(text_of(run(talk, "say(str(os.getpid()))")))


NOISE = {
    "banner": r"'hello\n'",
    "blank_lines": r"'\n\r\n  \n'",
    "bytes": r"b'log \xff\xfe\0\n'",
    "colours": r"'\x1b[32mready\x1b[0m\n'",
    "scalars": r"'42\nnull\n\"text\"\n[]\n[1]\n{}\n'",
    "log_record": r"""'{"level":"info","id":', ID, ',"msg":"handling"}\n'""",
    "python_dictionary": r"str(request), '\n'",
    "unfinished_json": r"""'{"a": [\n'""",
    "unknown_id": r"""'{"jsonrpc":"2.0","id":987654,"result":{}}\n'""",
    "unknown_notification": r"""'{"jsonrpc":"2.0","method":"notifications/mystery"}\n'""",
    "malformed_progress": r"""'{"method":"notifications/progress"}\n'""",
    "malformed_log": r"""'{"method":"notifications/message","params":3}\n'""",
    "many_lines": r"'chatter\n' * 20_000",
    "no_newline": "'Loading {model}... '",
    "progress_bar": r"'10%\r50%\r'",
    "byte_order_mark": r"b'\xef\xbb\xbf'",
}


def test_noise_on_standard_output_is_skipped(talk):
    first = process_id(talk)
    for name, noise in NOISE.items():
        print(name)
        assert run(talk, rf"out({noise}, {GOOD}, '\n')") == GOOD_RESULT
    assert process_id(talk) == first


def test_noise_before_the_handshake_is_skipped(start, era):
    talk = start(era, at_start=r"out('Server v1 listening on stdio\n\n', b'\xff\xfe\n\xef\xbb\xbf')")
    assert text_of(talk.call("s__hello")) == "hello"


SLOPPY_RESPONSES = {
    "crlf": rf"out({GOOD}, '\r\n')",
    "padded": rf"out(' \t', {GOOD}, '  \n')",
    "byte_by_byte": rf"for byte in ''.join([{GOOD}, '\n']): out(byte)",
    "twice": "say('good'); say('again')",
    "in_a_batch": rf"out('[', {GOOD}, ']\n')",
    "id_as_text": f"send(id=str(request['id']), result={GOOD_RESULT})",
    "null_error": f"send(id=request['id'], result={GOOD_RESULT}, error=None)",
    "no_version": rf"out(json.dumps(dict(result={GOOD_RESULT}, id=request['id'])), '\n')",
    "extra_member": f"send(id=request['id'], result={GOOD_RESULT}, took_ms=3)",
    "last_words_without_newline": f"out({GOOD}); os._exit(0)",
}


def test_a_sloppy_response_is_understood(talk):
    for name, code in SLOPPY_RESPONSES.items():
        print(name)
        assert run(talk, code) == GOOD_RESULT
    assert not talk.responses


def test_a_character_split_between_writes_is_whole(talk):
    code = rf"out({BEFORE_TEXT}, b'\xf0\x9f'); time.sleep(0.05); out(b'\x8c\x8d', {AFTER_TEXT}, '\n')"
    assert text_of(run(talk, code)) == "🌍"


def test_text_in_another_encoding_keeps_what_can_be_read(talk):
    assert text_of(run(talk, rf"out({BEFORE_TEXT}, b'caf\xe9!', {AFTER_TEXT}, '\n')")) == "caf\ufffd!"


BROKEN_RESPONSES = {
    "not_a_number": "reply({'content': [], 'structuredContent': {'n': float('nan')}})",
    "cut_short": rf"out({BEFORE_TEXT}, '\n')",
    "raw_tab": rf"out({BEFORE_TEXT}, 'a\tb', {AFTER_TEXT}, '\n')",
    "list_as_result": "reply([1])",
    "text_as_error": "send(id=request['id'], error='it broke')",
    "error_without_code": "send(id=request['id'], error={'message': 'it broke'})",
}


def test_a_broken_response_fails_that_call_alone(start, era):
    talk = start(era)
    bystander = talk.start_call(
        "s__run", code="expect(lambda m: 'hello' == m.get('params', {}).get('name')); say('ok')"
    )
    for name, code in BROKEN_RESPONSES.items():
        print(name)
        response = talk.request("tools/call", name="s__run", arguments={"code": code})
        if "error" in response:
            assert isinstance(response["error"]["code"], int) and response["error"]["message"]
        else:
            assert response["result"]["isError"] and text_of(response["result"])
    talk.call("s__hello")
    assert text_of(talk.response(bystander)["result"]) == "ok"


@pytest.mark.parametrize("odd", [7, "text", None, ["nested"]])
def test_a_notice_is_added_beside_a_malformed_block_and_costs_no_other(talk, odd):
    blocks = [{"type": "text", "text": "kept"}, odd]
    # Structured content that the handshake's era cannot carry is appended as text.
    result = run(talk, f"reply({{'content': {blocks!r}, 'structuredContent': [1]}})")
    assert result["content"] == [*blocks, {"type": "text", "text": "[1]"}]


def test_a_server_gets_answers_to_its_own_requests(start, era):
    talk = start(era)

    def ask(request_id, method):
        answered = f"lambda m: m.get('id') == {request_id!r} and 'method' not in m"
        return json.loads(
            text_of(run(talk, f"send(id={request_id!r}, method={method!r}); say(json.dumps(expect({answered})))"))
        )

    assert ask("p", "ping")["result"] == {}
    assert ask(2**60, "no/such")["error"]["code"] == -32601


def test_standard_error_is_always_drained(start):
    talk = start(at_start="err('x' * 300_000)")
    assert text_of(run(talk, r"err('y' * 300_000, b'\xff\0' * 50_000, 'line\n' * 50_000); say('done')")) == "done"


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os._exit(3)", "status 3"),
        ("os.kill(os.getpid(), 9)", "SIGKILL|status 137"),
        (f"out({BEFORE_TEXT}); os._exit(4)", "status 4"),
        ("os.system('sleep 300 &'); os._exit(5)", "status 5"),
    ],
    ids=["exit", "signal", "in_mid_message", "child_keeps_the_pipes"],
)
def test_an_exit_fails_the_call_with_its_status_and_a_bounded_tail(talk, ending, status):
    result = run(talk, f"err('é' * 300_000, 'the last words'); {ending}")
    assert result["isError"]
    assert "the last words" in text_of(result) and re.search(status, text_of(result))
    assert len(text_of(result)) < 20_000
    assert text_of(talk.call("s__hello")) == "hello"


def test_a_server_that_closes_its_output_is_replaced(talk):
    assert run(talk, "os.close(1)")["isError"]
    assert text_of(talk.call("s__hello")) == "hello"


def test_large_messages_pass_both_ways(start, era):
    talk = start(era)
    for size in (65 * 1024, MEBIBYTE + 1, 16 * MEBIBYTE):
        text = "0123456789abcdef" * (size // 16) + "!" * (size % 16)
        result = talk.call("s__run", code="say(request['params']['arguments']['text'])", text=text)
        assert (text_of(result) == text) is True


def test_small_calls_are_answered_while_a_large_result_is_under_way(talk):
    half = f"'x' * {8 * MEBIBYTE}"
    released = "expect(lambda m: m.get('params', {}).get('name') == 'hello')"
    code = f"progress(1, message='begun'); writing.acquire(); write(sys.stdout, [{BEFORE_TEXT}, {half}]); {released}; "
    code += rf"write(sys.stdout, [{half}, {AFTER_TEXT}, '\n']); writing.release()"
    large = talk.start_call("s__run", token="large", code=code)
    talk.until(lambda: [report for report in talk.notified("progress") if report.get("message") == "begun"])

    assert text_of(run(talk, "say('small')", "other")) == "small"
    assert talk.call("bash", command="echo small")["structuredContent"]["stdout"] == "small\n"

    talk.call("s__hello")
    assert len(text_of(talk.response(large)["result"])) == 16 * MEBIBYTE


def result_of(size):
    """Code that answers with a line of this size."""
    text = f"'x' * ({size} - len(''.join([{BEFORE_TEXT}, {AFTER_TEXT}])))"
    return rf"out({BEFORE_TEXT}, {text}, {AFTER_TEXT}, '\n')"


def test_a_result_at_the_limit_passes(talk):
    assert MESSAGE_LIMIT - 100 < len(text_of(run(talk, result_of(MESSAGE_LIMIT)))) < MESSAGE_LIMIT


@pytest.mark.parametrize(
    "code",
    [
        result_of(MESSAGE_LIMIT + 1),
        f"send(result={{'id': 1, 'content': [{{'type': 'text', 'text': 'x' * {MESSAGE_LIMIT}}}]}}, id=request['id'])",
    ],
    ids=["id_first", "id_last"],
)
def test_a_result_over_the_limit_fails_that_call_alone(talk, code):
    bystander = talk.start_call(
        "s__run", code="expect(lambda m: 'hello' == m.get('params', {}).get('name')); say('ok')"
    )

    result = run(talk, code)

    assert result["isError"] and "64 MiB" in text_of(result)
    talk.call("s__hello")
    assert text_of(talk.response(bystander)["result"]) == "ok"


def test_noise_over_the_limit_is_skipped(talk):
    assert text_of(run(talk, rf"out('.' * {MESSAGE_LIMIT + 1}, '\n'); say('good')")) == "good"


def test_a_result_keeps_its_bytes_and_unknown_fields(start, era):
    talk = start(era)
    members = [
        f'"content":[{{"type":"hologram","depth":{DELICATE}}}]',
        f'"structuredContent":{DELICATE}',
        f'"example.com/note":{DELICATE}',
        f'"invented":{DELICATE}',
        f'"deep":{"[" * 300}{"]" * 300}',
    ]
    result = f'{{{members[0]},{members[1]},"_meta":{{{members[2]}}},{members[3]},{members[4]}}}'
    line = talk.response_line(talk.start_call("s__run", code=f"reply({result!r})")).decode()
    assert [member for member in members if member not in line] == []


def test_an_error_keeps_its_bytes(start, era):
    talk = start(era)
    error = f'{{"code":-31999,"message":"No.","data":{DELICATE}}}'
    code = rf"""out('{{"jsonrpc":"2.0","id":', ID, ',"error":', {error!r}, '}}\n')"""
    assert error in talk.response_line(talk.start_call("s__run", code=code)).decode()


def test_a_request_keeps_its_bytes_and_unknown_fields(start, era):
    talk = start(era)
    params = talk.params(name="s__received", arguments="@", invented="@", _meta={"example.com/note": "@"})
    request = json.dumps({"jsonrpc": "2.0", "id": "exact", "method": "tools/call", "params": params})
    talk.client.send(request.replace('"@"', DELICATE))
    assert text_of(talk.response("exact")["result"]).count(DELICATE) == 3


def test_a_listing_keeps_its_bytes_and_unknown_fields_even_from_the_cache(start, era):
    members = [
        f'"inputSchema":{{"type":"object","default":{DELICATE}}}',
        '"outputSchema":{"type":"object","properties":{"z":{"maximum":18446744073709551616},"a":{}}}',
        '"annotations":{"readOnlyHint":true,"inventedHint":1.0}',
        '"icons":[{"src":"data:,"}]',
        f'"_meta":{DELICATE}',
        f'"invented":{DELICATE}',
    ]
    listing = f'{{"tools":[{{"name":"exact",{",".join(members)}}}]}}'
    for _ in ("discovered", "cached"):
        talk = start(era, on={"tools/list": f"reply({listing!r})"})
        line = talk.response_line(talk.start("tools/list")).decode()
        assert [member for member in members if member not in line] == []
