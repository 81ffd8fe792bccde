"""Many servers behind one connection: their lists, names, failures, calls and environments stay apart."""

import json
import re

import pytest

from harness import descendants, wait_until
from harness.conversation import Conversation, text_of
from harness.servers import command_of, full_server, mcp_config, scripted_server


@pytest.fixture
def start(raw):
    return lambda env=None, **config: Conversation(raw(config=mcp_config(**config), env=env))


def status_of(talk, server):
    return next(
        entry for entry in talk.call("workspace_status")["structuredContent"]["servers"] if entry["name"] == server
    )


def received(talk, method, server="s"):
    messages = map(json.loads, text_of(talk.call(f"{server}__received")).splitlines())
    return [message for message in messages if message.get("method") == method]


def page(*names, **more):
    return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]} | more


def paged(pages):
    """A server that answers `tools/list` with the page for the cursor."""
    return scripted_server(on={"tools/list": f"reply({pages}[request.get('params', {{}}).get('cursor')])"})


def test_cursors_are_followed_however_odd(start):
    talk = start(
        plain=paged({None: page("a", nextCursor="2"), "2": page("b", nextCursor="é \n"), "é \n": page("c")}),
        emptycursor=paged({None: page("a", nextCursor=""), "": page("b", "c")}),
        emptypage=paged({None: page("a", nextCursor="2"), "2": page(nextCursor="3"), "3": page("b", "c")}),
        nullcursor=paged({None: page("a", "b", "c", nextCursor=None)}),
        overlap=paged({None: page("a", "b", nextCursor="2"), "2": page("b", "c")}),
        circle=paged({None: page("a", nextCursor="2"), "2": page("b", nextCursor="3"), "3": page("c", nextCursor="2")}),
    )
    for server in ("plain", "emptycursor", "emptypage", "nullcursor", "overlap", "circle"):
        assert talk.tool_names(f"{server}__") == [f"{server}__{name}" for name in "abc"]


def test_a_list_without_end_fails_its_server_alone(start):
    endless = "reply({'tools': [{'name': ID, 'description': 'x' * 4_000_000}], 'nextCursor': ID})"
    talk = start(endless=scripted_server(on={"tools/list": endless}, location="host"), s=scripted_server())
    assert [name for name in talk.tool_names() if "__" in name] == ["s__run", "s__received"]
    assert "32 MiB" in wait_until(lambda: status_of(talk, "endless").get("error"), "the listing to be cut off")


def test_thousands_of_tools_are_all_listed(start):
    many = "reply({'tools': [{'name': f't{n}', 'inputSchema': {'type': 'object'}} for n in range(5000)]})"
    talk = start(s=scripted_server(on={"tools/list": many}))
    assert talk.tool_names("s__") == [f"s__t{n}" for n in range(5000)]
    assert text_of(talk.call("s__t4999")) == "t4999"


def test_the_same_server_twice_keeps_tools_prompts_and_completions_apart(start):
    talk = start(a=full_server(), b=full_server())
    assert len({talk.call(f"{server}__inspect")["structuredContent"]["pid"] for server in "ab"}) == 2
    prompts = [prompt["name"] for prompt in talk.listed("prompts/list", "prompts")]
    for name in ("a__test_simple_prompt", "b__test_simple_prompt"):
        assert name in prompts and talk.result("prompts/get", name=name)["messages"]
        argument = {"name": "arg1", "value": "pari"}
        completed = talk.result("completion/complete", ref={"type": "ref/prompt", "name": name}, argument=argument)
        assert completed["completion"]["values"] == ["paris"]
    uris = [resource["uri"] for resource in talk.listed("resources/list", "resources")]
    assert uris.count("test://static-text") == 1
    assert talk.result("resources/read", uri="test://static-text")["contents"]


def labelled(label, *tools, **keys):
    """A server whose tools answer with its label and their own name."""
    answers = {
        "tools/list": f"reply({page(*tools)})",
        "tools/call": f"say({label!r} + ':' + request['params']['name'])",
    }
    return scripted_server(on=answers, **keys)


def reached(talk, built_in):
    """By exposed name, who answers."""
    names = talk.tool_names()
    assert len(set(names)) == len(names)
    return {name: text_of(talk.call(name)) for name in names if name not in built_in}


