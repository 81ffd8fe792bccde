"""`GET /v1/usage`. That it holds on every backend is in the backends' contract."""

import signal
import os
import sqlite3
import time
from contextlib import closing

import pytest

from harness.rest import Api, failed, succeeded
from harness.support import wait_until
from harness.usage import BURNED, burn

NOTHING = {"wakes": 0, "awake_seconds": 0, "cpu_seconds": 0, "bytes_stored": 0}
MIB = 1 << 20


def usage(api, **query):
    return succeeded(api.client.get("/v1/usage", params=query))


def rows(api, *fields, **query):
    return [tuple(row[field] for field in fields) for row in usage(api, **query)["usage"]]


def stored(machine, column):
    with closing(sqlite3.connect(f"file:{machine.state_dir}/napbox.db?mode=ro", uri=True)) as database:
        return database.execute(f"SELECT {column} FROM usage").fetchone()[0]


def test_usage_goes_by_workspace_and_owner_and_outlasts_both_restart_and_deletion(http, machine):
    api = Api(first := http())
    assert usage(api) == {"usage": [], "total": NOTHING, "next_cursor": None}
    for name, owner in {"a": "ann", "b": "ann", "c": "bob", "talker": "ann"}.items():
        api[name]("PUT", json={"owner": owner})
    api["a"].sh(f"head -c {2 * MIB} /dev/urandom > big; ln big twin; truncate -s 1G sparse; ln -s /usr away")
    api["a"]("POST", "close")
    for name in "abc":
        api[name].sh(f"head -c {MIB} /dev/urandom > ~/more")
    assert rows(api, "workspace", "owner", "wakes") == [("a", "ann", 2), ("b", "ann", 1), ("c", "bob", 1)]
    assert [size // MIB for (size,) in rows(api, "bytes_stored", owner="ann")] == [3, 1]
    assert first.stop() == 0

    api = Api(http())
    before = usage(api, owner="ann")["total"]
    assert before["wakes"] == 3 and before["awake_seconds"] > 0 and before["bytes_stored"] // MIB == 4
    moment = time.time()
    succeeded(api.client.delete("/v1/workspaces", params={"owner": "ann"}))
    assert usage(api, owner="ann")["total"] == before | {"bytes_stored": 0}
    assert usage(api, owner="ann", until=moment)["total"] == before
    api["a"]("PUT", json={"owner": "bob"})
    api["a"].sh("true")
    assert rows(api, "owner", "wakes", workspace="a") == [("ann", 2), ("bob", 1)]
    assert rows(api, "wakes", "bytes_stored", workspace="a", owner="ann") == [(2, 0)]

    page = usage(api, limit=1)
    assert (len(page["usage"]), page["next_cursor"], page["total"]["wakes"]) == (2, "a", 5)
    assert rows(api, "workspace", cursor="a") == [("b",), ("c",)]
    assert stored(machine, "sum(workspace_id = 'talker')") == 0


def test_what_is_uploaded_or_imported_counts_without_a_wake(http):
    api = Api(first := http())
    api["a"]("PUT", "files/one", content=os.urandom(MIB))
    assert [(wakes, size // MIB) for wakes, size in rows(api, "wakes", "bytes_stored")] == [(0, 1)]
    api["a"]("PUT", "files/two", content=os.urandom(2 * MIB))
    api["b"]("POST", "import", content=api["a"].send("GET", "export").content)
    api["a"]("DELETE", "files/one")
    api["gone"]("PUT", "files/one", content=os.urandom(MIB))
    api["gone"]("DELETE")
    assert first.stop() == 0
    assert [(name, size // MIB) for name, size in rows(Api(http()), "workspace", "bytes_stored")] == [
        ("a", 2),
        ("b", 3),
    ]


def test_periods_add_up(http):
    api = Api(http())
    start = time.time() - 1
    api["chat"].sh(burn())
    middle = time.time()
    api["chat"]("POST", "close")
    whole, early, late = (usage(api, **query)["total"] for query in ({}, {"until": middle}, {"since": middle}))
    for field in ("wakes", "awake_seconds", "cpu_seconds"):
        assert early[field] > 0 and early[field] + late[field] == pytest.approx(whole[field], abs=0.01)
    assert usage(api, until=start)["usage"] == []
    assert usage(api, since="2999-01-01T00:00:00Z")["total"] == NOTHING | {"bytes_stored": whole["bytes_stored"]}


def test_a_kill_loses_only_what_was_not_yet_recorded(http, machine):
    api = Api(first := http())
    api["chat"].sh(f"head -c {MIB} /dev/urandom > big; {burn()}")
    wait_until(lambda: (stored(machine, "sum(cpu_ms)") or 0) >= 1000 * BURNED, "the usage to be recorded unasked")
    first.stop(signal.SIGKILL)
    total = usage(Api(http()))["total"]
    assert total["wakes"] == 1 and total["cpu_seconds"] >= BURNED and total["awake_seconds"] > 0


def test_wrong_queries_and_workspace_tokens_are_refused(http):
    api = Api(http())
    wrong = [{"since": "today"}, {"since": 2, "until": 1}, {"workspace": "a/b"}, {"limit": 0}, {"user": "ann"}]
    for query in wrong:
        assert failed(api.client.get("/v1/usage", params=query))[0] == 400, query
    assert failed(api["chat"].with_own_token().api.client.get("/v1/usage", params={"workspace": "chat"}))[0] == 403
