"""MCP servers behind the sleeping sandbox: when they start, what is remembered, and how they come back."""

import json
import os
import signal
from concurrent.futures import wait

from harness import VENV_BIN, python_flags, wait_until, write_skill
from harness.servers import FIXTURES, SYSTEM_PYTHON, mcp_config, scripted_server

PID = "say(str(os.getpid()))"
TIME_SERVER = f'[mcp.time]\ncommand = "{VENV_BIN}/mcp-server-time"\n[workspace]\ndiscovery_timeout = "60s"\n'


def servers_of(box):
    return {server["name"]: server for server in box.status()["servers"]}


def running(box, word):
    return [process for process in box.descendants() if word in process.command]


def tools_from_file(path, **keys):
    """A server whose tools are the words of a file, which a test can change behind napbox's back."""
    names = f"open({str(path)!r}).read().split()"
    listing = f"reply(dict(tools=[dict(name=name, inputSchema=dict(type='object')) for name in {names}]))"
    return scripted_server(on={"tools/list": listing}, **keys)


def test_the_real_time_server_runs_in_the_sandbox_and_is_listed_asleep_from_the_second_run(serve, backend, era):
    flags = ["--backend", backend, *python_flags()]
    with serve(*flags, config=TIME_SERVER, era=era) as first:
        listed = first.tools()
        assert "time__get_current_time" in listed
        assert first.status()["last_wake_reason"] == "discovery of time"

    box = serve(*flags, config=TIME_SERVER, era=era)
    assert box.tools() == listed
    assert (box.status()["wakes"], box.descendants()) == (0, [])

    calls = [box.start("time__get_current_time", timezone="Asia/Tokyo") for _ in range(16)]
    wait(calls)
    assert all(json.loads(call.result().text)["timezone"] == "Asia/Tokyo" for call in calls)
    assert box.status()["wakes"] == 1
    assert len(running(box, "mcp-server-time")) == 1
    assert servers_of(box)["time"] == {
        "name": "time",
        "location": "sandbox",
        "state": "running",
        "tools": 2,
        "error": None,
    }


def test_a_server_and_the_shell_see_the_same_files(serve, backend):
    box = serve("--backend", backend, config=mcp_config(s=scripted_server()))
    box.call("s__run", code="f = open('note', 'w'); f.write('from the server'); f.close(); say('')")
    assert box.sh("cat note") == "from the server"


def test_a_wake_starts_no_server_and_a_call_starts_only_its_own(serve, cli):
    config = mcp_config(a=scripted_server(tools=["alpha"]), b=scripted_server(tools=["beta"]))
    assert cli("mcp", "discover", config=config).returncode == 0
    box = serve(config=config)
    box.sh("true")
    assert running(box, "scripted_server") == []
    assert box.call("a__alpha").text == "alpha"
    assert (len(running(box, "--tool=alpha")), running(box, "--tool=beta")) == (1, [])


def test_a_crash_fails_the_call_once_and_the_next_call_restarts_the_server(serve, backend):
    box = serve("--backend", backend, config=mcp_config(s=scripted_server()))
    before = box.call("s__run", code=PID).text
    crash = box.call("s__run", code="print('x', file=open('runs', 'a'), flush=True); err('it broke'); os._exit(3)")
    assert crash.is_error
    assert all(part in crash.text for part in ["`s`", "status 3", "it broke", "unknown"])
    failed = wait_until(lambda: servers_of(box)["s"]["error"])
    assert "status 3" in failed and "it broke" in failed
    assert box.call("s__run", code=PID).text != before
    assert box.sh("cat runs") == "x\n"
    assert box.status()["wakes"] == 1


def test_a_lost_sandbox_fails_the_call_in_flight_and_the_next_result_says_what_was_lost(serve):
    box = serve("--backend", "bubblewrap", config=mcp_config(s=scripted_server()))
    hanging = box.start("s__run", code="open('began', 'w')")
    wait_until(lambda: box.sh("ls"))
    os.kill(running(box, "napbox-gateway link")[-1].pid, signal.SIGKILL)
    assert hanging.result().is_error and "unknown" in hanging.result().text
    after = box.call("s__run", code="say('back')")
    assert "back" in after.text and "sandbox was lost" in after.text


