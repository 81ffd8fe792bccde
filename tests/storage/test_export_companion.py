"""The companion's records in an export: they come back, with nothing granted and nothing running."""

import gzip
import io
import json
import tarfile

import pytest

from harness import wait_until
from harness.archives import Entry, link, write_tar
from harness.companion import MISSIONS, Agent, Operator
from harness.rest import Api

DOCUMENTS = "documents.jsonl"


@pytest.fixture
def api(http):
    return Api(http(config=MISSIONS))


def agent_of(workspace):
    workspace("PUT", json={"owner": "ada"})
    return Agent(workspace.mcp.connect())


def export(workspace):
    return workspace.send("GET", "export").raise_for_status().content


def test_plans_watchers_and_screens_come_back_without_the_screens_key(api, machine):
    first, second = agent_of(api["first"]), agent_of(api["second"])
    first.plan("create", goal="Go", steps=[{"title": "a", "run": "echo ran"}, "b"])
    first.plan("react", id=1, reason="To see")
    first.plan("create", goal="Deleted")
    first.plan("delete", id=2)
    first.watch("add")
    first.box.sh("touch seen")
    cursor = first.watch("changes")["cursor"]
    key = first.screen("show", html="<p>Hello</p>")["url"].partition("#")[2]
    click = {"screen_id": 1, "choice": "a", "text": "", "selected": True, "selection": ["a"]}
    api.client.post("/screens/first/clicks", json={"key": key, "click": click}).raise_for_status()
    for goal in ("Replaced", "Gone"):
        second.plan("create", goal=goal)

    archive = export(api["first"])
    assert key.encode() not in gzip.decompress(archive)
    api["second"]("POST", "import", content=archive)
    for action in ({"action": "get", "id": 1}, {"action": "list"}):
        assert second.use("plan", **action) == first.use("plan", **action)
    assert second.plan("create", goal="Next")["id"] == 3
    assert second.watch("changes") == first.watch("changes") and not second.watch("changes", cursor=cursor)["events"]
    screen = Operator(api.server, "second").tab("screen")
    assert screen["key"] != key and [event["choice"] for event in screen["clicks"]] == ["a"]
    shown = api.client.post("/screens/second/current", json={"key": screen["key"], "version": 0}).json()
    assert shown["html"] == "<p>Hello</p>"
    assert json.loads((machine.state_dir / "workspaces/second/screen/events").read_text())["choice"] == "a"


def test_a_mission_arrives_paused_unapproved_and_not_running(api):
    first, second = agent_of(api["first"]), agent_of(api["second"])
    steps = first.project("p", slow="sleep 600")
    first.mission("create", goal="Approved", steps=steps, needs_approval=True)
    first.mission("create", goal="Needs no approval", steps=steps)
    first.mission("schedule", id=1, every="1s")
    Operator(api.server, "first").act("approve", id=1, revision=2)
    wait_until(lambda: (first.mission("get", id=1)["last_run"] or {}).get("steps"), "a run")
    api["second"]("POST", "import", content=export(api["first"]))

    assert first.mission("get", id=1)["approved"] and first.mission("get", id=1)["state"] == "running"
    mission = second.mission("get", id=1)
    assert (mission["schedule"]["paused_by"], mission["last_run"]["state"]) == ("operator", "interrupted")
    for number in (1, 2):
        assert second.mission("get", id=number)["state"] == "awaiting_approval"
        assert "operator's approval" in second.refusal("mission", "run", id=number)
    assert "the operator paused" in second.refusal("mission", "schedule", id=1)
    operator = Operator(api.server, "second")
    operator.act("approve", id=1, revision=2)
    operator.act("schedule", id=1)
    wait_until(lambda: second.mission("get", id=1)["state"] == "running", "the operator's word to count")


@pytest.fixture
def forge(api, tmp_path):
    """Imports a real export into `second`, with changes to the records of some shelves and with more rows."""
    first = agent_of(api["first"])
    first.mission("create", goal="Go", steps=first.project("p", ok="true"))
    first.mission("schedule", id=1, every="1h")
    first.watch("add", project="p")
    first.screen("show", html="<p>Hello</p>")
    with tarfile.open(fileobj=io.BytesIO(export(api["first"]))) as archive:
        manifest, lines = (archive.extractfile(name).read() for name in ("napbox-workspace.json", DOCUMENTS))

    def forge(*more, entry=None, **changes):
        rows = [json.loads(line) for line in lines.splitlines()]
        for row in rows:
            if row["number"] and row["shelf"] in changes:
                row |= {"body": row["body"] | changes[row["shelf"]], "due_ms": 0}
        entry = entry or Entry(DOCUMENTS, "".join(json.dumps(row) + "\n" for row in [*rows, *more]))
        packed = write_tar(tmp_path / "forged", [Entry("napbox-workspace.json", manifest), entry]).read_bytes()
        return api["second"].send("POST", "import", content=packed)

    return forge


def test_an_archive_grants_nothing(api, forge, machine):
    (kept := machine.state_dir / "kept").touch()
    running = {"plan_id": 1, "run_id": 1, "lease": str(kept), "is_stopping": False}
    forge(
        {"shelf": "active-runs", "number": 1, "body": running},
        {"shelf": "attendants", "number": 1, "body": {"number": 1, "lease": str(kept), "servers": []}},
        plans={"needs_approval": False, "approved_revision": 1, "projects": "operators"},
        schedules={"paused_by": None, "next_ms": 0, "every_ms": 0},
        watchers={"projects": "operators"},
        screen={"key": "chosen"},
    ).raise_for_status()
    second = agent_of(api["second"])
    mission = second.mission("get", id=1)
    assert (mission["state"], mission["schedule"]["paused_by"]) == ("awaiting_approval", "operator")
    assert api.client.post("/screens/second/current", json={"key": "chosen", "version": 0}).status_code == 403
    assert b"operators" + b'"' not in gzip.decompress(export(api["second"])).replace(b"is_operators", b"")
    assert Operator(api.server, "second").page() and kept.exists()


def test_records_that_napbox_could_not_have_made_are_refused(api, forge):
    second = agent_of(api["second"])
    second.plan("create", goal="Stay")
    step = {"id": 1, "title": "a", "status": "pending", "run": {"tool": "write", "arguments": {}}, "evidence": None}
    for answer, named in [
        (forge(plans={"parent_id": 1}), "its parent"),
        (forge(plans={"id": 7}), "its id"),
        (forge(plans={"revision": 2**32 - 1}), "limits"),
        (forge(plans={"steps": [step]}), "cannot run `write`"),
        (forge(plans={"goal": 1}), "record 1 of `plans`"),
        (forge({"shelf": "plans", "number": 0, "body": 0}), "last number"),
        (forge({"shelf": "grants", "number": 1, "body": {}}), "`grants`"),
        (forge(entry=Entry(DOCUMENTS, "{")), "line 1"),
        (forge(entry=link(DOCUMENTS, "napbox-workspace.json")), "is not a file"),
    ]:
        assert answer.status_code == 400 and named in answer.text, answer.text
    assert second.plan("get", id=1)["goal"] == "Stay"
