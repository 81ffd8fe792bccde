"""Tools made from projects."""

import json
import os

import pytest
from mcp import MCPError

from harness import require, wait_until
from harness.conversation import Conversation
from harness.servers import SYSTEM_PYTHON, mcp_config, scripted_server
from harness.workbench import create, done, refused, run, workbench_config

require(os.path.exists(SYSTEM_PYTHON), f"needs {SYSTEM_PYTHON}")

GREET = "import sys; print(open('greeting').read(), *sys.argv[1:], sep='|')"
SCHEMA = {
    "type": "object",
    "properties": {"who": {"$ref": "#/$defs/name"}, "times": {"type": "integer", "minimum": 1, "default": 1}},
    "required": ["who"],
    "$defs": {"name": {"type": "string", "minLength": 1}},
}
TOOL = {
    "name": "demo",
    "tool_name": "greet",
    "description": "Greets somebody.",
    "input_schema": SCHEMA,
    "run": {"entry": "main.py", "argv": ["{who}", "x{times}"]},
    "tests": [{"name": "Ada", "args": {"who": "Ada"}, "expect": {"stdout_contains": "|Ada|x1"}}],
}


def promote(box, **changes):
    return done(box, "code_project_promote_tool", **TOOL | changes)


def greeter(box):
    return create(box, "demo", {"main.py": GREET, "greeting": "Hello"})


def test_a_tool_keeps_its_tested_behaviour_in_later_conversations(serve, backend, era):
    config = workbench_config(backend=backend)
    with serve(config=config) as box:
        greeter(box)
        assert promote(box).items() >= {"tool": "custom_greet", "published": True, "version": 1}.items()
        done(box, "code_project_write", name="demo", path="main.py", content="print('edited')")
        assert run(box, "demo", "main.py")["stdout"] == "edited\n"

    box = serve("--workspace", "later", config=config, era=era)
    tool = box.tools()["custom_greet"]
    assert (tool.description, tool.input_schema) == ("Greets somebody.", SCHEMA)
    assert (box.status()["wakes"], box.descendants()) == (0, [])
    assert done(box, "custom_greet", who="$(id); {times}", times=2)["stdout"] == "Hello|$(id); {times}|x2\n"
    done(box, "code_project_remove", name="demo")
    result = done(box, "tool_foundry_call", name="greet", arguments={"who": "Bo"})
    assert (result["exit_code"], result["timed_out"], result["stdout"]) == (0, False, "Hello|Bo|x1\n")
    assert done(box, "code_run_info", run_id=result["run_id"])["tool"] == "greet"
    assert "/times" in refused(box, "invalid_argument", "custom.greet", who="Bo", times=0)
    assert "who" in refused(box, "invalid_argument", "custom_greet")


def test_a_tool_cannot_change_itself_and_writes_to_a_folder_that_is_thrown_away(serve, backend):
    box = serve(config=workbench_config(backend=backend))
    script = "cat out/template > out/result; cat >> out/result; ls left; touch left; chmod +w main.sh; echo >> main.sh"
    create(box, "demo", {"main.sh": script, "out/template": "Got ", "out/result": "stale"})
    expect = {"ok": False, "stderr_contains": ["left", "main.sh"], "artifact_contains": {"out/result": 'Got {"a":[1]}'}}
    tests = [{"args": {"a": [1]}, "expect": expect}] * 2
    promote(box, input_schema=None, run={"entry": "main.sh", "stdin": "{*}", "artifacts": ["out/result"]}, tests=tests)
    result = done(box, "custom_greet", description="kept")
    assert (result["stdout"], result["artifacts"][0]["text"]) == ("", 'Got {"description":"kept"}')


