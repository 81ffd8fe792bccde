"""Tokens that expire or only read."""

import re
from datetime import datetime

import pytest

from harness.eras import hello
from harness.processes import descendants
from harness.rest import Api, skill_archive
from harness.servers import mcp_config, scripted_server
from harness.support import wait_until

FOR_A_READER = {"get_status", "list_checkpoints", "get_diff", "list_skills", "list_mcps", "list_files", "download"}
FOR_A_READER |= {"create_link"}
# Seconds. Each attempt that a busy machine overtakes is repeated with the next.
LIFETIMES = [2, 8, 32]


def test_a_read_token_changes_nothing_and_wakes_nothing(http, machine):
    api = Api(http(config=mcp_config(undiscovered=scripted_server())))
    chat = api["chat"]
    chat("PUT", "files/1", content=b"shown")
    chat("POST", "skills", content=skill_archive("own"))
    reader, allowed = chat.with_own_token(scope="read"), set()
    before = sorted(machine.state_dir.glob("workspaces/**/*"))
    for path, methods in api.client.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            if operation["security"]:
                url = re.sub(r"{\w+}", "1", path.replace("{id}", "chat"))
                is_allowed = reader.api.client.request(method, url).status_code != 403
                assert is_allowed == ({"read": []} in operation["security"]), path
                allowed |= {operation["operationId"]} if is_allowed else set()
    assert allowed == FOR_A_READER and reader.download("1") == b"shown" and reader.names("skills") == ["own"]
    assert reader.refusal("GET", "files/skills/own/SKILL.md")[0] == 404
    assert reader.refusal("GET", "files//etc/passwd")[0] == 403
    for method in ("POST", "GET", "DELETE"):
        status, message = reader.mcp.send(method, {}).refusal()
        assert status == 403 and "scope" in message
    assert reader("GET")["wakes"] == 0 and sorted(machine.state_dir.glob("workspaces/**/*")) == before


def test_limits_are_checked_and_hold_in_another_process(http):
    chat, other = Api(http())["chat"], http()
    for fields in [{"expires_in": value} for value in (0, -1, 1.5, "1h", 2**63)] + [{"scope": "admin"}]:
        assert chat.refusal("POST", "token", json=fields)[0] == 400
    lasting, reading = chat("POST", "token"), chat("POST", "token", json={"scope": "read", "expires_in": 86400})
    assert (lasting["scope"], lasting["expires_at"], reading["scope"]) == ("agent", None, "read")
    assert datetime.fromisoformat(reading["expires_at"]).tzinfo
    reader = Api(other, reading["token"])["chat"]
    assert reader("GET") and reader.refusal("POST", "close")[0] == 403
    brief = Api(other, chat("POST", "token", json={"expires_in": 1})["token"])["chat"]
    wait_until(lambda: brief.send("GET").is_error, "the token to expire")
    status, message = brief.refusal("GET")
    assert status == 401 and "expired" in message


def test_expired_tokens_give_way_before_an_older_one(http):
    chat = Api(http())["chat"]
    oldest = chat.with_own_token()
    for _ in range(98):
        chat("POST", "token")
    brief = chat.with_own_token(expires_in=1)
    wait_until(lambda: brief.send("GET").is_error, "the token to expire")
    assert chat.with_own_token()("GET") and oldest("GET")


def open_everything(chat, agent):
    """A session's stream, a call in it whose client has left, and an exec's stream. `None` if the token ends first."""
    opened = agent.mcp.send("POST", {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello({})})
    if opened.status != 200:
        return None
    session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
    call = {"name": "bash", "arguments": {"command": "touch called; sleep 987", "timeout_ms": 600_000}}
    left = agent.mcp.send("POST", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}, session)
    exec_route = agent.api.server.at("/v1/workspaces/chat/exec", agent.api.token)
    streams = [
        agent.mcp.send("GET", None, session),
        exec_route.send("POST", {"command": "sleep 987"}, {"Accept": "text/event-stream"}),
    ]
    wait_until(lambda: chat.send("GET", "files/called").is_success or agent.send("GET").is_error, "the call")
    left.close()
    return streams if {stream.status for stream in streams} == {200} else None


@pytest.mark.parametrize("end", ["expiry", "revocation"])
def test_a_token_that_ends_loses_its_streams_and_its_commands(http, end):
    chat = Api(http())["chat"]
    chat.sh("true")
    idle = len(descendants(chat.api.server.pid))
    lifetimes = LIFETIMES if end == "expiry" else [None]
    streams = next(filter(None, (open_everything(chat, chat.with_own_token(expires_in=it)) for it in lifetimes)))
    if end == "revocation":
        chat("DELETE", "token")
    assert not any("exit_code" in event or "id" in event for stream in streams for event in stream.events())
    wait_until(lambda: len(descendants(chat.api.server.pid)) <= idle, "the commands to end")
    assert chat("GET")["state"] == "awake"
