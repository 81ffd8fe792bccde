"""Servers that are added and removed at run time: by the operator's command line, and by an agent's tools."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Process, wait_until
from harness.conversation import Conversation
from harness.servers import command_of, mcp_config, scripted_server

PID = "say(str(os.getpid()))"


def managed(**servers):
    return 'toolsets = ["core", "manage"]\n' + mcp_config(**servers)


def listed(cli, *flags, config=None):
    return {entry["name"]: entry for entry in json.loads(cli("mcp", "list", "--json", *flags, config=config).stdout)}


def running(box, tool):
    return [process for process in box.descendants() if f"--tool={tool}" in process.command]


def add(cli, name, server, *flags):
    done = cli("mcp", "add", name, *flags, "--", *command_of(server))
    assert done.returncode == 0, done.stderr


def succeeds(box, tool, **arguments):
    result = box.call(tool, **arguments)
    assert not result.is_error, result.text
    return result.text


def test_toolsets_choose_the_tools(serve):
    manage = {"add_mcp", "remove_mcp", "workspace_reset", "mcp_tools", "mcp_call"}
    assert not manage & set(serve().tools())
    assert manage | {"bash"} <= set(serve(config=managed()).tools())
    assert "bash" not in serve(config='toolsets = ["manage"]').tools()
    with pytest.raises(Exception, match="Unknown tool"):
        serve().call("add_mcp", name="s", command="true")


def test_an_agent_adds_a_server_asleep_and_it_outlives_the_process(serve, backend):
    with serve("--backend", backend, config=managed()) as box:
        # The client lists the tools after its first call unless it has, and that would ask the new server.
        box.tools()
        succeeds(box, "add_mcp", name="s", **scripted_server(tools=["alpha"]))
        assert box.status()["wakes"] == 0
        assert "s__alpha" in succeeds(box, "mcp_tools", server="s")
        [process] = running(box, "alpha")
        succeeds(box, "add_mcp", name="s", config=json.dumps(scripted_server(tools=["alpha"])))
        assert (succeeds(box, "s__alpha"), running(box, "alpha")) == ("alpha", [process])

    box = serve("--backend", backend, config=managed())
    assert "s__alpha" in box.tools()
    assert box.status()["wakes"] == 0
    assert "s__alpha" not in serve("--workspace", "other", config=managed()).tools()


def test_a_removed_or_replaced_server_ends_and_its_neighbour_is_not_disturbed(serve, backend):
    config = managed(s=scripted_server(tools=["alpha"]), neighbour=scripted_server())
    box = serve("--backend", backend, config=config)
    neighbour = succeeds(box, "neighbour__run", code=PID)
    succeeds(box, "s__alpha")
    succeeds(box, "add_mcp", name="s", **scripted_server(tools=["beta"]))
    wait_until(lambda: not running(box, "alpha"), "the replaced server to end")
    assert "s__alpha" not in box.tools()

    stuck = box.start("s__run", code="open('began', 'w')")
    box.sh("until [ -e began ]; do sleep 0.02; done")
    assert "Removed" in succeeds(box, "remove_mcp", name="s")
    assert stuck.result().is_error
    wait_until(lambda: not running(box, "beta"), "the removed server to end")
    assert "nothing was removed" in succeeds(box, "remove_mcp", name="s")
    assert succeeds(box, "neighbour__run", code=PID) == neighbour


def test_a_server_that_only_a_script_used_ends_too(serve, cli):
    config = managed(s=scripted_server(tools=["alpha"]))
    assert cli("mcp", "discover", config=config).returncode == 0
    box = serve(config=config)
    box.tools()
    assert "alpha" in box.sh("napbox-gateway call s__alpha")
    assert running(box, "alpha")
    succeeds(box, "remove_mcp", name="s")
    wait_until(lambda: not running(box, "alpha"), "the removed server to end")


def test_a_running_napbox_follows_the_command_line_and_tells_its_client(raw, cli, era):
    talk = Conversation(raw(config=mcp_config()), era)
    if talk.modern:
        talk.listen(toolsListChanged=True)
    assert talk.tool_names("s__") == []
    add(cli, "s", scripted_server(), "--location", "host", "--env", "GREETING=a=b c")
    assert talk.call("s__run", code="say(os.environ['GREETING'])")["content"][0]["text"] == "a=b c"
    talk.until(lambda: talk.notified("tools/list_changed"))
    pid = talk.call("s__run", code=PID)["content"][0]["text"]

    assert cli("mcp", "remove", "s").returncode == 0
    assert talk.tool_names("s__") == []
    wait_until(lambda: not Process.find(int(pid)), "the removed server to end")


def test_changes_lie_on_top_of_the_configuration(cli):
    before = mcp_config(kept=scripted_server(), gone=scripted_server(), old=scripted_server())
    assert cli("mcp", "remove", "gone", config=before).returncode == 0
    add(cli, "added", scripted_server())
    after = mcp_config(kept=scripted_server(location="host"), gone=scripted_server(), new=scripted_server())
    locations = {name: entry["location"] for name, entry in listed(cli, config=after).items()}
    assert locations == {"kept": "host", "new": "sandbox", "added": "sandbox"}
    assert list(listed(cli, "--workspace", "other", config=after)) == ["kept", "gone", "new"]


def test_racing_processes_lose_no_server(cli):
    names = [f"s{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: add(cli, name, scripted_server()), names * 2))
    assert sorted(listed(cli)) == names


def test_a_listing_shows_no_key_and_names_a_missing_secret(cli):
    url = ["--url", "http://127.0.0.1:9/mcp?key=hunter2"]
    assert cli("mcp", "add", "plain", *url, "--header", "Authorization: Bearer hunter2").returncode == 0
    assert "the secret KEY" in cli("mcp", "add", "keyed", *url, "--header", "X-Key: ${secret:KEY}").stdout
    servers = listed(cli)
    assert (servers["plain"]["location"], servers["keyed"]["state"]) == ("host", "disabled")
    assert "hunter2" not in json.dumps(servers)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "required"),
        (["--url", "ftp://example.com"], "http://"),
        (["--env", "hunter2", "--", "true"], "NAME=VALUE"),
        (["--header", "A: b", "--", "true"], "--url"),
        (["--", "true", "${UNSET_VARIABLE}"], "UNSET_VARIABLE"),
        (["--", "${secret:KEY}"], "`command`"),
        (["--", "true", "${secret:KEY:-hunter2}"], "default"),
        (["--location", "host", "--", "napbox", "serve"], "inside napbox"),
    ],
)
def test_a_bad_entry_is_refused_and_not_stored(cli, arguments, complaint):
    done = cli("mcp", "add", "s", *arguments)
    assert done.returncode != 0 and complaint in done.stderr and "hunter2" not in done.stderr, done.stderr
    assert listed(cli) == {}


def test_an_agents_entry_takes_nothing_from_the_host(serve, tmp_path):
    (tmp_path / "keys.env").write_text("KEY=hunter2\n")
    box = serve(config=managed(outside=scripted_server(location="host")), env={"HOST_KEY": "hunter2"})
    url = {"url": "http://127.0.0.1:9/mcp"}
    for entry, complaint in [
        ({"command": "true", "location": "host"}, "sandbox only"),
        ({"mcp_config": {"command": "true", "Location": "HOST"}}, "sandbox only"),
        (url, "sandbox only"),
        ({"command": "true", "envFile": str(tmp_path / "keys.env")}, "configuration files only"),
        ({"command": "true", "env_vars": ["HOST_KEY"]}, "credentials"),
        (url | {"location": "sandbox", "bearer_token_env_var": "HOST_KEY"}, "credentials"),
        ({"command": "true", "env": {"KEY": "${secret:KEY}"}}, "secret"),
        ({"command": "true", "args": ["\0KEY\0"]}, "NUL"),
        ({"command": "true", "prefix": "outside"}, "`outside`"),
        ({"command": "true", "prefix": ""}, "empty"),
        ({"comand": "true"}, "did you mean"),
        ({"command": "true", "args": ["x" * 70_000]}, "64 KiB"),
    ]:
        result = box.call("add_mcp", name="s", **entry)
        assert result.is_error and complaint in result.text, result.text
    assert [server["name"] for server in box.status()["servers"]] == ["outside"]

    succeeds(box, "add_mcp", name="s", **scripted_server(env={"KEY": "${HOST_KEY}"}))
    assert succeeds(box, "s__run", code="say(os.environ['KEY'])") == "${HOST_KEY}"


def test_an_agent_cannot_take_the_place_of_a_server_on_the_host(serve, cli):
    on_host = scripted_server(location="host")
    config = managed(configured=on_host, withheld=on_host, inside=scripted_server())
    add(cli, "added", on_host, "--location", "host")
    assert cli("mcp", "remove", "withheld", config=config).returncode == 0
    box = serve(config=config)
    for name in ["configured", "withheld", "added"]:
        for result in [box.call("remove_mcp", name=name), box.call("add_mcp", name=name, command="true")]:
            assert result.is_error and "the operator's" in result.text

    succeeds(box, "remove_mcp", name="inside")
    succeeds(box, "add_mcp", name="later", command="true")
    assert listed(cli, config=managed(later=on_host))["later"]["location"] == "host"


def test_an_agents_reset_drops_its_changes_and_keeps_the_operators_on_the_host(serve, cli):
    on_host = scripted_server(location="host")
    config = managed(withheld=on_host, inside=scripted_server())
    add(cli, "added", on_host, "--location", "host")
    assert cli("mcp", "remove", "withheld", config=config).returncode == 0
    box = serve(config=config)
    succeeds(box, "remove_mcp", name="inside")
    succeeds(box, "add_mcp", name="own", **scripted_server(tools=["alpha"]))
    succeeds(box, "own__alpha")
    box.sh("echo kept > file")

    succeeds(box, "workspace_reset")
    assert [server["name"] for server in box.status()["servers"]] == ["inside", "added"]
    assert (running(box, "alpha"), box.sh("cat file")) == ([], "kept\n")
    box.close()
    assert cli("workspace", "reset", config=config).returncode == 0
    assert list(listed(cli, config=config)) == ["withheld", "inside"]


def test_a_server_that_is_added_again_is_asked_again(serve):
    box = serve(config=managed())
    server = scripted_server(at_start="options.tool += open('tools').read().split()")
    for tool in ["alpha", "beta"]:
        box.sh(f"echo {tool} > tools")
        succeeds(box, "add_mcp", name="s", **server)
        assert f"s__{tool}" in box.tools()
        succeeds(box, "remove_mcp", name="s")