def test_failed_tests_publish_nothing(serve, machine):
    box = serve(config=workbench_config())
    folder = greeter(box)
    tests = [*TOOL["tests"], {"name": "wrong", "args": {"who": "Bo"}, "expect": {"stdout_contains": "Bye"}}]
    result = box.call("code_project_promote_tool", TOOL | {"tests": tests})
    assert result.is_error and 'wrong: stdout does not contain "Bye"' in result.text
    assert (result.data["published"], [test["ok"] for test in result.data["tests"]]) == (False, [True, False])
    tests = [{"args": {"who": "Bo"}, "expect": {"exit_code": 3}}]
    assert "is 0, not 3" in refused(box, "tests_failed", "code_project_promote_tool", **TOOL | {"tests": tests})
    assert "custom_greet" not in box.tools() and sorted(os.listdir(folder)) == ["greeting", "main.py"]
    assert not list(machine.state_dir.rglob("greeting"))


def test_a_definition_that_cannot_be_used_is_refused_with_the_fault(serve, machine):
    box = serve(config=workbench_config(max_tool_size=1000))
    folder = greeter(box)
    (local := machine.home / "schema.json").write_text("{}")
    for changes, said in [
        ({"tests": []}, "`tests` must list"),
        ({"tests": [{"args": {"who": "a"}, "expect": {"stdout_has": "x"}}]}, "stdout_has"),
        ({"tests": [{"args": {"who": 1}}]}, "do not fit"),
        ({"run": {"entry": "{who}"}}, "not `entry`"),
        ({"run": {"entry": "main.py", "argv": ["{whom}"]}}, "{whom}"),
        ({"run": {"entry": "main.py", "shell": True}}, "shell"),
        ({"tool_name": "../greet"}, "not a tool's name"),
        ({"input_schema": {"type": "object", "required": 1}}, "no JSON Schema"),
        ({"input_schema": {"type": "object", "$ref": local.as_uri()}}, "$ref"),
        ({"input_schema": {"type": "object", "$schema": local.as_uri()}}, "no JSON Schema"),
        ({"input_schema": {"type": "object", "allOf": [{"$ref": "#"}]}}, "refers to itself"),
    ]:
        assert said in refused(box, "invalid_manifest", "code_project_promote_tool", **TOOL | changes)
    refused(box, "posture", "code_project_promote_tool", **TOOL | {"run": TOOL["run"] | {"timeout": 301}})
    (folder / "data.bin").write_bytes(bytes(1000))
    assert "`exclude`" in refused(box, "quota_exceeded", "code_project_promote_tool", **TOOL)
    assert promote(box, exclude=["*.bin"])["published"]


def test_a_project_that_differs_from_its_lock_is_not_published(serve):
    box = serve(config=workbench_config())
    greeter(box)
    done(box, "code_project_lock", name="demo")
    done(box, "code_project_write", name="demo", path=".venv/added.py", content="")
    assert ".venv/added.py" in refused(box, "lock_mismatch", "code_project_promote_tool", **TOOL)


def test_versions_are_published_rolled_back_and_removed(serve):
    box = serve(config=workbench_config())
    folder = greeter(box)

    def greeting():
        return done(box, "custom_greet", who="Bo")["stdout"].split("|")[0]

    assert promote(box, publish=False)["published"] is False
    assert done(box, "tool_foundry_validate", project="demo")["tests"][0]["ok"]
    assert done(box, "tool_foundry_list") == {"ok": True, "tools": [], "candidates": ["demo"]}
    refused(box, "invalid_argument", "tool_foundry_publish", project="demo", run_tests=False)
    refused(box, "already_exists", "code_project_promote_tool", **TOOL | {"description": "Another."})
    assert done(box, "tool_foundry_publish", project="demo")["version"] == promote(box)["version"] == 1
    (folder / "greeting").write_text("Hi")
    assert (done(box, "tool_foundry_publish", project="demo")["version"], greeting()) == (2, "Hi")
    assert (done(box, "tool_foundry_rollback", name="greet")["version"], greeting()) == (1, "Hello")
    refused(box, "not_found", "tool_foundry_rollback", name="greet")
    assert done(box, "tool_foundry_call", name="greet", version=2, arguments={"who": "Bo"})["stdout"].startswith("Hi")

    create(box, "other", {"main.py": GREET, "greeting": "Ho"})
    assert "`demo`" in refused(box, "already_exists", "code_project_promote_tool", **TOOL | {"name": "other"})
    done(box, "tool_foundry_remove", name="custom_greet")
    assert "custom_greet" not in box.tools()
    with pytest.raises(MCPError, match="custom_greet"):
        box.call("custom_greet")