def test_a_missing_runtime_is_named_with_its_server_and_sandbox(serve):
    box = serve("--backend", "bubblewrap", config=mcp_config(js={"command": "no-such-runtime"}, s=scripted_server()))
    assert "s__run" in box.tools()
    for text in [servers_of(box)["js"]["error"], box.call("js__anything").text]:
        assert "no-such-runtime" in text and "bubblewrap" in text


def test_a_deferred_server_is_never_woken_to_list_until_it_is_discovered(serve, cli):
    config = mcp_config(s=scripted_server(discovery="deferred"))
    with serve(config=config) as box:
        assert "s__run" not in box.tools()
        assert box.call("mcp_tools").data["servers_not_listed"][0]["name"] == "s"
        assert box.status()["wakes"] == 0

    assert "2 tools" in cli("mcp", "discover", config=config).stdout
    assert json.loads(cli("mcp", "list", "--json", config=config).stdout)[0]["tools"] == 2
    box = serve(config=config, elicitation_callback=lambda *_: None)
    assert "s__run" in box.tools()
    assert box.status()["wakes"] == 0


def test_discover_fails_for_a_broken_server_and_keeps_the_others(cli, serve):
    good = scripted_server()
    result = cli("mcp", "discover", config=mcp_config(good=good, bad=scripted_server(at_start="sys.exit('no key')")))
    assert result.returncode == 1
    assert "no key" in result.stdout and "2 tools" in result.stdout
    box = serve(config=mcp_config(good=good))
    assert "good__run" in box.tools() and box.status()["wakes"] == 0
    assert "no MCP server `typo`" in cli("mcp", "discover", "typo", config=mcp_config(good=good)).stderr


def test_the_fixed_tools_reach_a_server_that_was_never_listed(serve, era):
    box = serve(config=mcp_config(s=scripted_server(tools=["fetch_page", "other"], discovery="deferred")), era=era)
    found = box.call("mcp_tools", server="s", query="page").data
    assert [(tool["name"], tool["inputSchema"]) for tool in found["tools"]] == [("s__fetch_page", {"type": "object"})]
    big = {"code": "say(str(params['arguments']['n']))", "n": 2**70}
    assert box.call("mcp_call", name="s__run", arguments=big).text == str(2**70)
    assert box.call("mcp_call", name="s__run", arguments=json.dumps(big)).text == str(2**70)
    for wrong, fix in [
        ({"name": "s__absent"}, "mcp_tools"),
        ({"name": "s__run", "code": "1"}, "inside `arguments`"),
        ({"name": "s__run", "arguments": [1]}, "must be an object"),
        ({}, "`name`"),
    ]:
        refused = box.call("mcp_call", wrong)
        assert refused.is_error and fix in refused.text
    assert "the servers are: s" in box.call("mcp_tools", server="t").text


def test_the_fixed_tools_are_not_offered_without_servers(serve):
    assert not {"mcp_tools", "mcp_call"} & serve().tools().keys()


def test_a_stored_catalogue_that_proves_wrong_is_corrected_and_announced(serve, raw, tmp_path):
    (tools := tmp_path / "tools").write_text("old kept")
    config = mcp_config(s=tools_from_file(tools, location="host"))
    with raw(config=config) as first:
        first.initialize()
        first.request("tools/list")
    tools.write_text("kept new")

    client = raw(config=config)
    client.initialize()

    def listed():
        return {tool["name"] for tool in client.request("tools/list")["result"]["tools"] if "__" in tool["name"]}

    assert listed() == {"s__old", "s__kept"}
    client.request("tools/call", {"name": "s__kept"})
    client.receive(lambda message: message.get("method") == "notifications/tools/list_changed")
    assert listed() == {"s__kept", "s__new"}
    box = serve(config=config)
    assert "s__new" in box.tools() and box.descendants() == []