@pytest.fixture
def built_in(start):
    return start(s=labelled("s")).tool_names()


def test_names_that_would_collide_all_stay_reachable(start, built_in):
    servers = {
        "a": labelled("a", "b__c", "x.y", "x/y", "x_y"),
        "a__b": labelled("a__b", "c"),
        "one": labelled("one", "search", "bash", prefix=""),
        "two": labelled("two", "search", prefix="", location="host"),
    }
    talk = start(**servers)

    answers = reached(talk, built_in)

    expected = ["a:b__c", "a:x.y", "a:x/y", "a:x_y", "a__b:c", "one:bash", "one:search", "two:search"]
    assert sorted(answers.values()) == expected
    assert talk.call("bash", command="echo mine")["structuredContent"]["stdout"] == "mine\n"
    assert reached(start(**servers), built_in) == answers


@pytest.mark.parametrize("limit", [None, 24])
def test_names_are_legal_short_and_stable(start, built_in, limit):
    long = "fetch_the_quarterly_revenue_report_for_one_region_by_name_"
    tools = [long + "v1", long + "v2", "ns:get", "with space", "検索", "調査", "short"]
    workspace = {"max_tool_name_length": limit} if limit else {}

    talk = start(workspace=workspace, **{"my.company": labelled("s", *tools)})

    answers = reached(talk, built_in)
    assert sorted(answers.values()) == sorted(f"s:{tool}" for tool in tools)
    assert all(re.fullmatch(rf"[A-Za-z0-9_-]{{1,{limit or 40}}}", name) for name in answers)
    assert text_of(talk.call(f"my_company__{long}v2")) == f"s:{long}v2"
    reordered = start(workspace=workspace, **{"my.company": labelled("s", "another", *reversed(tools))})
    assert answers.items() <= reached(reordered, built_in).items()


def test_bad_servers_hide_no_healthy_one_and_each_has_its_reason(start):
    talk = start(
        silent={"command": "sleep", "args": ["999"], "startup_timeout": "1s"},
        exits={"command": "sh", "args": ["-c", "echo no API key >&2; exit 7"]},
        missing={"command": "no-such-runtime"},
        mirror={"command": "cat", "startup_timeout": "1s"},
        refuses=scripted_server(
            on={"initialize": "send(id=request['id'], error={'code': 1, 'message': 'no licence'})"}
        ),
        unlisted=scripted_server(on={"tools/list": "send(id=request['id'], error={'code': 1, 'message': 'no list'})"}),
        s=scripted_server(tools=["hello"]),
    )
    assert [name for name in talk.tool_names() if "__" in name] == ["s__run", "s__received", "s__hello"]
    assert text_of(talk.call("s__hello")) == "hello"
    for server, reasons in {
        "silent": ["1s"],
        "exits": ["7", "no API key"],
        "missing": ["no-such-runtime", "sandbox"],
        "mirror": [],
        "refuses": ["no licence"],
        "unlisted": ["no list"],
    }.items():
        status = status_of(talk, server)
        assert status["state"] == "failed" and all(reason in status["error"] for reason in reasons), status


def test_a_late_server_is_left_out_of_the_list_and_announced(start):
    late = scripted_server(at_start="while not os.path.exists('/tmp/go'): time.sleep(0.02)")
    talk = start(workspace={"discovery_timeout": "100ms"}, late=late, s=scripted_server())
    wait_until(lambda: talk.tool_names("s__"), "the healthy server")
    assert talk.tool_names("late__") == []
    talk.notifications.clear()

    talk.call("bash", command="touch /tmp/go")

    talk.until(lambda: talk.notified("tools/list_changed"))
    wait_until(lambda: talk.tool_names("late__"), "the late server")


