"""MCP tasks: a server's for its client and a client's for its server, and how they keep a sandbox awake."""

import json
import os
import signal
import subprocess

import pytest

from harness import wait_until
from harness.conversation import ANSWERS, Conversation, text_of
from harness.eras import META, modern_meta
from harness.node import SOURCES, require_node
from harness.remote import Site, listening
from harness.rest import Api
from harness.servers import FIXTURES, command_of, full_server, mcp_config, scripted_server
from harness.tasks import RELATED, Tasks

DROWSY = {"idle_timeout": "1s"}
STATE = {"status": "working", "createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z", "ttl": None}
OPENING = {"protocolVersion": "2025-11-25", "capabilities": {"tasks": {"requests": {"tools": {"call": {}}}}}}


@pytest.fixture
def gate(tmp_path):
    """A file that ends the tool `until`. Sandboxes see its folder with `config_of`."""
    (tmp_path / "gate").mkdir()
    return tmp_path / "gate/open"


def open_gate(gate, text="Done."):
    gate.with_name("next").write_text(text)
    gate.with_name("next").rename(gate)


def config_of(gate, workspace=None, **servers):
    return mcp_config(workspace=workspace, sandbox={"read_only": [str(FIXTURES), str(gate.parent)]}, **servers)


def pid_of(talk):
    return talk.call("s__inspect")["structuredContent"]["pid"]


@pytest.fixture
def remote():
    with listening(command_of(full_server("--tasks", "--http", "0"))) as origin:
        yield {"url": f"{origin}/mcp"}


@pytest.fixture(params=["sandbox", "host", "remote"])
def server(request):
    is_remote = request.param == "remote"
    return request.getfixturevalue("remote") if is_remote else full_server("--tasks", location=request.param)


def test_a_task_is_polled_answered_and_cancelled(raw, gate, server, era):
    tasks, talk = Tasks.over_stdio(raw(config=config_of(gate, s=server)), era)
    offered = talk.opening["capabilities"]
    assert ("tasks" in offered, META + "tasks" in offered["extensions"]) == (not tasks.modern, tasks.modern)

    waiting, doomed = tasks.start("s__until", file=str(gate)), tasks.start("s__until", file="never")
    assert tasks.state(waiting)["status"] == "working"
    tasks.ask("tasks/cancel", taskId=doomed)
    tasks.reach(doomed, "cancelled")
    open_gate(gate)
    assert text_of(tasks.result(waiting)) == "Done."

    asking = tasks.start("s__confirm_delete")
    state = tasks.reach(asking, "input_required")
    if tasks.modern:
        answers = {key: ANSWERS[request["method"]] for key, request in state["inputRequests"].items()}
        tasks.ask("tasks/update", taskId=asking, inputResponses=answers)
    result = tasks.result(asking)
    assert json.loads(text_of(result))["confirm"]["content"] == {"name": "Ada"}
    if not tasks.modern:
        assert result["_meta"][RELATED] == talk.asked[0]["params"]["_meta"][RELATED] == {"taskId": asking}
        listed = {task["taskId"]: task["status"] for task in tasks.ask("tasks/list")["tasks"]}
        assert listed == {waiting: "completed", doomed: "cancelled", asking: "completed"}


@pytest.mark.parametrize("location", ["sandbox", "host"])
def test_progress_and_status_follow_a_task_after_its_call(raw, gate, location):
    _, talk = Tasks.over_stdio(raw(config=config_of(gate, s=full_server("--tasks", location=location))), "legacy")
    call = {"name": "s__until", "arguments": {"file": str(gate)}, "task": {}, "_meta": {"progressToken": "mine"}}
    task = talk.result("tools/call", **call)["task"]["taskId"]
    open_gate(gate)
    [status] = talk.until(lambda: talk.notified("tasks/status"))
    assert (status["taskId"], status["status"]) == (task, "completed")
    assert talk.notified("progress")[-1] == {
        "progressToken": "mine",
        "progress": 1,
        "_meta": {RELATED: {"taskId": task}},
    }


