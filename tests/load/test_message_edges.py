"""The limits on messages, tools, servers, skills and files: what is just within each passes, and one more does not."""

import json

import pytest

from harness import require_backend, wait_until, write_skill
from harness.conversation import Conversation, text_of
from harness.eras import META, hello
from harness.memory import MIB
from harness.rest import Api
from harness.servers import mcp_config, scripted_server

KIB = 1 << 10


@pytest.fixture
def talk(raw):
    require_backend("bubblewrap")
    return Conversation(raw())


def with_server(raw, era="legacy", **script):
    return Conversation(raw(config=mcp_config(s=scripted_server(location="host", **script))), era)


def assert_edge(attempt, limit, said):
    assert said not in json.dumps(attempt(limit))
    assert said in json.dumps(attempt(limit + 1))


def text(size):
    """A string whose JSON has this size."""
    return "x" * (size - 2)


def test_the_parts_of_a_message(talk):
    def send(**members):
        talk.client.send({"jsonrpc": "2.0", "id": 0, "method": "ping"} | members)
        return talk.client.receive(lambda message: "method" not in message)

    def introduce(capabilities):
        return send(method="initialize", params=hello(capabilities))

    assert_edge(lambda size: send(id=text(size)), 64 * KIB, "64 KiB")
    assert_edge(lambda size: send(method="tools/call", params={"name": text(size)}), 64 * KIB, "64 KiB")
    assert_edge(lambda count: send(params=dict.fromkeys(map(str, range(count)))), 25_000, "25000 keys")
    assert_edge(lambda size: send(params={"_meta": {"x": text(size - len('{"x": }'))}}), MIB, "1 MiB")
    assert_edge(lambda count: send(params={"_meta": {"x": [0] * (count - 1)}}), 25_000, "25000 values")
    assert_edge(lambda count: introduce({"x": [0] * (count - 1)}), 1000, "1000 values")
    assert_edge(lambda size: introduce({"x": text(size - len('{"x": }'))}), 64 * KIB, "64 KiB")


def test_the_arguments_of_a_built_in_tool(talk):
    def nested(levels):
        return talk.call("skill", x=json.loads("[" * (levels - 1) + "]" * (levels - 1)))

    assert_edge(nested, 127, "recursion limit")
    assert_edge(lambda count: talk.call("skill", x=[0] * (count - 1)), 25_000, "25000 values")
    assert_edge(lambda size: talk.call("skill", query=text(size)), 256 * KIB, "256 KiB")
    assert_edge(lambda size: talk.call("write", file_path="a", content="x" * size), 16 * MIB, "16 MiB")


def test_the_oldest_output_file_is_removed(talk):
    def overflow():
        return talk.call("bash", command="head -c 30001 /dev/zero")["structuredContent"]["output_file"]

    def exists(file):
        return talk.call("bash", command=f"test -e {file}")["structuredContent"]["exit_code"] == 0

    files = [overflow() for _ in range(100)]
    assert exists(files[0])
    overflow()
    assert not exists(files[0]) and exists(files[1])


def test_bodies_and_listings(http):
    chat = Api(http())["chat"]

    def post(path, **body):
        return chat.send("POST", path, json=body).text

    def list_with(limit):
        return chat.send("GET", "files", params={"limit": limit}).text

    def upload(path):
        return chat.send("PUT", f"files/{path}", content="").text

    assert_edge(lambda count: post("checkpoints", x=[0] * (count - 1)), 25_000, "25000 values")
    assert_edge(lambda count: post("exec", argv=[0] * (count - 1)), 250_000, "250000 values")
    assert_edge(lambda size: post("sessions/s/tool-results", id="i" * size, content=""), 1024, "1024 bytes")
    assert_edge(list_with, 10_000, "must be from 1")
    assert_edge(lambda size: upload("n" * size), 255, "255 bytes")
    assert_edge(lambda size: upload((("n" * 200 + "/") * 21)[:size]), 4095, "limit of 4095")


def test_attachments_past_the_limit_stay_in_the_offload(http):
    chat = Api(http())["chat"]
    attachment = {"url": "data:;base64,AAAA"}
    path = chat("POST", "sessions/s/context", json={"messages": [attachment] * 10_001})["path"]
    assert [json.loads(line) == attachment for line in chat.download(path).splitlines()] == [False] * 10_000 + [True]


def test_a_listing_searches_64_levels(http):
    chat = Api(http())["chat"]

    def search(levels):
        chat("PUT", f"files/{levels}/{'d/' * levels}file", content="")
        return chat("GET", f"files/{levels}", params={"since": 0})

    assert_edge(search, 64, '"incomplete": true')


def test_a_skills_resource_and_prompt(raw, tmp_path):
    skill = write_skill(tmp_path / "skills", "big")
    talk = Conversation(raw("--skills", tmp_path / "skills"))

    def read(size):
        (skill / "data").write_text("x" * size)
        return talk.request("resources/read", uri="skill://big/data")

    def prompt(size):
        return talk.request("prompts/get", name="big", arguments={"x": text(size - len('{"x": }'))})

    assert_edge(read, 16 * MIB, "16 MiB")
    assert_edge(prompt, MIB, "1 MiB")


def test_the_search_for_skills_and_what_it_lists(cli, tmp_path):
    def listed(folder):
        return json.loads(cli("skills", "list", "--json", "--skills", folder).stdout)

    def at_depth(depth):
        write_skill(tmp_path.joinpath(str(depth), *["d"] * (depth - 1)), "deep")
        return "deep" in json.dumps(listed(tmp_path / str(depth)))

    assert at_depth(8) and not at_depth(9)
    write_skill(tmp_path / "long", "long", "d" * 4097)
    described = json.dumps(listed(tmp_path / "long"))
    assert "d" * 4095 in described and "d" * 4097 not in described


