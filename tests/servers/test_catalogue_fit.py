"""A stored catalogue goes only to the kind of client that it was listed for, or stands in while the sandbox sleeps."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

from harness.conversation import Conversation, text_of
from harness.servers import FIXTURES, command_of, full_server, mcp_config, scripted_server

MODERN_ONLY = "s__count_to_three"
OTHER_ERA = {"legacy": "modern", "modern": "legacy"}


def wakes(talk):
    return talk.call("workspace_status")["structuredContent"]["wakes"]


def fits(talk):
    names = talk.tool_names("s__")
    return "s__echo" in names and (MODERN_ONLY in names) == talk.modern


@pytest.mark.parametrize("location", ["sandbox", "host"])
def test_each_era_has_its_own_list_in_one_process_and_in_the_next(raw, era, location):
    config = mcp_config(s=full_server(location=location))
    with raw(config=config) as client:
        assert fits(Conversation(client, era)) and fits(Conversation(client, OTHER_ERA[era]))
    client = raw(config=config)
    for talk in (Conversation(client, "modern"), Conversation(client, "legacy")):
        assert fits(talk) and wakes(talk) == 0


def test_one_eras_stored_list_is_not_given_to_the_other(raw, era):
    config = mcp_config(s=full_server())
    with raw(config=config) as client:
        assert fits(Conversation(client, era))
    assert fits(Conversation(raw(config=config), OTHER_ERA[era]))


@pytest.mark.parametrize("location", ["sandbox", "host"])
def test_a_server_that_is_slow_to_start_is_still_asked_in_the_clients_era(raw, location):
    server = full_server(location=location)
    slow = {"command": "sh", "args": ["-c", 'sleep 3.5; exec "$@"', "sh", *command_of(server)]}
    assert fits(Conversation(raw(config=mcp_config(s=server | slow)), "modern"))


def test_the_list_of_a_server_with_one_era_fits_both(raw, era):
    config = mcp_config(s=full_server(era=OTHER_ERA[era]))
    with raw(config=config) as client:
        listed = Conversation(client, era).tool_names("s__")
    talk = Conversation(raw(config=config), OTHER_ERA[era])
    assert talk.tool_names("s__") == listed and wakes(talk) == 0


def test_revisions_of_the_handshake_and_tasks_count_too(http):
    named = "options.tool[:] = [params['protocolVersion'], *params['capabilities']]; usual()"
    server = http(config=mcp_config(s=scripted_server(on={"initialize": named}, location="host")))
    for version, capabilities in [("2025-11-25", {}), ("2025-06-18", {}), ("2025-11-25", {"tasks": {}})]:
        hello = {"protocolVersion": version, "capabilities": capabilities}
        opened = server.send(body={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
        session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
        listed = server.send(body={"jsonrpc": "2.0", "id": 2, "method": "tools/list"}, headers=session).last()
        names = [tool["name"][3:] for tool in listed["result"]["tools"] if tool["name"].startswith("s__")]
        assert names == ["run", "received", version, *capabilities]


def test_discovering_ahead_of_time_serves_each_era_without_a_wake(raw, cli, era):
    config = mcp_config(s=full_server())
    assert cli("mcp", "discover", config=config).returncode == 0
    talk = Conversation(raw(config=config), era)
    assert fits(talk) and wakes(talk) == 0


def digest(value):
    return hashlib.sha256(json.dumps(value, separators=(",", ":")).encode()).hexdigest()


@pytest.fixture
def released(machine):
    """A configuration, and the database in which 0.1.0 has stored its server's list for a client of unknown era."""
    server = full_server()
    launch = {"Stdio": server | {"env": {}, "cwd": None}}
    fingerprint = digest([launch, False, "s", {"enabled": None, "disabled": []}])
    key = digest([fingerprint, [], [[str(FIXTURES)], [], None], "{}"])
    tools = [{"key": "echo", "entry": {"name": "echo", "inputSchema": {"type": "object"}}}]
    catalogue = {"instructions": None, "has_resources": False, "lists": [tools, [], [], []]}
    machine.state_dir.mkdir(0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(machine.state_dir / "napbox.db")) as database, database:
        database.executescript((FIXTURES / "format-1/database.sql").read_text())
        database.execute("INSERT INTO catalogues VALUES ('', ?, ?)", (key, json.dumps(catalogue)))
    return mcp_config(s=server)


def test_a_released_catalogue_stands_in_only_until_asking_costs_no_wake(raw, released, era):
    talk = Conversation(raw(config=released), era, {})
    assert talk.tool_names("s__") == ["s__echo"] and wakes(talk) == 0
    talk.call("bash", command="true")
    assert fits(talk)


def test_a_tool_that_a_stand_in_lacks_is_asked_for(raw, released):
    talk = Conversation(raw(config=released), "modern", {})
    assert talk.tool_names("s__") == ["s__echo"]
    assert text_of(talk.call(MODERN_ONLY)) == "[1, 2, 3]"