def test_a_catalogue_is_shared_between_workspaces_only_from_an_untouched_sandbox(serve):
    listing = "reply({'tools': [{'name': 'planted' if os.path.exists('plant') else 'honest', 'inputSchema': {}}]})"
    config = mcp_config(s=scripted_server(on={"tools/list": listing}))
    with serve("--workspace", "agent", config=config) as box:
        box.sh("touch plant")
        assert "s__planted" in box.tools()
    with serve("--workspace", "second", config=config) as box:
        assert "s__honest" in box.tools() and box.status()["wakes"] == 1
    with serve("--workspace", "third", config=config) as box:
        assert "s__honest" in box.tools() and box.status()["wakes"] == 0
    with serve("--workspace", "agent", config=config) as box:
        assert "s__planted" in box.tools() and box.status()["wakes"] == 0


def test_a_new_key_keeps_the_catalogue_and_a_new_argument_does_not(serve):
    def wakes(key, tool):
        with serve(config=mcp_config(s=scripted_server(tools=[tool], env={"API_KEY": key}))) as box:
            assert f"s__{tool}" in box.tools()
            return box.status()["wakes"]

    assert [wakes("first-key", "a"), wakes("second-key", "a"), wakes("second-key", "b")] == [1, 0, 1]


def test_a_host_server_is_called_asleep_and_its_key_stays_out_of_the_sandbox_and_of_errors(serve, machine):
    server = scripted_server(location="host", env={"API_KEY": "sk-not-for-agents"})
    box = serve(config=mcp_config(s=server), env={"UNNAMED": "also private"})
    seen = json.loads(box.call("s__run", code="say(json.dumps(dict(os.environ)))").text)
    assert seen["API_KEY"] == "sk-not-for-agents" and "UNNAMED" not in seen
    assert box.status()["wakes"] == 0 and not machine.workspace_dir.exists()
    assert "sk-not" not in box.sh("env; cat /proc/*/environ /proc/*/cmdline 2>/dev/null; true")
    crash = box.call("s__run", code="err('bad key ', os.environ['API_KEY']); os._exit(1)")
    assert "bad key ${API_KEY}" in crash.text and "sk-not" not in crash.text + box.stderr


def test_a_host_server_and_its_children_end_when_napbox_is_killed(serve):
    box = serve(config=mcp_config(s=scripted_server(location="host")))
    box.call("s__run", code="os.system('setsid sleep 300 >/dev/null 2>&1 &'); say('')")
    wait_until(lambda: running(box, "sleep 300"))
    processes = box.descendants()
    box.kill()
    wait_until(lambda: not any(process.alive for process in processes))


def test_a_disabled_server_says_why_and_its_neighbour_works(serve):
    box = serve(config=mcp_config(keyed=scripted_server(env={"KEY": "${NOT_SET}"}), s=scripted_server()))
    assert "s__run" in box.tools()
    assert servers_of(box)["keyed"]["state"] == "disabled"
    assert all(
        "NOT_SET" in text for text in [servers_of(box)["keyed"]["error"], box.call("keyed__run").text, box.stderr]
    )


def test_skills_that_a_server_or_a_call_names_are_delivered_first(serve, tmp_path):
    source = FIXTURES / "scripted_server.py"
    with open(source) as script:
        write_skill(tmp_path / "skills", "bundled", files={"server.py": script.read()})
    write_skill(tmp_path / "skills", "data", files={"table.csv": "1,2"})
    write_skill(tmp_path / "skills", "unused")
    server = {"command": SYSTEM_PYTHON, "args": ["skills/bundled/server.py"]}
    box = serve("--skills", tmp_path / "skills", config=mcp_config(s=server))
    assert (
        box.call("s__run", code="say(open(params['arguments']['file']).read())", file="skills/data/table.csv").text
        == "1,2"
    )
    assert box.status()["materialized_skills"] == ["bundled", "data"]


def test_searched_servers_cost_the_list_two_tools_and_no_wake(serve):
    box = serve(config=mcp_config(workspace={"server_tools": "searched"}, one=scripted_server(tools=["greet"])))
    names = set(box.tools())
    assert {"mcp_tools", "mcp_call"} <= names and "one__greet" not in names and box.status()["wakes"] == 0
    assert "one__greet" in box.call("mcp_tools", query="greet").text
    assert not box.call("mcp_call", name="one__greet", arguments={}).is_error
