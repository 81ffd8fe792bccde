"""HTTP servers that are careless, forgetful or broken. A call is never run twice, and fails alone."""

import json
from contextlib import ExitStack

import pytest
from mcp import MCPError

from harness import wait_until
from harness.remote import Site, event, free_port
from harness.servers import mcp_config

SECRET = "s3cret-0f-the-0perator"
LIST_CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}


@pytest.fixture
def dial(serve):
    """Gives a site, and a client of a napbox that dials it."""
    with ExitStack() as stack:

        def start(intercept=lambda _: None, *, modern=False, era="legacy", prepare=lambda _: None, **keys):
            site = stack.enter_context(Site(intercept, modern=modern))
            prepare(site)
            server = {"url": f"{site.url}?key={SECRET}", "headers": {"X-Key": SECRET}} | keys
            return site, serve(config=mcp_config(s=server), era=era)

        yield start


def on_odd(answer):
    return lambda visit: visit.tool == "odd" and answer(visit)


def announcing(site):
    site.capabilities = {"tools": {"listChanged": True}}


def test_any_readable_form_of_an_answer_is_taken(dial):
    def lines(visit):
        return json.dumps(visit.said("hi"), indent=1).splitlines()

    def stays_open(visit):
        visit.stream(event(visit.said("hi")))
        visit.wait_for_hangup()

    forms = [
        lambda visit: visit.send(200, "\r\n".join(lines(visit)).encode(), {"Content-Type": "text/plain"}),
        lambda visit: visit.send(201, b"\xef\xbb\xbf" + json.dumps([visit.said("hi")]).encode()),
        lambda visit: visit.send(200, visit.said("hi") | {"id": str(visit.message["id"])}),
        lambda visit: visit.stream(": hello\r\rdata: noise\r\r" + "".join(f"data:{x}\r" for x in lines(visit)) + "\r"),
        lambda visit: visit.stream(event(visit.said("hi")).rstrip()),
        lambda visit: visit.send(200, event(visit.said("hi")).encode(), {"content-type": "Text/Event-Stream; a=b"}),
        stays_open,
    ]
    _, box = dial(on_odd(lambda visit: forms[visit.message["params"]["arguments"]["form"]](visit)))
    assert [box.call("s__odd", form=form).text for form in range(len(forms))] == ["hi"] * len(forms)


FAILURES = {
    "hang-up": (lambda visit: visit.hang_up(), "outcome of this call is unknown"),
    "cut body": (lambda visit: visit.send(200, b'{"js', {"Content-Length": "99"}), "outcome of this call is unknown"),
    "cut stream": (lambda visit: visit.stream('data: {"jsonrpc": "2.0", "res'), "outcome of this call is unknown"),
    "no resumption": (lambda visit: visit.stream("id: 1\ndata:\n\n"), "outcome of this call is unknown"),
    "page": (lambda visit: visit.send(200, b"<html>Welcome"), "200 OK without an MCP response"),
    "accepted": (lambda visit: visit.send(202), "202 Accepted without an MCP response"),
    "gateway": (lambda visit: visit.send(502, b"<html>"), "502 Bad Gateway"),
    "echo": (lambda visit: visit.send(429, {"error": f"slow down, {SECRET}"}), "429 Too Many Requests: slow down"),
    "see other": (lambda visit: visit.send(303, headers={"Location": "/mcp"}), "303 See Other"),
    "large body": (lambda visit: visit.send(200, visit.said("x" * (65 << 20))), "limit of 64 MiB"),
    "large event": (lambda visit: visit.stream(event(visit.said("x" * (65 << 20)))), "limit of 64 MiB"),
}


@pytest.mark.parametrize("kind", FAILURES)
def test_a_failed_call_fails_alone_and_is_not_repeated(dial, kind):
    answer, cause = FAILURES[kind]
    site, box = dial(on_odd(answer))
    failure = box.call("s__odd")
    assert failure.is_error and "MCP server `s`" in failure.text and cause in failure.text
    assert SECRET not in failure.text + box.stderr
    assert box.call("s__ok").text == "ok"
    assert (len(site.calls("odd")), len(site.sessions)) == (1, 1)


@pytest.mark.parametrize("status", [400, 404, 500])
def test_the_servers_own_error_passes_whatever_its_status(dial, status):
    site, box = dial(on_odd(lambda visit: visit.send(status, visit.error(-32602, "No such city"))))
    with pytest.raises(MCPError, match="No such city"):
        box.call("s__odd")
    assert len(site.calls("odd")) == 1


@pytest.mark.parametrize("like_typescript", [False, True])
def test_a_forgotten_session_is_replaced_and_each_call_runs_once(dial, like_typescript):
    ran = []

    def intercept(visit):
        if visit.tool and visit.headers["Mcp-Session-Id"] in visit.server.sessions:
            ran.append(visit.message["params"]["arguments"]["number"])
        elif visit.tool and like_typescript:
            visit.send(400, visit.error(-32000, "Bad Request: No valid session ID provided"))

    site, box = dial(intercept)
    box.tools()
    for first in (0, 10, 20):
        site.sessions.clear()
        calls = [box.start("s__ok", number=first + number) for number in range(10)]
        assert [call.result().text for call in calls] == ["ok"] * 10
        assert len(site.sessions) == 1
    assert sorted(ran) == list(range(30))