def test_a_malformed_listing_does_not_spoil_the_list_for_a_strict_client(serve, era):
    entries = [
        None,
        {"description": "nameless"},
        {"name": 5},
        {"name": "no_schema"},
        {"name": "null_schema", "inputSchema": None},
        {"name": "untyped_schema", "inputSchema": {"properties": {}}},
        {"name": "bad_description", "description": ["a"], "inputSchema": {"type": "object"}},
        {"name": "bad_schema", "inputSchema": {"type": "string"}, "annotations": "safe", "outputSchema": []},
        {"name": "fine", "inputSchema": {"type": "object"}},
    ]
    config = mcp_config(
        s=scripted_server(on={"tools/list": f"reply({{'tools': {entries}}})"}),
        nothing=scripted_server(on={"tools/list": "reply({'tools': None})"}),
    )
    assert {
        "bash",
        "s__fine",
        "s__bad_description",
        "s__bad_schema",
        "s__no_schema",
        "s__null_schema",
        "s__untyped_schema",
    } <= set(serve(config=config, era=era).tools())


def test_a_server_that_declares_more_than_it_has_keeps_its_tools(start):
    capabilities = {"tools": {}, "prompts": {}, "resources": {"subscribe": True}, "logging": {}}
    opening = {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": {"name": "s"}}
    talk = start(s=scripted_server(tools=["hello"], on={"initialize": f"reply({opening})"}))
    assert talk.result("logging/setLevel", level="info") == {}
    assert talk.listed("resources/list", "resources") == []
    assert "s__hello" in talk.tool_names()


def test_a_server_that_stops_reading_holds_up_no_other(start):
    talk = start(stuck=scripted_server(), s=scripted_server(tools=["hello"]))
    talk.call("stuck__run", code="say('stopping'); os.kill(os.getpid(), 19)")
    for _ in range(100):
        talk.start_call("stuck__received", padding="x" * 100_000)
    assert text_of(talk.call("s__hello")) == "hello"
    assert talk.call("bash", command="echo alive")["structuredContent"]["stdout"] == "alive\n"


def test_answers_out_of_order_reach_their_own_calls_and_first_calls_share_a_process(start):
    talk = start(a=scripted_server(), b=scripted_server(location="host"))
    code = """
expect(lambda m: m.get("params", {}).get("arguments", {}).get("n") == 15)
arguments = request["params"]["arguments"]
time.sleep((15 - arguments["n"]) / 200)
say(f"{arguments['label']} {os.getpid()}")
"""
    calls = {
        (server, n): talk.start_call(f"{server}__run", code=code, label=f"{server}{n}", n=n)
        for n in range(16)
        for server in "ab"
    }
    processes = set()
    for (server, n), request_id in calls.items():
        label, pid = text_of(talk.response(request_id)["result"]).split()
        assert label == f"{server}{n}"
        processes.add((server, pid))
    assert len(processes) == 2


def test_a_cancellation_names_the_servers_own_id_and_silences_the_call(start):
    talk = start(s=scripted_server(), other=scripted_server())
    code = "expect(lambda m: m.get('method') == 'notifications/cancelled'); progress(1, message='late'); say('late')"
    talk.client.send(
        {
            "id": "mine",
            "jsonrpc": "2.0",
            "method": "tools/call",
            "params": {"name": "s__run", "arguments": {"code": code}, "_meta": {"progressToken": 1}},
        }
    )
    [forwarded] = wait_until(lambda: [call for call in received(talk, "tools/call") if call["params"]["name"] == "run"])

    talk.cancel("mine", reason="The user left")

    [cancellation] = wait_until(lambda: received(talk, "notifications/cancelled"), "the cancellation")
    assert cancellation["params"]["requestId"] == forwarded["id"]
    assert received(talk, "notifications/cancelled", "other") == []
    assert not talk.responses and "late" not in str(talk.notifications)


def test_a_call_that_times_out_is_cancelled_and_the_server_lives_on(start):
    talk = start(s=scripted_server(timeout="2s"))
    result = talk.call("s__run", code="pass")
    assert result["isError"] and "2s" in text_of(result)
    assert wait_until(lambda: received(talk, "notifications/cancelled"), "the cancellation")


@pytest.mark.parametrize("token", ["asked", None])
def test_progress_keeps_a_call_alive_whether_or_not_the_client_asked_for_it(start, token):
    talk = start(s=scripted_server(timeout="2s"))
    code = "for step in range(30): time.sleep(0.1); progress(step)\nsay('done')"
    assert text_of(talk.response(talk.start_call("s__run", token=token, code=code))["result"]) == "done"
    assert bool(talk.notified("progress")) == bool(token)


def test_progress_always_rises_and_none_comes_late_or_astray(start):
    talk = start(s=scripted_server())
    talk.call("s__received")
    astray = "send(method='notifications/progress', params={'progressToken': 'astray', 'progress': 1})"
    code = (
        f"for n, value in enumerate([5, 5, 2, 9]): progress(value, message=str(n))\n{astray}; say('done'); progress(10)"
    )

    talk.response(talk.start_call("s__run", token="t", code=code))

    before_the_result = talk.notified("progress")
    assert [report["message"] for report in before_the_result] == ["0", "1", "2", "3"]
    values = [report["progress"] for report in before_the_result]
    assert values == sorted(set(values)) and (values[0], values[-1]) == (5, 9)
    talk.call("s__received")
    assert talk.notified("progress") == before_the_result


def test_progress_of_overlapping_calls_stays_with_each(start):
    talk = start(a=scripted_server(), b=scripted_server())
    tokens = {1: "a", "1": "b", 2**60: "a", "": "b"}
    code = "for step in range(50): progress(step + 100, message={!r})\nsay('done')"
    calls = [
        talk.start_call(f"{server}__run", token=token, code=code.format(repr(token)))
        for token, server in tokens.items()
    ]
    for request_id in calls:
        talk.response(request_id)
    for token in tokens:
        reports = [report for report in talk.notified("progress") if report.get("message") == repr(token)]
        assert [(report["progressToken"], report["progress"]) for report in reports] == [
            (token, n) for n in range(100, 150)
        ]


def test_the_instructions_of_every_server_reach_the_client(serve, era):
    config = mcp_config(
        maps=full_server("--instructions", "Prefer metres.", era="legacy"),
        clock=full_server("--instructions", "Times are in UTC.", era="modern", location="host"),
    )
    serve(config=config, era=era).tools()

    box = serve(config=config, era=era)

    assert re.search(r"maps.*Prefer metres\.", box.instructions, re.S)
    assert re.search(r"clock.*Times are in UTC\.", box.instructions, re.S)
    assert box.status()["wakes"] == 0


@pytest.mark.parametrize("location", ["sandbox", "host"])
def test_a_server_sees_only_the_variables_that_it_was_given(start, location):
    talk = start(
        env={"MADE_UP_SECRET": "of-the-host", "PASSED_ON": "named"},
        s=scripted_server(location=location, env={"OWN": "${PASSED_ON}"}),
        other=scripted_server(location=location, env={"OTHERS": "of-another-server"}),
    )
    talk.call("other__received")
    variables = json.loads(text_of(talk.call("s__run", code="say(json.dumps(dict(os.environ)))")))
    assert variables["OWN"] == "named" and variables["PATH"]
    assert not {"MADE_UP_SECRET", "PASSED_ON", "OTHERS", "NAPBOX_STATE_DIR"} & set(variables)
    assert "named" not in talk.call("bash", command="env")["structuredContent"]["stdout"]


def test_a_server_and_the_shell_share_their_files(start, backend):
    talk = start(sandbox={"backend": backend}, s=scripted_server())
    code = "import pathlib; file = pathlib.Path('note.txt'); file.write_text('shared'); say(str(file.resolve()))"
    path, changes = (block["text"] for block in talk.call("s__run", code=code)["content"])
    assert changes == "[checkpoint 1: created note.txt]"
    assert talk.call("bash", command=f"cat {path} note.txt")["structuredContent"]["stdout"] == "sharedshared"


@pytest.mark.parametrize("location", ["sandbox", "host"])
def test_what_a_servers_wrapper_started_ends_with_the_session(start, location):
    wrapper = ["-c", 'trap "" TERM; sleep 300 & "$@"; sleep 300', "sh", *command_of(scripted_server())]
    talk = start(s={"command": "sh", "args": wrapper, "location": location})
    talk.call("s__received")
    family = descendants(talk.client.pid)
    assert [process for process in family if process.command == "sleep 300"]

    talk.client.close()

    wait_until(lambda: not any(process.alive for process in family), "every process to end")
