"""Every feature of the protocol, in all four pairings of a client's era with a server's."""

import json

import pytest

from harness import MODERN_VERSION, RawClient, wait_until
from harness.conversation import ANSWERS, EVERY_CAPABILITY, Conversation, callbacks, text_of
from harness.eras import META
from harness.servers import command_of, full_server, mcp_config, scripted_server

WATCHED = "test://watched-resource"

# The tool `asks` puts its question while a later call, `ends`, is open, and that call ends in the same breath.
OVERLAPPING = r"""
if request["params"]["name"] == "asks":
    reply({"content": [], "answer": expect(lambda m: m.get("id") == "question").get("result")})
else:
    expect(lambda m: m.get("params", {}).get("name") == "asks")
    out('{"id":"question","method":"roots/list"}\n{"id":', ID, ',"result":{"content":[]}}\n')
"""


@pytest.fixture(params=["legacy", "modern"], ids=lambda era: f"{era}_server")
def server_era(request):
    return request.param


@pytest.fixture
def config(server_era):
    return mcp_config(fixture=full_server("--page-size", "3", era=server_era, prefix=""))


@pytest.fixture
def talk(raw, config, era):
    return Conversation(raw(config=config), era)


@pytest.fixture
def direct(machine, era):
    """The same client with no napbox in between, and so with a server of its own era."""
    with RawClient(machine, command_of(full_server(era=era))) as client:
        yield Conversation(client, era)


def seen_by_server(talk):
    return talk.call("inspect")["structuredContent"]


def outcome(response):
    """A response but for its id and for the name of whoever gave it."""
    result = response.get("result", {})
    result.get("_meta", {}).pop(META + "serverInfo", None)
    if result.get("_meta") == {}:
        del result["_meta"]
    return {key: value for key, value in response.items() if key != "id"}


def questions(talk):
    return sorted(
        json.dumps([request["method"], request.get("params") or {}], sort_keys=True) for request in talk.asked
    )


