"""What is stopped or locked elsewhere holds up only the calls that need it."""

import os
import re
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx2
import pytest

from harness import wait_until, write_skill
from harness.rest import Api
from harness.sandboxes import UNCONFINED, gateways
from harness.servers import mcp_config, scripted_server, toml


def test_calls_go_on_while_another_process_holds_the_databases_write_lock(http, machine):
    skills = write_skill(machine.root / "skills", "greet").parent
    # So short a period has each call record its use.
    server = http("--skills", skills, config='workspace.delete_after = "1s"')
    box, api = server.connect(), Api(server)
    # To deliver a skill is a write.
    box.call("skill", name="greet")
    box.sh("true")
    with closing(sqlite3.connect(machine.state_dir / "napbox.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with ThreadPoolExecutor(8) as threads:
            change = {"labels": {"a": "b"}}
            waiting = [threads.submit(api[f"w{number}"].send, "PUT", json=change) for number in range(8)]
            for _ in range(20):
                assert box.sh("sleep 0.02; echo warm") == "warm\n" and "Follow" in box.call("skill", name="greet").text
                assert api.client.get("/healthz").is_success
            # They would have been given up, had the calls above waited for the lock's timeout.
            assert not any(write.done() for write in waiting)
            other.execute("ROLLBACK")
            assert all(write.result().is_success for write in waiting)


def test_scripts_get_their_tools_although_the_first_call_was_cancelled(serve):
    box = serve("--prewarm", config=toml({"mcp": {"s": scripted_server(discovery="deferred")}}) + UNCONFINED)
    wait_until(lambda: box.status()["state"] == "awake")
    [gateway] = gateways(box)
    os.kill(gateway.pid, signal.SIGSTOP)
    first = box.start("bash", command="true")
    # Each round trip lets the host get further with the call, up to where it waits for the gateway.
    for _ in range(50):
        box.status()
    first.cancel()
    box.status()
    os.kill(gateway.pid, signal.SIGCONT)
    assert box.sh("napbox-gateway tools").strip().startswith("[")


def test_a_warm_call_sends_no_query_and_another_processs_change_holds_at_once(serve, cli, machine):
    skills = write_skill(machine.root / "skills", "greet").parent
    box = serve("--skills", skills, config=mcp_config(s=scripted_server(tools=["echo"])))

    def turns_of_the_reader():
        """Every query wakes this one thread."""
        threads = Path(f"/proc/{box.pid}/task").iterdir()
        [reader] = (thread for thread in threads if (thread / "comm").read_text() == "store-reader\n")
        return re.search(r"^voluntary_ctxt_switches.*", (reader / "status").read_text(), re.MULTILINE)[0]

    def work():
        assert box.sh("echo warm") == "warm\n"
        assert "Follow" in box.call("skill", name="greet").text
        assert not box.call("s__echo", text="warm").is_error

    def is_warm():
        before = turns_of_the_reader()
        for _ in range(20):
            work()
        return turns_of_the_reader() == before

    work()
    # The first calls leave records, which are read once more.
    wait_until(is_warm)
    assert cli("skills", "remove", "greet", "--skills", skills).stdout == "Removed greet.\n"
    assert box.call("skill", name="greet").is_error


def test_a_destroy_whose_caller_left_while_the_database_was_locked_erases_nothing_later(http, machine):
    api = Api(http())
    api["chat"].sh("echo old > old")
    # Otherwise the caller would leave while the sandbox is being stopped, before the destroy has begun.
    api["chat"]("POST", "close")
    with closing(sqlite3.connect(machine.state_dir / "napbox.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(httpx2.ReadTimeout):
            api["chat"].send("DELETE", timeout=1)
        other.execute("ROLLBACK")
    wait_until(lambda: not (machine.state_dir / "workspaces/chat/workdir/old").exists(), "the destroy to finish")
    api["chat"].sh("echo new > new")
    api["chat"]("POST", "close")
    assert api["chat"].sh("ls") == "new\n"
