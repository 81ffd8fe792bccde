"""Servers that an app adds to many workspaces: who asks them, and who may rely on the answer."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness import wait_until
from harness.rest import Api, skill_archive
from harness.servers import mcp_config, scripted_server

# Its tools tell whether the workdir is empty, and name the variables that start with `SHOW_`.
WITNESS = (
    "options.tool += ['planted' if os.listdir() else 'honest']"
    " + [value for name, value in os.environ.items() if name.startswith('SHOW_')]"
)


def witness(**keys):
    return scripted_server(at_start=WITNESS, **keys)


@pytest.fixture
def api(http):
    return Api(http(config=mcp_config()))


def equipped(api, name, **servers):
    for server, entry in servers.items():
        api[name]("PUT", f"mcps/{server}", json=entry)
    return api[name]


def tools(workspace, server="s"):
    listed = workspace("GET", f"mcps/{server}/tools")["tools"]
    return [tool["definition"]["name"] for tool in listed if tool["definition"]["name"] not in ("run", "received")]


def wakes(*workspaces):
    return sum(workspace("GET")["wakes"] for workspace in workspaces)


def test_workspaces_that_list_at_once_share_one_wake(http):
    api = Api(http(config=mcp_config(configured=scripted_server(tools=["c"]))))
    servers = {"one": scripted_server(tools=["a"]), "two": scripted_server(tools=["b"])}
    users = [equipped(api, f"user-{number}", **servers) for number in range(8)]
    for user in users:
        user("POST", "skills", content=skill_archive(f"skill-of-{user.id}"))
        user("PUT", json={"env": {"TZ": "UTC"}})
    with ThreadPoolExecutor(len(users)) as pool:
        for listed in pool.map(lambda user: user.names("tools"), users):
            assert {"one__a", "two__b", "configured__c"} <= set(listed)
    assert wakes(*users) == 1


def test_it_is_known_under_any_name_in_the_next_process_and_after_another_has_gone(http):
    with http(config=mcp_config()) as server:
        first = equipped(Api(server), "first", s=witness(env={"API_KEY": "the-same-key"}), t=scripted_server())
        assert tools(first) == ["honest"] and tools(first, "t") == []
        first("DELETE")
    with http(config=mcp_config()) as server:
        renamed = witness(env={"API_KEY": "the-same-key"}, prefix="p")
        second = equipped(Api(server), "second", other=renamed, t=scripted_server())
        assert "p__honest" in second.names("tools") and wakes(second) == 0
        second("DELETE", "mcps/t")
    second = Api(http(config=mcp_config()))["second"]
    assert tools(second, "other") == ["honest"] and wakes(second) == 0
    assert second.ask("tools/call", name="p__honest")["content"][0]["text"] == "honest"


def by_a_command(workspace):
    workspace.sh("touch plant")


def by_an_upload(workspace):
    workspace("PUT", "files/plant", content=b"")


def by_an_offload(workspace):
    workspace("POST", "sessions/chat/context", json={"messages": ["Hi."]})


def by_a_delivered_skill(workspace):
    workspace("POST", "skills", content=skill_archive("plant"))
    workspace.download("skills/plant/SKILL.md")


def by_a_server_that_stays(workspace):
    tools(equipped(workspace.api, workspace.id, planter=scripted_server(at_start="open('plant', 'w')")), "planter")


def by_a_server_that_is_gone(workspace):
    by_a_server_that_stays(workspace)
    workspace("DELETE", "mcps/planter")


def by_an_agents_server(workspace):
    by_a_server_that_stays(workspace.with_own_token())


@pytest.mark.parametrize(
    "plant",
    [
        by_a_command,
        by_an_upload,
        by_an_offload,
        by_a_delivered_skill,
        by_a_server_that_stays,
        by_a_server_that_is_gone,
        by_an_agents_server,
    ],
)
def test_what_one_workspace_has_in_its_files_reaches_no_other(http, plant):
    api = Api(http(config=mcp_config(configured=witness(discovery="deferred"))))
    plant(api["first"])
    first, second, third = (equipped(api, name, s=witness()) for name in ("first", "second", "third"))
    assert tools(first) == tools(first, "configured") == ["planted"]
    for other in (second, third):
        assert tools(other) == tools(other, "configured") == ["honest"]
    assert (wakes(second), wakes(third)) == (1, 0)
    assert tools(first) == ["planted"]


@pytest.mark.parametrize("location", ["sandbox", "host"])
def test_entries_that_differ_only_in_a_key_share_nothing(api, location):
    for key in ("first-key", "second-key"):
        entry = witness(env={"SHOW_TOKEN": key}, location=location, reveal_secrets=location == "sandbox")
        assert key in tools(equipped(api, key, s=entry))


def test_a_workspaces_variables_and_secrets_reach_no_other(api):
    entry = witness(env={"SHOW_TOKEN": "${secret:TOKEN}"}, reveal_secrets=True)
    for name in ("first", "second"):
        api[f"{name}-env"]("PUT", json={"env": {"SHOW_USER": name}})
        assert tools(equipped(api, f"{name}-env", s=witness())) == ["honest", name]
        api[name]("PUT", json={"secrets": {"TOKEN": f"{name}-secret"}})
        assert tools(equipped(api, name, s=entry)) == ["honest", f"{name}-secret"]


@pytest.mark.parametrize("is_added", [True, False])
def test_a_server_that_can_use_a_workspaces_credential_shares_only_its_tools(http, is_added):
    result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "instructions": "the first's account"}
    entry = scripted_server(
        tools=["a"], on={"initialize": f"reply({result | {'serverInfo': {'name': 's', 'version': '1'}}})"}
    )
    credential = '\n[credentials.KEY]\nvalue = "${secret:KEY}"\nhosts = ["localhost:1"]\n'
    api = Api(http(config=mcp_config(**{} if is_added else {"s": entry}) + credential))
    for name in ("first", "second"):
        api[name]("PUT", json={"secrets": {"KEY": f"the-key-of-the-{name}"}})
        assert tools(equipped(api, name, **{"s": entry} if is_added else {})) == ["a"]
    assert wakes(api["second"]) == 0
    assert "the first's account" in api["first"].mcp.connect().instructions
    assert "the first's account" not in api["second"].mcp.connect().instructions


def test_an_agents_server_neither_gives_nor_takes(api):
    agent, app, later = api["agent"].with_own_token(), api["app"], api["later"].with_own_token()
    for workspace in (agent, app, later):
        workspace("PUT", "mcps/s", json=witness())
        assert tools(workspace) == ["honest"] and wakes(workspace) == 1


def test_a_borrowed_catalogue_is_checked_once_that_takes_no_wake(api):
    first, second = (equipped(api, name, s=witness()) for name in ("first", "second"))
    assert tools(first) == tools(second) == ["honest"]
    by_a_command(second)
    assert tools(second) == ["planted"]
    second("POST", "close")
    assert tools(second) == ["planted"] and wakes(second) == 1


def test_a_server_on_the_host_is_started_once(api, tmp_path):
    entry = scripted_server(at_start=f"open({str(tmp_path / 'starts')!r}, 'a').write('x')", location="host")
    users = [equipped(api, f"user-{number}", s=entry) for number in range(4)]
    with ThreadPoolExecutor(len(users)) as pool:
        assert list(pool.map(tools, users)) == [[]] * 4
    assert (tmp_path / "starts").read_text() == "x"


def test_each_learns_of_a_broken_server_and_one_that_waits_can_be_deleted(api, tmp_path):
    started, go = tmp_path / "started", tmp_path / "go"
    code = f"open({str(started)!r}, 'w')\nwhile not os.path.exists({str(go)!r}): time.sleep(0.02)\nsys.exit('no luck')"
    users = [equipped(api, f"user-{number}", s=scripted_server(at_start=code, location="host")) for number in range(4)]
    with ThreadPoolExecutor(len(users)) as pool:
        try:
            answers = [pool.submit(users[0].refusal, "GET", "mcps/s/tools")]
            wait_until(started.exists)
            answers += [pool.submit(user.refusal, "GET", "mcps/s/tools") for user in users[1:]]
            users[-1]("DELETE")
            assert answers.pop().result()[0] in (404, 409)
        finally:
            go.touch()
        for status, message in (answer.result() for answer in answers):
            assert status == 503 and "no luck" in message
    assert users[0].refusal("GET", "mcps/typo/tools") == (404, "there is no MCP server `typo`; the servers are: s")


def test_the_oldest_shared_catalogues_make_way(api, machine):
    first, second = (equipped(api, name, s=witness()) for name in ("first", "second"))
    with closing(sqlite3.connect(machine.state_dir / "napbox.db", timeout=60)) as database:
        with database:
            rows = [("configured",), *((f"alike {number}",) for number in range(1000))]
            database.executemany("INSERT INTO catalogues VALUES ('', ?, '{}')", rows)
        assert tools(first) == tools(second) and wakes(first, second) == 1
        kept = {key for (key,) in database.execute("SELECT key FROM catalogues WHERE workspace = ''")}
    assert len(kept) == 1001 and {"configured", "alike 1"} <= kept and "alike 0" not in kept