def test_the_pages_of_a_list(raw, tmp_path):
    last = tmp_path / "last"
    note = f"n >= 10_000 and open({str(last)!r}, 'a').write(f'{{n}} ')"
    code = f"n = int(params.get('cursor', 1)); {note}; reply({{'tools': [], 'nextCursor': str(n + 1)}})"
    talk = with_server(raw, on={"tools/list": code}, startup_timeout="170s")
    asking = talk.start_call("mcp_tools", server="s")
    wait_until(last.exists, "the last page to be asked for", timeout=170)
    assert "10000 pages" in text_of(talk.response(asking)["result"])
    assert set(last.read_text().split()) == {"10000"}


@pytest.mark.parametrize("count", [250_000, 250_001])
def test_the_fields_of_a_list(raw, count):
    fields = "{'name': str(n), 'inputSchema': {}} | dict.fromkeys(map(str, range(size - 2)), 0)"
    sizes = [20_000] * 12 + [count - 240_000]
    code = f"reply({{'tools': [{fields} for n, size in enumerate({sizes})]}})"
    talk = with_server(raw, on={"tools/list": code}, startup_timeout="170s")
    assert ("s__12" if count == 250_000 else "250000 fields") in text_of(talk.call("mcp_tools", server="s"))


def test_rounds_of_input_and_inputs_in_one_round(raw):
    talk = with_server(raw)

    def rounds(count):
        again = "reply({'resultType': 'input_required', 'requestState': str(n)})"
        return talk.call(
            "s__run", code=f"n = int(params.get('requestState', 0)) + 1; {again} if n < {count} else say('')"
        )

    def inputs(count):
        requests = f"dict.fromkeys(map(str, range({count})), {{'method': 'roots/list'}})"
        ask = f"reply({{'resultType': 'input_required', 'inputRequests': {requests}}})"
        return talk.call("s__run", code=f"say('') if 'inputResponses' in params else {ask}")

    assert_edge(rounds, 64, "64 rounds")
    assert_edge(inputs, 256, "256 inputs")


def test_calls_that_wait_for_a_modern_client(raw):
    servers = {name: scripted_server(location="host") for name in "ab"}
    talk = Conversation(raw(config=mcp_config(**servers)), "modern")

    def park(server):
        return talk.response(talk.start_call(f"{server}__run", code="send(id=ID, method='roots/list')"))["result"]

    assert all(park("a")["resultType"] == "input_required" for _ in range(256))
    assert "256 calls are already waiting" in text_of(park("b"))


def test_the_ninth_kind_of_client_takes_the_first_ones_connection(raw):
    talk = with_server(raw, "modern")

    def process_for(kind):
        meta = {META + "clientCapabilities": {"experimental": {str(kind): {}}}}
        arguments = {"code": "say(str(os.getpid()))"}
        return text_of(talk.result("tools/call", name="s__run", arguments=arguments, _meta=meta))

    first = [process_for(kind) for kind in range(8)]
    assert len(set(first)) == 8 and [process_for(kind) for kind in range(8)] == first
    process_for(8)
    assert process_for(1) == first[1] and process_for(0) != first[0]


def test_subscriptions(raw):
    offer = "{'protocolVersion': '2025-11-25', 'capabilities': {'tools': {}, 'resources': {'subscribe': True}}}"
    script = {
        "initialize": f"reply({offer})",
        "resources/templates/list": "reply({'resourceTemplates': [{'uriTemplate': 'n://{n}'}]})",
        "resources/subscribe": "reply({})",
    }
    talk = with_server(raw, on=script)
    for number in [*range(1000), 0]:
        talk.result("resources/subscribe", uri=f"n://{number}")
    assert "1000 resources" in talk.request("resources/subscribe", uri="n://more")["error"]["message"]


def test_a_clients_large_notification_is_dropped(raw):
    talk = with_server(raw, tools=["hello"])
    talk.call("s__hello")
    for name, size in ("kept", MIB - 200), ("dropped", MIB):
        talk.client.notify(f"notifications/{name}", {"x": text(size)})
    received = text_of(talk.call("s__received"))
    assert "notifications/kept" in received and "notifications/dropped" not in received


@pytest.mark.parametrize(("others", "answer"), [(1900, "in the batch"), (2100, "afterwards")])
def test_the_end_of_a_long_batch_is_skipped(raw, others, answer):
    last = "{'id': request['id'], 'result': {'content': [{'type': 'text', 'text': 'in the batch'}]}}"
    code = f"out(json.dumps([{{'id': 0, 'result': {{}}}}] * {others} + [{last}]), '\\n'); say('afterwards')"
    assert text_of(with_server(raw).call("s__run", code=code)) == answer


def test_added_servers(http):
    chat = Api(http())["chat"]
    statuses = [chat.send("PUT", f"mcps/s{number}", json={"command": "true"}).is_success for number in range(65)]
    assert statuses == [True] * 64 + [False]


def test_where_front_matter_may_start_and_how_deep_a_skill_may_be(raw, tmp_path):
    require_backend("bubblewrap")
    for line in 30, 31:
        manifest = write_skill(tmp_path / "skills", f"line{line}") / "SKILL.md"
        manifest.write_text("Words.\n" * (line - 1) + manifest.read_text())
    for depth in 32, 33:
        write_skill(tmp_path / "skills", f"deep{depth}", files={"d/" * depth + "file": "found"})
    talk = Conversation(raw("--skills", tmp_path / "skills"))
    listed = [skill["name"] for skill in talk.call("skill")["structuredContent"]["skills"]]
    assert "line30" in listed and "line31" not in listed
    assert_edge(lambda depth: talk.call("bash", command=f"ls skills/deep{depth}"), 32, "32 folders")