def test_a_cut_stream_is_resumed_from_its_last_whole_event(dial):
    def intercept(visit):
        last = visit.headers["Last-Event-ID"]
        if visit.tool == "odd":
            visit.stream("id: a\nretry: 10\ndata:\n\n" + event(visit.said("whole"), "c")[:30])
        elif last == "a":
            visit.stream("id: b\ndata:\n\n")
        elif last == "b":
            visit.stream(event(visit.server.calls("odd")[0].said("whole"), "c"))

    site, box = dial(intercept)
    assert box.call("s__odd").text == "whole"
    assert len(site.calls("odd")) == 1


@pytest.mark.parametrize("modern", [False, True])
def test_the_stream_of_notifications_is_opened_again(dial, modern):
    streams = []

    def intercept(visit):
        if visit.command == "GET" or visit.method == "subscriptions/listen":
            streams.append(visit)
            visit.stream("id: 7\n\n")
            if len(streams) > 2:
                wait_until(lambda: visit.server.calls("ok"))
                visit.server.tools.append({"name": "new", "inputSchema": {"type": "object"}})
                visit.write(event(LIST_CHANGED))
                visit.wait_for_hangup()

    _, box = dial(intercept, modern=modern, prepare=announcing)
    assert "s__new" not in box.tools()
    box.call("s__ok")
    wait_until(lambda: "s__new" in box.tools(), "the new tool")
    assert streams[1].headers["Last-Event-ID"] == (None if modern else "7")


@pytest.mark.parametrize(
    "refuse",
    [
        lambda visit: visit.send(500, b"Oops"),
        lambda visit: visit.send(403),
        lambda visit: visit.send(400, visit.error(-32000, "Server not initialized") | {"id": None}),
        lambda visit: visit.send(202),
        lambda visit: visit.hang_up(),
    ],
)
def test_any_refusal_of_the_modern_probe_leads_to_the_handshake(dial, refuse):
    _, box = dial(lambda visit: visit.method == "server/discover" and refuse(visit), era="modern")
    assert box.call("s__ok").text == "ok"


@pytest.mark.parametrize("answer", [lambda visit: visit.send(404), lambda visit: visit.wait_for_hangup()])
def test_a_server_without_a_standing_stream_keeps_its_session(dial, answer):
    site, box = dial(lambda visit: visit.command == "GET" and answer(visit))
    assert [box.call("s__ok").text for _ in range(3)] == ["ok"] * 3
    assert len(site.sessions) == 1


def test_a_tool_with_invalid_header_marks_is_left_out_and_a_changed_mark_is_followed(dial):
    def marked(name, mark):
        properties = {"city": {"type": "string", "x-mcp-header": mark}}
        return {"name": name, "inputSchema": {"type": "object", "properties": properties}}

    def intercept(visit):
        if visit.tool and visit.headers["Mcp-Param-New"] != "Oslo":
            visit.send(400, visit.error(-32020, "Header mismatch"))

    def prepare(site):
        site.tools = [marked("good", "Old"), marked("bad", "two words")]

    site, box = dial(intercept, modern=True, prepare=prepare)
    assert [name for name in box.tools() if name.startswith("s__")] == ["s__good"]
    assert '"bad" is left out' in box.stderr
    site.tools = [marked("good", "New")]
    assert box.call("s__good", city="Oslo").text == "good"


@pytest.mark.parametrize("by", ["redirect", "endpoint event"])
def test_headers_never_follow_to_another_origin(dial, era, by):
    def intercept(visit):
        if by == "redirect":
            visit.send(307, headers={"Location": f"{elsewhere.url}?key={SECRET}"})
        elif visit.command == "GET":
            visit.stream(f"event: endpoint\ndata: {elsewhere.url}\n\n")
        else:
            visit.send(405)

    with Site() as elsewhere:
        _, box = dial(intercept, era=era)
        refusal = box.call("s__ok").text
        assert f"another origin, {elsewhere.origin}" in refusal and SECRET not in refusal
        assert elsewhere.visits == []


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda visit: visit.send(404, b"Not here"), "404 Not Found; check its `url`"),
        (lambda visit: visit.send(401, {"error": f"bad key {SECRET}"}), "401 Unauthorized; check its credentials"),
        (lambda visit: visit.send(200, b"<html>"), "without an MCP response; check its `url`"),
        (lambda visit: visit.send(308, headers={"Location": "/mcp"}), "redirects more than"),
    ],
)
def test_a_server_that_cannot_be_used_says_why_without_secrets(dial, era, answer, cause):
    _, box = dial(answer, era=era)
    box.tools()
    (report,) = box.status()["servers"]
    assert report["state"] == "failed" and cause in report["error"]
    assert SECRET not in report["error"] + box.stderr


def test_a_server_that_goes_away_is_reported(serve):
    with Site() as site:
        absent = {"url": f"http://ada:{SECRET}@127.0.0.1:{free_port()}/{SECRET}?key={SECRET}"}
        box = serve(config=mcp_config(s={"url": site.url}, absent=absent))
        assert box.call("s__ok").text == "ok"
    assert "Connection refused" in box.call("s__ok").text
    box.tools()
    for report in box.status()["servers"]:
        assert report["state"] == "failed" and "Connection refused" in report["error"]
    assert SECRET not in json.dumps(box.status()) + box.stderr
