"""The `mission` tool, schedules and `napbox tick`, against the real workbench."""

import itertools
import time

import pytest

from harness import wait_until
from harness.companion import COMPANION, MISSIONS, Agent


@pytest.fixture
def agent(serve):
    return Agent(serve(config=MISSIONS))


def runs_of(agent, mission):
    """Those that have ended, the oldest first."""
    return [run for run in agent.mission("history", id=mission, limit=50)["runs"] if run["state"] != "running"][::-1]


def test_a_mission_stops_at_a_failure_and_resumes_from_it(agent, tmp_path):
    steps = agent.project("p", first="echo first >> log", second="cat fix", greet='echo "hello $1"')[:2]
    agent.use(
        "code_project_promote_tool",
        name="p",
        tool_name="greet",
        description="Greets",
        input_schema={"type": "object", "properties": {"who": {"type": "string"}}},
        run={"entry": "greet.sh", "argv": ["{who}"]},
        tests=[{"name": "greets", "args": {"who": "you"}, "expect": {"stdout_contains": "hello you"}}],
    )
    call = {"tool": "tool_foundry_call", "arguments": {"name": "greet", "arguments": {"who": "Ada"}}}
    agent.mission("create", goal="All three", steps=[*steps, {"title": "greet", "run": call}])
    failed = agent.mission("run", id=1)
    assert (failed["state"], failed["facts"]["failed"], failed["facts"]["open"]) == ("failed", [2], [3])
    assert "from its runs alone" in agent.refusal("plan", "mark", id=1, step=2, status="completed")

    (tmp_path / "projects/p/fix").write_text("mended")
    done = agent.mission("resume", id=1)
    observations = [step["observation"] for step in done["last_run"]["steps"]]
    assert done["state"] == "done" and [seen["stdout"] for seen in observations] == ["mended", "hello Ada\n"]
    assert agent.use("code_run_info", run_id=observations[0]["run_id"])["exit_code"] == 0
    assert (tmp_path / "projects/p/log").read_text() == "first\n"
    assert [(run["trigger"], run["state"]) for run in agent.mission("activity")["runs"]] == [
        ("resume", "passed"),
        ("run", "failed"),
    ]
    assert "no step to resume" in agent.refusal("mission", "resume", id=1)
    assert agent.box.status()["wakes"] == 0


def test_lineage(agent):
    for parent in (None, 1, 2, 1, None):
        agent.mission("create", goal="Go", parent_id=parent)
    lineage = agent.mission("lineage", id=2)
    assert (lineage["ancestors"], lineage["children"]) == ([1], [3])
    assert [member["id"] for member in lineage["family"]] == [1, 2, 3, 4]
    agent.mission("delete", id=2)
    assert agent.mission("lineage", id=1)["children"] == [3, 4]


def test_two_processes_fire_a_schedule_once_for_each_interval(agent, http, tmp_path):
    http(config=MISSIONS)
    agent.mission("create", goal="Count", steps=agent.project("p", count="echo ran >> log"))
    first = agent.mission("schedule", id=1, every="1s")["schedule"]["next_ms"]
    wait_until(lambda: len(runs_of(agent, 1)) >= 3, "three runs")
    agent.mission("pause", id=1)
    agent.mission("get", id=1, wait_seconds=50)
    runs = runs_of(agent, 1)
    turns = [(run["trigger"]["schedule"]["due_ms"] - first) / 1000 for run in runs]
    assert turns == sorted({int(turn) for turn in turns})
    assert {run["state"] for run in runs} == {"passed"}
    log = tmp_path / "projects/p/log"
    assert log.read_text() == "ran\n" * len(runs)
    agent.mission("schedule", id=1)
    agent.box.kill()
    wait_until(lambda: log.read_text().count("ran") > len(runs), "the other process to carry on alone")


def test_a_schedule_never_overlaps_and_pauses_after_repeated_failures(agent, tmp_path):
    steps = agent.project("p", slow="until [ -e go ]; do sleep 0.05; done; exit 1")
    agent.mission("create", goal="Fail slowly", steps=steps)
    agent.mission("schedule", id=1, every="1s")
    wait_until(lambda: agent.mission("get", id=1)["schedule"]["skipped"], "a turn to be skipped")
    assert len(agent.mission("history", id=1)["runs"]) == 1
    (tmp_path / "projects/p/go").touch()
    assert wait_until(lambda: agent.mission("get", id=1)["schedule"]["paused_by"], "the pause") == "failures"
    runs = runs_of(agent, 1)
    assert [run["state"] for run in runs] == ["failed", "failed"]
    assert all(earlier["ended_ms"] <= later["began_ms"] for earlier, later in itertools.pairwise(runs))
    schedule = agent.mission("schedule", id=1)["schedule"]
    assert (schedule["paused_by"], schedule["failures_in_a_row"], schedule["every_ms"]) == (None, 0, 1000)


def test_tick_runs_what_fell_due_while_no_server_ran(agent, cli, serve):
    good, bad = agent.project("p", good="true", bad="false")
    for step, every in [(good, "2s"), (bad, "2s"), (good, "1d")]:
        agent.mission("schedule", id=agent.mission("create", goal="Go", steps=[step])["id"], every=every)
    due_ms = agent.mission("get", id=2)["schedule"]["next_ms"]
    agent.box.kill()
    wait_until(lambda: time.time() * 1000 > due_ms, "the turn")
    ticked = cli("tick", config=MISSIONS)
    assert sorted(ticked.stdout.splitlines()) == ["test: mission 1 passed", "test: mission 2 did not pass"]
    assert ticked.returncode == 1
    reader = Agent(serve(config=COMPANION))
    assert [mission["state"] for mission in reader.mission("list")["missions"]] == ["planned", "failed", "done"]
    refused = cli("tick")
    assert refused.returncode == 1 and "--config" in refused.stderr


def test_bad_missions_and_schedules_are_explained(agent):
    assert "no shell command" in agent.refusal("mission", "create", goal="Go", steps=[{"title": "a", "run": "true"}])
    assert "needs `run`" in agent.refusal("mission", "create", goal="Go", steps=["Think"])
    missing = {"tool": "code_project.run", "arguments": {"name": "gone", "entry": "a.sh"}}
    agent.mission("create", goal="Go", steps=[{"title": "a", "run": missing}])
    assert "gone" in agent.mission("run", id=1)["last_run"]["steps"][0]["observation"]["error"]
    for every, explanation in [(None, "is missing"), ("10ms", "from 1s"), ("2y", "to a year"), ("30", "its unit")]:
        assert explanation in agent.refusal("mission", "schedule", id=1, every=every)
    assert "mission 1 has no schedule" in agent.refusal("mission", "pause", id=1)
    assert "no plan or mission 9" in agent.refusal("mission", "pause", id=9)
    agent.plan("create", goal="Think")
    assert "only a mission" in agent.refusal("mission", "schedule", id=2, every="1h")