def test_a_listener_hears_how_each_task_ends_even_if_it_is_lost(raw, gate):
    client = raw(config=config_of(gate, s=full_server("--tasks")))
    tasks, talk = Tasks.over_stdio(client, "modern")
    ending, lost = tasks.start("s__until", file=str(gate)), tasks.start("s__until", file="never")
    listen_id = talk.listen(taskIds=[ending, lost, "unknown"])
    assert talk.notified("subscriptions/acknowledged")[0]["notifications"] == {"taskIds": sorted([ending, lost])}

    def heard(task, status):
        return talk.until(
            lambda: [it for it in talk.notified("tasks") if (it["taskId"], it["status"]) == (task, status)]
        )

    heard(lost, "working")
    open_gate(gate)
    [completed] = heard(ending, "completed")
    assert (text_of(completed["result"]), completed["_meta"]) == ("Done.", {META + "subscriptionId": listen_id})
    talk.call("bash", command=f"kill -KILL {pid_of(talk)}")
    [failed] = heard(lost, "failed")
    assert "lost with the MCP server `s`" in failed["error"]["message"] and failed["createdAt"]
    undeclared = Conversation(client, "modern").request("subscriptions/listen", notifications={"taskIds": [ending]})
    assert undeclared["error"]["code"] == -32021


def test_servers_that_use_the_same_ids_are_kept_apart(raw, gate, era):
    servers = {"a": full_server("--tasks"), "b": full_server("--tasks", location="host")}
    tasks, _ = Tasks.over_stdio(raw(config=config_of(gate, **servers)), era)
    started = {name: tasks.start(f"{name}__slow_compute", label=name) for name in servers}
    assert {name: text_of(tasks.result(task)) for name, task in started.items()} == {"a": "a", "b": "b"}


def test_a_workspace_never_sees_anothers_tasks_at_a_server_that_shows_all(http, gate, remote, era):
    api = Api(http(config=config_of(gate, s=remote)))
    mine, theirs = (Tasks.over_http(api[name].mcp, era) for name in ("mine", "theirs"))
    secret, own = theirs.start("s__until", file=str(gate)), mine.start("s__slow_compute")
    # The server's id ends the client's.
    forged = f"{own.rpartition('-')[0]}-{secret.rpartition('-')[2]}"
    for task in (secret, forged, secret.rpartition("-")[2]):
        for method in ("tasks/get", "tasks/cancel", "tasks/update" if mine.modern else "tasks/result"):
            assert "no task" in mine.refusal(task, method)
    if not mine.modern:
        assert [task["taskId"] for task in mine.ask("tasks/list")["tasks"]] == [own]
    open_gate(gate)
    assert text_of(Tasks.over_http(api["theirs"].mcp, era).result(secret)) == "Done."


def outlast_the_timeout(api):
    """A workspace that is used later and falls asleep shows that the others have had their time."""
    api["witness"]("POST", "initialize")
    wait_until(lambda: api["witness"]("GET")["state"] == "asleep", "the witness to fall asleep")


def test_a_task_keeps_its_sandbox_awake_until_it_ends_though_nobody_asks(http, gate, era):
    api = Api(http(config=config_of(gate, DROWSY, s=full_server("--tasks"))))
    tasks = Tasks.over_http(api["busy"].mcp, era)
    task = tasks.start("s__until", file=str(gate))
    outlast_the_timeout(api)
    assert api["busy"]("GET")["state"] == "awake"
    open_gate(gate)
    wait_until(lambda: api["busy"]("GET")["state"] == "asleep", "sleep")
    refusal = tasks.refusal(task)
    assert task in refusal and "lost" in refusal and "call the tool again" in refusal
    assert (api["busy"]("GET")["state"], api["busy"]("GET")["wakes"]) == ("asleep", 1)


def test_a_task_past_its_time_to_live_keeps_nothing_awake(http, gate):
    workspace = Api(http(config=config_of(gate, DROWSY, s=full_server("--tasks"))))["w"]
    Tasks.over_http(workspace.mcp, "modern").start("s__until", file="never", ttl=500)
    wait_until(lambda: workspace("GET")["state"] == "asleep", "sleep")


def test_a_task_on_the_host_keeps_its_server_and_not_the_sandbox(http, gate):
    workspace = Api(http(config=config_of(gate, DROWSY, s=full_server("--tasks", location="host"))))["w"]
    tasks = Tasks.over_http(workspace.mcp, "modern")
    task = tasks.start("s__until", file=str(gate))
    workspace.sh("true")
    wait_until(lambda: workspace("GET")["state"] == "asleep", "sleep")
    assert tasks.state(task)["status"] == "working"
    open_gate(gate)
    wait_until(lambda: workspace("GET")["servers"][0]["state"] == "idle", "the server to be stopped")


def test_a_task_is_not_mistaken_for_one_of_the_next_process(raw, gate, era):
    tasks, talk = Tasks.over_stdio(raw(config=config_of(gate, s=full_server("--tasks", location="host"))), era)
    first = tasks.start("s__until", file="never")
    os.kill(pid_of(talk), signal.SIGKILL)
    wait_until(lambda: "lost with the MCP server `s`" in str(tasks.request("tasks/get", taskId=first)), "the loss")
    assert tasks.start("s__slow_compute") != first
    assert "no task" in tasks.refusal(first)