def call(name, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


def completion(reference, value):
    return "completion/complete", {"ref": reference, "argument": {"name": "arg1", "value": value}}


PLAIN_REQUESTS = [
    call("echo", text="héllo \u2028 \0 🌍"),
    call("test_multiple_content_types"),
    call("test_audio_content"),
    call("test_error_handling"),
    call("wrap", value=[1, None, {"deep": 2**70}]),
    call("show_chart"),
    call("refuse", code=-31000, message="No.", data={"why": ["because"]}),
    ("prompts/get", {"name": "test_prompt_with_arguments", "arguments": {"arg1": "a", "arg2": "b"}}),
    ("prompts/get", {"name": "test_prompt_with_image"}),
    ("resources/read", {"uri": "test://static-text"}),
    ("resources/read", {"uri": "test://static-binary"}),
    ("resources/read", {"uri": "test://template/a%20b/data"}),
    ("resources/read", {"uri": "ui://fixture/chart"}),
    completion({"type": "ref/prompt", "name": "test_prompt_with_arguments"}, "par"),
    completion({"type": "ref/resource", "uri": "test://template/{id}/data"}, "1"),
]
ASKING_REQUESTS = [
    call("test_sampling", prompt="Capital?"),
    call("test_elicitation_sep1330_enums"),
    call("test_input_required_result_list_roots"),
    call("test_input_required_result_multiple_inputs"),
    call("test_input_required_result_multi_round"),
    ("prompts/get", {"name": "test_input_required_result_prompt"}),
    ("resources/read", {"uri": "test://with-input"}),
]


def test_results_and_errors_are_those_of_a_direct_connection(talk, direct):
    for method, params in PLAIN_REQUESTS:
        assert outcome(talk.request(method, **params)) == outcome(direct.request(method, **params)), params


def test_sampling_elicitation_and_roots_go_there_and_back(talk, direct):
    for method, params in ASKING_REQUESTS:
        assert outcome(talk.request(method, **params)) == outcome(direct.request(method, **params)), params
        assert questions(talk) == questions(direct)
    assert {request["method"] for request in talk.asked} == set(ANSWERS)


def test_every_page_of_every_list_is_that_of_a_direct_connection(talk, direct, server_era):
    for method, key in [
        ("tools/list", "tools"),
        ("prompts/list", "prompts"),
        ("resources/list", "resources"),
        ("resources/templates/list", "resourceTemplates"),
    ]:
        expected = direct.listed(method, key)
        if server_era == "legacy":
            expected = [entry for entry in expected if entry["name"] != "count_to_three"]
        names = {entry["name"] for entry in expected}
        assert [entry for entry in talk.listed(method, key) if entry["name"] in names] == expected


def test_the_server_is_told_the_clients_capabilities_and_meta(raw, config, era, server_era):
    capabilities = EVERY_CAPABILITY | {"extensions": {META + "ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
    talk = Conversation(raw(config=config), era, capabilities)
    meta = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "example.com/n": [1]}

    seen = talk.result("tools/call", name="inspect", _meta=meta)["structuredContent"]

    assert (seen["era"], seen["capabilities"]) == (server_era, capabilities)
    assert meta.items() <= seen["meta"].items()
    assert (META + "protocolVersion" in seen["meta"]) == (server_era == "modern")


def test_a_server_of_both_eras_is_spoken_to_in_the_clients(raw, era):
    talk = Conversation(raw(config=mcp_config(fixture=full_server(prefix=""))), era)
    assert seen_by_server(talk)["era"] == era


def test_a_missing_resource_has_the_code_of_the_clients_era(talk):
    for uri in ("test://missing", "nobody://knows"):
        error = talk.request("resources/read", uri=uri)["error"]
        assert (error["code"], error["data"]["uri"]) == (-32602 if talk.modern else -32002, uri)


def test_progress_arrives_in_order_before_the_result(talk):
    for token in ("7", 7):
        talk.notifications.clear()
        talk.response(talk.start_call("test_tool_with_progress", token=token))
        reports = [report for report in talk.notified("progress") if report.get("total") == 100]
        assert [report["message"] for report in reports] == ["0 done", "50 done", "100 done"]
        assert {report["progressToken"] for report in talk.notified("progress")} == {token}
    assert [report["progress"] for report in reports] == [0, 50, 100]


def test_cancelling_stops_the_tool_and_brings_no_answer(talk):
    waiting = talk.start_call("wait")
    wait_until(lambda: "waiting" in seen_by_server(talk)["events"], "the tool to start")
    talk.cancel(waiting)
    wait_until(lambda: "cancelled" in seen_by_server(talk)["events"], "the tool to be cancelled")
    assert not talk.responses


def test_logs_arrive_from_the_chosen_level_up(talk):
    for level, expected in [("critical", 3), ("debug", 8), ("error", 4)]:
        talk.notifications.clear()
        if talk.modern:
            talk.result("tools/call", name="log_every_level", _meta={META + "logLevel": level})
        else:
            assert talk.result("logging/setLevel", level=level) == {}
            talk.call("log_every_level")
        logs = talk.notified("message")
        assert len(logs) == expected
        assert logs[0] == {"level": level, "logger": "fixture", "data": {"said": level}}


def test_a_client_that_chose_no_level_gets_the_logs_of_its_era(talk, direct):
    talk.call("log_every_level")
    direct.call("log_every_level")
    assert talk.notified("message") == direct.notified("message")


@pytest.mark.parametrize("kind", ["tools", "prompts", "resources"])
def test_a_changed_list_is_announced_and_then_listed(talk, kind):
    talk.listed(f"{kind}/list", kind)
    listen_id = talk.listen(**{f"{kind}ListChanged": True}) if talk.modern else None

    added = text_of(talk.call(f"test_trigger_{kind[:-1]}_change"))

    while added not in [entry["name"] for entry in talk.listed(f"{kind}/list", kind)]:
        announced = len(talk.notified(f"{kind}/list_changed"))
        talk.until(lambda announced=announced: len(talk.notified(f"{kind}/list_changed")) > announced)
    for announcement in talk.until(lambda: talk.notified(f"{kind}/list_changed")):
        assert announcement.get("_meta", {}).get(META + "subscriptionId") == listen_id


def subscribe(talk, uri):
    """Returns the function that unsubscribes."""
    if talk.modern:
        listen_id = talk.listen(resourceSubscriptions=[uri])
        return lambda: talk.cancel(listen_id)
    assert talk.result("resources/subscribe", uri=uri) == {}
    return lambda: talk.result("resources/unsubscribe", uri=uri)


def test_a_subscription_brings_updates_until_it_ends(talk):
    unsubscribe = subscribe(talk, WATCHED)
    talk.call("update_resource", uri="test://static-text")
    talk.call("update_resource", uri=WATCHED)

    [update] = talk.until(lambda: talk.notified("resources/updated"))
    assert update["uri"] == WATCHED
    assert (META + "subscriptionId" in update.get("_meta", {})) == talk.modern

    unsubscribe()
    wait_until(lambda: not seen_by_server(talk)["subscriptions"], "the server to be unsubscribed")


def test_a_subscription_outlives_the_servers_process(talk):
    subscribe(talk, WATCHED)
    first = seen_by_server(talk)["pid"]
    talk.call("bash", command=f"kill -9 {first}")

    def renewed():
        seen = talk.call("inspect").get("structuredContent")
        return seen and seen["pid"] != first and seen["subscriptions"] == [WATCHED]

    wait_until(renewed, "the new process to be subscribed")
    talk.call("update_resource", uri=WATCHED)
    assert talk.until(lambda: talk.notified("resources/updated"))[0]["uri"] == WATCHED


def test_one_listener_leaving_does_not_end_anothers_subscription(raw, config):
    talk = Conversation(raw(config=config), "modern")
    leaving, staying = (talk.listen(resourceSubscriptions=[WATCHED]) for _ in range(2))
    talk.cancel(leaving)
    talk.call("echo", text="after the cancellation")

    talk.call("update_resource", uri=WATCHED)

    [update] = talk.until(lambda: talk.notified("resources/updated"))
    assert update["_meta"][META + "subscriptionId"] == staying


def test_a_modern_client_that_does_not_listen_is_told_of_no_change(raw, config):
    talk = Conversation(raw(config=config), "modern")
    added = text_of(talk.call("test_trigger_tool_change"))
    wait_until(lambda: added in talk.tool_names(), "the new tool")
    assert talk.notifications == []


def test_a_client_is_not_asked_for_what_it_did_not_declare(raw, config, era):
    talk = Conversation(raw(config=config), era, capabilities={})
    assert "error" in talk.request("tools/call", name="test_sampling")
    assert talk.asked == []


def call_at_once(talk, calls):
    """The final result of each call, all of which are under way together."""
    pending = {talk.start("tools/call", **params): index for index, params in enumerate(calls)}
    results = {}
    while pending:
        request_id = talk.until(lambda: next(iter(talk.responses), None))
        index = pending.pop(request_id)
        result = results[index] = talk.response(request_id)["result"]
        if result.get("resultType") == "input_required":
            answers = {key: talk.answer(request) for key, request in result["inputRequests"].items()}
            retry = talk.start(
                "tools/call", **calls[index], inputResponses=answers, requestState=result["requestState"]
            )
            pending[retry] = index
    return [results[index] for index in range(len(calls))]


def test_overlapping_calls_each_get_their_own_answers(talk):
    talk.answer = lambda request: {"action": "accept", "content": {"name": request["params"]["message"]}}
    messages = [f"call {number}" for number in range(20)]
    results = call_at_once(talk, [{"name": "test_elicitation", "arguments": {"message": text}} for text in messages])
    assert [json.loads(text_of(result))["user_name"]["content"]["name"] for result in results] == messages


@pytest.mark.parametrize("location", ["sandbox", "host"])
def test_a_question_is_not_lost_with_a_call_that_merely_overlapped(raw, era, location):
    server = scripted_server(on={"tools/call": OVERLAPPING}, tools=["asks", "ends"], location=location)
    talk = Conversation(raw(config=mcp_config(s=server)), era)
    talk.tool_names()
    asks, _ = call_at_once(talk, [{"name": "s__asks"}, {"name": "s__ends"}])
    assert asks["answer"] == ANSWERS["roots/list"]


def test_a_state_that_napbox_or_the_server_did_not_give_is_refused(raw, config):
    talk = Conversation(raw(config=config), "modern")
    required = talk.response(talk.start_call("test_elicitation"))["result"]
    answers = dict.fromkeys(required["inputRequests"], ANSWERS["elicitation/create"])

    def retry(state):
        return talk.request("tools/call", name="test_elicitation", inputResponses=answers, requestState=state)

    assert retry(required["requestState"] + "0")["error"]["code"] == -32602
    assert "Ada" in text_of(retry(required["requestState"])["result"])


def test_a_refusal_by_the_client_ends_the_call(raw, config):
    client = raw(config=config)
    client.initialize(capabilities=EVERY_CAPABILITY)
    request_id = client.start("tools/call", {"name": "test_sampling"})
    question = client.receive(lambda message: message.get("method") == "sampling/createMessage")
    client.send({"jsonrpc": "2.0", "id": question["id"], "error": {"code": -1, "message": "The user said no"}})
    assert b"The user said no" in client.response_line(request_id)


def test_a_change_of_roots_reaches_a_legacy_server(raw):
    config = mcp_config(fixture=full_server(era="legacy", prefix=""))
    talk = Conversation(raw(config=config), capabilities={"roots": {"listChanged": True}})
    seen_by_server(talk)
    talk.client.notify("notifications/roots/list_changed")
    wait_until(lambda: "notifications/roots/list_changed" in seen_by_server(talk)["events"], "the change")


def test_a_question_outside_any_call_reaches_a_legacy_client(raw):
    at_once = {"notifications/initialized": "send(id='early', method='roots/list')"}
    talk = Conversation(raw(config=mcp_config(s=scripted_server(on=at_once))))
    talk.start("tools/list")
    talk.until(lambda: talk.asked)
    answer = talk.call("s__run", code="say(json.dumps(expect(lambda m: m.get('id') == 'early')['result']))")
    assert json.loads(text_of(answer)) == ANSWERS["roots/list"]


def test_a_question_that_the_server_withdraws_is_withdrawn_from_the_client(raw):
    client = raw(config=mcp_config(s=scripted_server()))
    client.initialize(capabilities=EVERY_CAPABILITY)
    client.start("tools/call", {"name": "s__run", "arguments": {"code": "send(id='q', method='roots/list')"}})
    question = client.receive(lambda message: message.get("method") == "roots/list")

    withdraw = "send(method='notifications/cancelled', params={'requestId': 'q'})"
    client.start("tools/call", {"name": "s__run", "arguments": {"code": withdraw}})

    notice = client.receive(lambda message: message.get("method") == "notifications/cancelled")
    assert notice["params"]["requestId"] == question["id"]


def test_a_call_that_its_client_never_resumes_holds_up_no_later_one(raw, config):
    talk = Conversation(raw(config=config), "modern")
    assert talk.response(talk.start_call("test_elicitation"))["result"]["resultType"] == "input_required"
    assert "Paris" in text_of(talk.call("test_sampling"))


def test_the_official_client_answers_every_kind_of_question(serve, config, era):
    box = serve(config=config, era=era, **callbacks())
    answers = json.loads(box.call("test_input_required_result_multiple_inputs").text)
    assert answers["greeting"]["content"]["text"] == "Paris"
    assert answers["user_name"]["content"] == {"name": "Ada"}
    assert answers["client_roots"]["roots"][0]["uri"] == "file:///project"


def test_structured_content_of_any_shape_suits_the_official_client(serve, era):
    box = serve(config=mcp_config(fixture=full_server(era="modern", prefix="")), era=era)
    assert "count_to_three" in box.tools()
    result = box.call("count_to_three")
    assert json.loads(result.text) == [1, 2, 3]
    assert result.raw.structured_content == ([1, 2, 3] if era == "modern" else None)


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_each_revision_of_the_handshake_is_spoken_on_both_sides(raw, version):
    opening = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
    client = raw(config=mcp_config(s=scripted_server(tools=["hello"], on={"initialize": f"reply({opening})"})))
    assert client.initialize(version)["protocolVersion"] == version
    assert text_of(client.request("tools/call", {"name": "s__hello"})["result"]) == "hello"


def test_an_unknown_revision_is_answered_with_the_known_ones(raw):
    assert raw().initialize("2031-01-01")["protocolVersion"] == "2025-11-25"
    meta = {META + "protocolVersion": "2031-01-01", META + "clientCapabilities": {}}
    error = raw().request("tools/list", {"_meta": meta})["error"]
    assert error["code"] == -32022 and MODERN_VERSION in error["data"]["supported"]


@pytest.mark.parametrize(
    "reaction",
    [
        "pass",
        "os._exit(1)",
        "reply({})",
        "send(id=request['id'], error={'code': -32602, 'message': 'Invalid request parameters'})",
        "send(id=None, error={'code': -32600, 'message': 'Not initialized'})",
    ],
    ids=["silence", "exit", "empty_result", "other_error", "error_without_id"],
)
def test_a_legacy_server_is_reached_however_it_takes_the_modern_probe(raw, reaction):
    talk = Conversation(
        raw(config=mcp_config(s=scripted_server(tools=["hi"], on={"server/discover": reaction}))), "modern"
    )
    assert text_of(talk.call("s__hi")) == "hi"
