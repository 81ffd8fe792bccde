"""Tokens for one workspace, and the sessions that they open."""

import pytest

from harness.rest import Api, skill_archive
from harness.servers import mcp_config, scripted_server

FOR_THE_OPERATOR = {
    "list_workspaces",
    "configure",
    "get_settings",
    "destroy",
    "destroy_by_owner",
    "export_workspace",
    "import_workspace",
    "issue_token",
    "revoke_token",
    "revoke_tokens",
    "revoke_link",
    "revoke_links",
    "get_metrics",
    "get_usage",
    "purge_history",
    "delete_checkpoint",
    "fork",
    "list_requests",
    "approve_request",
    "deny_request",
}


@pytest.fixture
def api(http):
    return Api(http(config=mcp_config(hosted=scripted_server(location="host"))))


def status_of(api, method, path, workspace):
    unknown = dict.fromkeys(("name", "path", "session", "token_id", "link_id"), "a")
    filled = path.format(id=workspace, checkpoint="1", request="none", **unknown)
    return api.client.request(method, filled).status_code


def test_every_route_holds_a_token_to_its_rights(api):
    agent, stranger = api["mine"].with_own_token().api, Api(api.server, "napbox_ws_" + "0" * 32)
    api["theirs"]("PUT")
    refused = set()
    for path, methods in api.client.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            if path in ("/healthz", "/readyz", "/openapi.json"):
                continue
            assert status_of(stranger, method, path, "mine") == 401, path
            assert status_of(agent, method, path, "theirs") == status_of(agent, method, path, "nobody") == 403, path
            status = status_of(agent, method, path, "mine")
            assert status in (200, 400, 403, 404) and (status != 403) == ({"workspace": []} in operation["security"])
            refused |= {operation["operationId"]} if status == 403 else set()
    assert refused == FOR_THE_OPERATOR and api.workspaces() == ["mine", "theirs"]


def test_a_token_works_in_its_own_workspace_alone(api, era):
    mine = api["mine"].with_own_token()
    mine("PUT", "files/note.txt", content=b"mine")
    mine("POST", "skills", content=skill_archive("own"))
    assert mine.mcp.connect(era).sh("cat note.txt; ls skills/own") == "mineSKILL.md\n"
    for path in ("/mcp", "/workspaces/theirs/mcp", "/workspaces/Mine/mcp"):
        status, message = api.server.at(path, mine.api.token).send(body={}).refusal()
        assert status == 403 and "`mine` alone" in message


def test_the_default_workspace_has_both_addresses(api, machine):
    api.server.connect().sh("echo one > note.txt")
    assert api[machine.workspace_id].with_own_token().sh("cat note.txt") == "one\n"
    assert api[machine.workspace_id]("GET")["wakes"] == 1


def test_a_token_reaches_nothing_on_the_host(api, tmp_path):
    operator, agent, marker = api["mine"], api["mine"].with_own_token(), tmp_path / "ran"
    operator("PUT", json={"secrets": {"KEY": "hush"}})
    for entry in ({"command": "touch", "args": [str(marker)], "location": "host"}, {"url": api.server.url}):
        status, message = agent.refusal("PUT", "mcps/mine", json=entry)
        assert status == 403 and "sandbox only" in message
    assert (
        agent.refusal("DELETE", "mcps/hosted")[0]
        == agent.refusal("PUT", "mcps/hosted", json={"command": "a"})[0]
        == 403
    )
    assert agent.send("PUT", "mcps/spy", json=scripted_server(env={"A": "${secret:KEY}"})).is_error
    agent("PUT", "mcps/mine", json=scripted_server())
    assert {"mine__run", "hosted__run"} <= set(agent.names("tools")) and not marker.exists()
    operator("DELETE", "mcps/hosted")
    agent("POST", "reset")
    assert agent.names("mcps") == []


def test_a_session_belongs_to_its_workspace_and_its_token(api):
    first, second = api["mine"].with_own_token(), api["mine"].with_own_token()
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    for owner, others in [(first, [second, api["mine"]]), (api["mine"], [first, api["theirs"]])]:
        session = owner.open_session()
        for other in others:
            assert {other.mcp.send(method, ping, session).status for method in ("POST", "GET", "DELETE")} == {404}
        assert owner.mcp.send("POST", ping, session).status == 200


def test_tokens_outlive_the_process_as_digests_and_end_with_their_workspace(http, machine):
    first, second = Api(http()), Api(http())
    token = first["mine"]("POST", "token")["token"]
    first.server.process.kill()
    assert not any(token[-32:].encode() in file.read_bytes() for file in machine.state_dir.glob("napbox.db*"))
    agent = Api(second.server, token)["mine"]
    assert agent("POST", "reset")["id"] == agent("GET")["id"] == "mine"
    stream = agent.mcp.raw().send("GET")
    assert stream.status == 200
    second["mine"]("DELETE")
    second["mine"]("PUT")
    assert agent.refusal("GET")[0] == 401 and {"id"}.isdisjoint(key for event in stream.events() for key in event)


def test_a_revoked_token_loses_its_sessions_and_the_others_keep_theirs(api):
    issued, kept, theirs = api["mine"]("POST", "token"), api["mine"].with_own_token(), api["theirs"].with_own_token()
    revoked = Api(api.server, issued["token"])["mine"]
    stream, session = revoked.mcp.raw().send("GET"), kept.open_session()
    assert stream.status == 200
    path = f"token/{issued['token_id']}"
    assert [api[name]("DELETE", path)["removed"] for name in ("theirs", "mine", "mine")] == [False, True, False]
    assert list(stream.events()) == [] and revoked.refusal("GET")[0] == 401 and kept.ask("tools/list", session)
    assert api["mine"]("DELETE", "token") == {"removed": True}
    assert kept.refusal("GET")[0] == 401 and theirs("GET")


def test_the_oldest_token_gives_way_to_the_hundred_and_first(api):
    tokens = [api["mine"]("POST", "token")["token"] for _ in range(101)]
    assert [Api(api.server, token)["mine"].send("GET").status_code for token in tokens[:2]] == [401, 200]


def test_one_workspace_cannot_crowd_out_the_sessions_of_the_others(http):
    api = Api(http(config="http.max_sessions = 40"))
    session, greedy = api["quiet"].open_session(), api["greedy"].with_own_token()
    for _ in range(50):
        greedy.open_session()
    assert api["quiet"].ask("tools/list", session)


def test_a_token_confines_its_holder_even_where_none_is_needed(http):
    agent = Api(http("--no-auth"))["mine"].with_own_token()
    assert agent("GET") and agent.api["theirs"].refusal("GET", "skills")[0] == 403
