"""The `plan` tool: the agent writes and reasons, and napbox keeps the record and the evidence."""

import pytest

from harness import wait_until
from harness.companion import COMPANION, MISSIONS, Agent, Operator
from harness.rest import Api


@pytest.fixture
def agent(serve):
    return Agent(serve(config=COMPANION))


def statuses(plan):
    return [step["status"] for step in plan["steps"]]


def test_the_toolset_is_off_by_default(serve, agent):
    tools = {"plan", "mission", "watch", "screen"}
    assert tools <= agent.box.tools().keys() and not tools & serve().tools().keys()


def test_a_plan_wakes_nothing_and_outlasts_its_process(serve, agent):
    made = agent.plan("create", goal="Tidy up", constraints="Keep the API", steps='["Look", {"title": "Act"}]')
    assert (made["state"], made["constraints"], statuses(made)) == ("planned", ["Keep the API"], ["pending"] * 2)
    assert agent.box.status()["wakes"] == 0
    agent.box.kill()
    assert Agent(serve(config=COMPANION)).plan("get", id=made["id"]) == made


def test_react_logs_what_was_observed_within_the_budget(agent):
    agent.plan("create", goal="Go", max_iterations=3, steps=[{"title": "Test", "run": "cat fix"}, "Report", "Rest"])
    failed = agent.plan("react", id=1, reason="See where we stand")
    observation = failed["last_run"]["steps"][0]["observation"]
    assert (failed["state"], observation["exit_code"]) == ("failed", 1) and "No such file" in observation["stderr"]
    agent.box.sh("seq 100000 > fix")
    agent.plan("react", id=1, reason="Make it")
    assert "names nothing to run" in agent.refusal("plan", "react", id=1, reason="Next")
    slow = {"tool": "bash", "arguments": {"command": "sleep 60", "timeout_ms": 100}}
    assert agent.plan("react", id=1, step=3, reason="Try", run=slow)["last_run"]["steps"][0]["observation"]["timed_out"]
    assert "used its 3 iterations" in agent.refusal("plan", "react", id=1, reason="More", run="true")
    assert "only the operator" in agent.refusal("plan", "revise", id=1, max_iterations=4)

    runs = agent.plan("history", id=1)["runs"]
    assert [run["reason"] for run in runs] == ["Try", "Make it", "See where we stand"]
    output = runs[1]["steps"][0]["observation"]["stdout"]
    assert output.startswith("1\n2\n") and output.endswith("100000\n") and len(output) < 7000
    agent.plan("mark", id=1, step=2, status="completed")
    reflection = agent.plan("reflect", id=1, outcome="All is well")["reflection"]
    assert reflection["facts"] == {"passed": [1], "failed": [3], "claimed_without_a_run": [2], "open": []}
    assert agent.plan("mark", id=1, step=3, status="completed")["facts"] == reflection["facts"]


def test_a_revision_keeps_unchanged_steps_and_needs_a_new_approval(http):
    server = http(config=COMPANION + "[companion]\nrequire_approval = true\n")
    agent, operator = Agent(server.connect()), Operator(server)
    agent.plan("create", goal="Go", needs_approval=False, steps=[{"title": name, "run": "true"} for name in "ab"])
    assert "approval" in agent.refusal("plan", "react", id=1, reason="Eager")
    operator.act("approve", id=1, revision=1)
    assert "approved with another" in agent.refusal("plan", "react", id=1, reason="Swap", run="false")
    agent.plan("react", id=1, reason="First")
    first, second = agent.plan("react", id=1, reason="Second")["steps"]
    revised = agent.plan("revise", id=1, steps=[second | {"run": "false"}, first], note="Stricter")
    assert [(step["id"], step["status"]) for step in revised["steps"]] == [(3, "pending"), (1, "completed")]
    assert revised["state"] == "awaiting_approval" and operator.refusal("approve", id=1, revision=1)[0] == 409

    operator.act("approve", id=1, revision=2)
    operator.act("set_goal", id=1, is_mission=False, goal="Mine", constraints=[], max_steps=2, needs_approval=True)
    assert agent.plan("get", id=1)["approved"]
    assert "the operator set the goal" in agent.refusal("plan", "revise", id=1, goal="Easier")
    assert "the operator's" in agent.refusal("plan", "delete", id=1)
    revisions = agent.plan("history", id=1)["revisions"]
    assert [(one["by"], one["note"]) for one in revisions] == [
        ("operator", None),
        ("agent", "Stricter"),
        ("agent", None),
    ]