def test_a_remote_servers_task_outlasts_its_connection(raw):
    refusals = [401]

    def intercept(visit):
        task = STATE | {"taskId": "far", "pollIntervalMs": 60_000}
        if visit.tool:
            visit.send(200, visit.result(resultType="task", **task))
        elif visit.method == "tasks/get":
            visit.send(*[refusals.pop()] if refusals else [200, visit.result(**task)])

    with Site(intercept, modern=True) as site:
        tasks, _ = Tasks.over_stdio(
            raw(config=mcp_config(s={"url": site.url, "headers": {"Authorization": "k"}})), "modern"
        )
        task = tasks.start("s__ok")
        assert "401" in tasks.request("tasks/get", taskId=task)["error"]["message"]
        assert tasks.state(task)["status"] == "working"
        assert [visit.method for visit in site.visits].count("server/discover") == 2
        assert site.visits[-1].headers["Mcp-Name"] == "far"


def test_a_connection_with_a_task_is_the_last_to_make_way(http, gate):
    workspace = Api(http(config=config_of(gate, s=full_server("--tasks", era="legacy"))))["w"]
    tasks = Tasks.over_http(workspace.mcp, "legacy")
    task = tasks.start("s__until", file=str(gate))
    others = workspace.mcp.raw("modern")
    for number in range(8):
        kind = modern_meta({"experimental": {f"kind-{number}": {}}})
        assert "result" in others.start("tools/call", name="s__greet", arguments={"name": ""}, _meta=kind).last()
    open_gate(gate)
    assert text_of(tasks.result(task)) == "Done."


def test_a_large_result_of_a_task_is_offloaded(raw, gate, era):
    config = config_of(gate, {"max_result_size": "16KiB"}, s=full_server("--tasks"))
    tasks, _ = Tasks.over_stdio(raw(config=config), era)
    open_gate(gate, "x" * 50_000)
    text = text_of(tasks.result(tasks.start("s__until", file=str(gate))))
    assert "over the limit" in text and len(text) < 20_000


@pytest.mark.parametrize("location", ["sandbox", "host"])
def test_a_modern_client_can_call_a_tool_that_needs_a_task_of_the_handshake_era(raw, gate, location):
    config = config_of(gate, s=full_server("--tasks", era="legacy", location=location))
    talk = Conversation(raw(config=config), "modern")
    result = talk.call("s__confirm_delete")
    assert json.loads(text_of(result))["confirm"]["content"] == {"name": "Ada"} and "_meta" not in result

    open_gate(gate)
    talk.response(talk.start_call("s__until", token=7, file=str(gate)))
    assert (talk.notified("progress")[-1]["progressToken"], talk.notified("progress")[-1]["progress"]) == (7, 1)
    abandoned = talk.start_call("s__until", file="never")
    wait_until(lambda: talk.call("s__inspect")["structuredContent"]["events"].count("task awaited") == 3)
    talk.cancel(abandoned)
    wait_until(lambda: "task cancelled" in talk.call("s__inspect")["structuredContent"]["events"])


def test_a_script_gets_a_result_and_never_a_task(raw, gate):
    _, talk = Tasks.over_stdio(raw(config=config_of(gate, s=full_server("--tasks"))), "modern")
    ran = talk.call("bash", command="""napbox-gateway call --text s__slow_compute '{"label": "plain"}'""")
    assert ran["structuredContent"]["stdout"].strip() == "plain"


def test_a_server_reaches_only_the_tasks_that_the_client_runs_for_it(raw):
    client = raw(config=mcp_config(owner=scripted_server(), other=scripted_server()))
    client.initialize(capabilities={"sampling": {}, "tasks": {"list": {}, "requests": {"sampling": {}}}})
    task = STATE | {"taskId": "of-the-client"}

    def asks(server, method, params, answer=None):
        """What `server` is told. The client must be asked if there is an `answer`."""
        key = f"{method} {answer is None}"
        question = f"send(id={key!r}, method={method!r}, params={params!r})"
        code = f"{question}; say(json.dumps(expect(lambda m: m.get('id') == {key!r})))"
        call = client.start("tools/call", {"name": f"{server}__run", "arguments": {"code": code}})
        if answer:
            asked = client.receive(lambda message: "id" in message and "method" in message)
            client.send({"jsonrpc": "2.0", "id": asked["id"], "result": answer})
        return json.loads(text_of(json.loads(client.response_line(call))["result"]))

    assert asks("owner", "sampling/createMessage", {"task": {}}, {"task": task})["result"] == {"task": task}
    assert asks("other", "tasks/list", {})["result"] == {"tasks": []}
    assert asks("other", "tasks/result", {"taskId": "of-the-client"})["error"]["code"] == -32602
    assert asks("owner", "tasks/list", {}, task)["result"] == {"tasks": [task]}
    assert asks("owner", "tasks/result", {"taskId": "of-the-client"}, {"model": "m"})["result"] == {"model": "m"}
    client.notify("notifications/tasks/status", task)
    told = "expect(lambda m: m.get('method') == 'notifications/tasks/status'); say('')"
    client.request("tools/call", {"name": "owner__run", "arguments": {"code": told}})
    assert "tasks/status" not in text_of(client.request("tools/call", {"name": "other__received"})["result"])