def test_a_template_cannot_multiply_its_arguments_without_end(serve):
    box = serve(config=workbench_config())
    greeter(box)
    promote(box, run=TOOL["run"] | {"stdin": "{who}" * 1000})
    assert "shorten them" in refused(box, "invalid_argument", "custom_greet", who="x" * 100_000)


def test_a_tool_that_is_removed_during_a_call_leaves_no_snapshot(serve, machine):
    box = serve(config=workbench_config())
    greeter(box)
    create(box, "slow", {"main.sh": 'sleep "$1"'})
    slow = {"entry": "main.sh", "argv": ["{who}"]}
    promote(box, name="slow", tool_name="wait", run=slow, tests=[{"args": {"who": "0"}}])
    [folder] = machine.state_dir.glob("workbench/*/tools/wait")
    call = box.start("custom_wait", who="600")
    wait_until(lambda: done(box, "code_run_info")["runs"][0]["state"] == "running", "the call to start")
    done(box, "tool_foundry_remove", name="wait")
    assert folder.exists()
    call.cancel()
    wait_until(lambda: promote(box) and not folder.exists(), "another tool's change to delete it")


def test_clients_hear_of_a_new_tool(raw, era):
    conversation = Conversation(raw(config=workbench_config()), era)
    if era == "modern":
        conversation.listen(toolsListChanged=True)
    files = [{"path": "main.py", "content": GREET}, {"path": "greeting", "content": ""}]
    conversation.call("code_project_create", name="demo", files=files)
    conversation.call("code_project_promote_tool", **TOOL)
    conversation.until(lambda: conversation.notified("tools/list_changed"))
    assert conversation.tool_names("custom_") == ["custom_greet"]


def test_a_tool_belongs_to_its_owner(http):
    server = http(config=workbench_config())
    mine, theirs = (server.at(f"/workspaces/{name}/mcp", server.token).connect() for name in ["mine", "theirs"])
    greeter(mine)
    promote(mine)
    wait_until(lambda: mine.notifications, "the announcement")
    assert "custom_greet" in mine.tools() and "custom_greet" not in theirs.tools()
    refused(theirs, "not_found", "tool_foundry_call", name="greet", arguments={"who": "Bo"})


def test_a_tool_never_takes_the_place_of_a_servers(serve):
    server = scripted_server(tools=["custom_greet"], prefix="", location="host")
    box = serve(config=mcp_config(own=server) + workbench_config())
    greeter(box)
    promote(box)
    assert box.tools()["custom_greet"].description != TOOL["description"]
    assert "Hello" not in box.call("custom_greet", who="Bo").text


def test_with_approval_only_the_operator_publishes(serve, cli):
    config = workbench_config(approval=True)
    box = serve(config=config)
    folder = greeter(box)
    result = promote(box, description="Greets.\x1b[2K")
    assert (result["published"], result["awaits_approval"]) == (False, True)
    assert "custom_greet" not in box.tools() and "Greets" not in box.call("tool_foundry_list").text
    assert "approval" in refused(box, "posture", "tool_foundry_call", name="greet", arguments={"who": "Bo"})
    refused(box, "posture", "tool_foundry_rollback", name="greet", version=1)

    shown = cli("workbench", "pending", config=config).stdout
    assert "custom_greet version 1" in shown and "Greets." in shown and "\x1b" not in shown
    [pending] = json.loads(cli("workbench", "pending", "--json", config=config).stdout)
    assert cli("workbench", "approve", "wrong", config=config).returncode == 1
    assert cli("workbench", "approve", pending["id"], config=config).returncode == 0
    assert "custom_greet" in box.tools()

    (folder / "greeting").write_text("Unreviewed")
    assert done(box, "tool_foundry_publish", project="demo")["awaits_approval"]
    assert done(box, "custom_greet", who="Bo")["stdout"] == "Hello|Bo|x1\n"