def test_a_long_step_is_stopped_from_another_process_or_found_interrupted(serve, agent, machine):
    agent.plan("create", goal="Wait", steps=[{"title": "Sleep", "run": "touch began; sleep 600"}])
    assert agent.plan("react", id=1, reason="Once", wait_seconds=0)["state"] == "running"
    wait_until((machine.workspace_dir / "workdir/began").exists, "the step to begin")
    other = Agent(serve(config=COMPANION))
    assert "is running" in other.refusal("plan", "react", id=1, reason="Meanwhile")
    assert other.plan("stop", id=1)["state"] == "stopped"
    agent.plan("react", id=1, reason="Again", wait_seconds=0)
    wait_until(lambda: statuses(other.plan("get", id=1)) == ["in_progress"], "the step to begin again")
    agent.box.kill()
    plan = other.plan("get", id=1, wait_seconds=50)
    assert [plan["state"], plan["last_run"]["state"], *statuses(plan)] == ["interrupted"] * 3


def test_a_step_in_the_background_leaves_the_notice_of_a_loss_to_the_model(http):
    server = http(config=MISSIONS)
    agent, operator = Agent(server.connect()), Operator(server)
    agent.box.sh("true")
    agent.mission("create", goal="Go", steps=agent.project("p", work="true"))
    Api(server)["test"]("POST", "close")
    operator.act("run", id=1)
    wait_until(lambda: ("call", "code_project_run", "ok") in operator.timeline())
    assert "was put to sleep" in agent.box.call("bash", command="true").text


def test_bad_input_is_explained_and_changes_nothing(agent):
    plan = agent.plan("create", goal="Go", steps=["One"], max_steps=2)
    background = {"tool": "bash", "arguments": {"command": "true", "background": True}}
    for action, arguments, explanation in [
        ("fly", {}, "must be one of `create`"),
        ("create", {}, "`goal` is missing"),
        ("create", {"goal": "x" * 4001}, "may have 4000"),
        ("create", {"goal": "Go", "max_steps": 51}, "from 1 to 50"),
        ("create", {"goal": "Go", "parent_id": 9}, "no plan or mission 9"),
        ("get", {}, "needs the argument `id`"),
        ("get", {"id": 0}, "no plan or mission 0"),
        ("get", {"id": 2**40}, "too large"),
        ("get", {"id": 1, "wait_seconds": 301}, "up to 300"),
        ("revise", {"id": 1, "goal": "New", "steps": ["a", "b", "c"]}, "`max_steps` is 2"),
        ("revise", {"id": 1, "steps": ["a", {"title": " "}]}, "step 2: its title is empty"),
        ("revise", {"id": 1, "steps": [{"title": "a", "run": {"tool": "plan"}}]}, "cannot run `plan`"),
        ("revise", {"id": 1, "steps": [{"title": "a", "run": {"tool": "code_project_run"}}]}, "workbench toolset"),
        ("revise", {"id": 1, "steps": [{"title": "a", "run": background}]}, "in the background"),
        ("revise", {"id": 1, "approved": True}, "no argument `approved`"),
        ("react", {"id": 1, "run": "true"}, "`reason`"),
        ("mark", {"id": 1, "step": 5, "status": "failed"}, "no step 5"),
        ("mark", {"id": 1, "step": 1, "status": "great"}, "expected one of `pending`"),
    ]:
        assert explanation in agent.refusal("plan", action, **arguments), arguments
    assert agent.plan("get", id=1) == plan and len(agent.plan("list")["plans"]) == 1
    agent.plan("delete", id=1)
    assert agent.plan("create", goal="Anew")["id"] == 2