def test_the_oldest_task_of_a_client_is_forgotten(raw):
    talk = Conversation(raw(config=mcp_config(s=scripted_server(location="host"))))
    talk.answer = lambda request: {"task": STATE | {"taskId": request["params"]["task"]["n"]}}
    code = """
def ask(key, method, params):
    send(id=key, method=method, params=params)
    return expect(lambda m: m.get("id") == key and "method" not in m)
for n in range(257):
    ask(f"start {n}", "sampling/createMessage", {"task": {"n": str(n)}})
    lines.clear()
say(json.dumps([ask(f"get {n}", "tasks/get", {"taskId": n})["error"]["code"] for n in "01"]))
"""
    # The second reaches the client, which knows no such method.
    assert json.loads(text_of(talk.call("s__run", code=code))) == [-32602, -32601]


def test_what_is_kept_of_tasks_is_bounded(raw):
    state = f"dict({STATE}, pollInterval=60000)"
    on = {
        "initialize": f"reply({OPENING})",
        "tools/call": f"reply(dict(task={state} | params['arguments']))",
        "tasks/get": f"reply({state} | params)",
        "tasks/cancel": f"reply({state} | params | dict(status='cancelled'))",
    }
    tasks, _ = Tasks.over_stdio(raw(config=mcp_config(s=scripted_server(on=on, location="host"))), "legacy")
    assert "1024 bytes" in tasks.try_to_start("s__run", taskId="x" * 1025)["error"]["message"]
    ended = [tasks.start("s__run", taskId=f"{n:01024}" if n == 1 else str(n), status="failed") for n in range(744)]
    running = [tasks.start("s__run", taskId=f"running-{n}") for n in range(255)]
    spare = tasks.start("s__run", taskId="last")
    assert tasks.state(ended[0])

    assert "256 of its tasks are running" in tasks.try_to_start("s__run", taskId="more")["error"]["message"]
    assert "no task" in tasks.refusal(ended[0])
    tasks.ask("tasks/cancel", taskId=spare)
    running += [spare, tasks.start("s__run", taskId="more")]
    listed, page = [], {"nextCursor": None}
    while "nextCursor" in page:
        page = tasks.ask("tasks/list", cursor=page["nextCursor"])
        listed += [task["taskId"] for task in page["tasks"]]
    assert sorted(listed) == sorted(ended[1:] + running)
    assert tasks.request("tasks/list", cursor="made up")["error"]["code"] == -32602


@pytest.mark.timeout(900)
def test_the_official_client_and_server_run_tasks_for_each_other(machine):
    node = require_node()
    program, *arguments = node.command("server-everything")
    visible = [
        str(path) for path in (node.project.resolve(), node.program.parents[1]) if not path.is_relative_to("/usr")
    ]
    everything = {"command": program, "args": [os.path.realpath(path) for path in arguments]}
    config = mcp_config(workspace={"max_tool_name_length": 64}, sandbox={"read_only": visible}, s=everything)
    command = [str(word) for word in machine.command("serve", config=config)]
    plan = {"server": {"command": command[0], "args": command[1:], "env": machine.environment()}, "prefix": "s__"}
    # Evaluated in the folder of the packages, so that its imports are found.
    client = [node.program, "--input-type=module", "--eval", (SOURCES / "task_client.js").read_text()]
    ran = subprocess.run(
        client, cwd=node.project, input=json.dumps(plan), stdout=subprocess.PIPE, text=True, check=True
    )

    seen = json.loads(ran.stdout)
    task = seen["taskCreated"]["taskId"]
    assert "python (snake)" in text_of(seen["result"]) and seen["askedAbout"] == task
    assert [(listed["taskId"], listed["status"]) for listed in seen["listed"]] == [(task, "completed")]
    assert "[COMPLETED]" in text_of(seen["sampled"]) and "Paris" in text_of(seen["sampled"])
