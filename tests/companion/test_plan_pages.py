"""Plans, missions and watchers in a real browser: page and facts say what is so, and the operator has the last word."""

import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from harness import CHECKOUT, wait_until
from harness.companion import COMPANION, MISSIONS, Agent, Operator
from harness.pages import button, card, enter, screen_in
from harness.rest import Api

GATED = "touch began; until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def server(http):
    return http(config=MISSIONS)


@pytest.fixture
def agent(server):
    return Agent(server.connect())


def expect_plan(page, state, verdicts, tiles=None):
    expect(page.locator(".steps .verdict")).to_have_text(verdicts)
    expect(page.locator(".columns .card").first.locator("header .badge").last).to_have_text(state)
    if tiles:
        expect(page.locator(".fact strong")).to_have_text([str(count) for count in tiles])


def save(page, opener, **fields):
    button(page, opener).click()
    for label, value in fields.items():
        page.get_by_role("dialog").get_by_label(label).fill(value)
    button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_neither_a_claim_nor_a_revision_erases_a_failure(page, server, agent):
    agent.plan("create", goal="Go", steps=[{"title": "Test", "run": "exit 1"}])
    agent.plan("react", id=1, reason="Try")
    marked = agent.plan("mark", id=1, step=1, status="completed")
    assert marked["facts"] == {"passed": [], "failed": [1], "claimed_without_a_run": [], "open": []}
    assert (marked["state"], marked["steps"][0]["claim"]) == ("failed", "completed") and "keeps" in marked["note"]
    enter(page, server, "test/plans/1")
    expect_plan(page, "Failed", ["Failed"], [0, 1, 0, 0])
    expect(card(page, "Planner")).to_contain_text("The agent marked it completed")

    renamed = agent.plan("revise", id=1, steps=[marked["steps"][0] | {"title": "Check"}])
    assert renamed["facts"]["failed"] == [1]
    agent.plan("revise", id=1, steps=["Say that it works"])
    claimed = agent.plan("mark", id=1, step=2, status="completed")
    assert (claimed["state"], claimed["dropped_failures"][0]["title"]) == ("claimed_done", "Check")
    expect_plan(page, "Claimed done", ["Claimed, no run", "Failed, then dropped"])
    expect(card(page, "Planner").locator(".good")).to_have_count(0)
    page.get_by_role("link", name="All plans").click()
    expect(card(page, "Plans")).to_contain_text("1 failed and dropped")
    back = agent.plan("revise", id=1, steps=[{"title": "Again", "run": "exit 1"}])
    assert (back["facts"]["failed"], back["dropped_failures"]) == ([1], [])


def test_the_last_ten_dropped_failures_are_kept(agent):
    agent.plan("create", goal="Go", steps=[{"title": str(code), "run": f"exit {code}"} for code in range(1, 12)])
    for step in range(1, 12):
        agent.plan("react", id=1, step=step, reason="Try")
    assert [step["id"] for step in agent.plan("revise", id=1, steps=[])["dropped_failures"]] == [*range(2, 12)]


def test_a_step_passes_only_by_its_own_command(page, server, agent):
    agent.plan("create", goal="Go", steps=[{"title": "Test", "run": "cat fix"}, "Lint"])
    agent.plan("react", id=1, step=1, reason="Try")
    agent.plan("react", id=1, step=2, reason="Try", run="cat ./fix")
    for step in (1, 2):
        aside = agent.plan("react", id=1, step=step, reason="Look", run="ls")
        assert aside["facts"]["failed"] == [1, 2] and "not the step's own command" in aside["note"]
    enter(page, server, "test/plans/1")
    expect_plan(page, "Failed", ["Failed", "Failed"])
    expect(page.locator(".steps code")).to_have_text(["$ cat fix", "$ cat ./fix"])
    expect(card(page, "Agentic loop").locator(".badge")).to_have_text(["Side run", "Side run", "Failed", "Failed"])

    agent.box.sh("touch fix")
    for _ in range(2):
        agent.plan("react", id=1, reason="Mended")
    assert agent.plan("reflect", id=1, outcome="All is well")["reflection"]["outdated"] is False
    expect(card(page, "Reflection")).to_contain_text("All is well")
    expect_plan(page, "Done", ["Passed", "Passed"], [2, 0, 0, 0])
    agent.box.sh("rm fix")
    assert agent.plan("react", id=1, step=1, reason="Once more")["reflection"]["outdated"]
    expect_plan(page, "Failed", ["Failed", "Passed"], [1, 1, 0, 0])


def test_a_step_that_was_cut_short_has_not_failed(page, serve, dashboard, machine):
    agent, server = Agent(serve(config=COMPANION)), dashboard(config=COMPANION)
    agent.plan("create", goal="Go", steps=[{"title": name, "run": f"touch {name}; sleep 600"} for name in "abc"])
    enter(page, server, "test/plans/1")
    ends = [button(page, "Stop").click, lambda: Operator(server).act("sleep"), agent.box.kill]
    for step, (name, end) in enumerate(zip("abc", ends, strict=True), 1):
        agent.plan("react", id=1, step=step, reason="Wait", wait_seconds=0)
        wait_until((machine.workspace_dir / "workdir" / name).exists, "the step to begin")
        end()
        wait_until(lambda: Operator(server).page()["plans"][0]["state"] != "running", "the run to end")
    expect_plan(page, "Interrupted", ["Stopped", "Interrupted", "Interrupted"], [0, 0, 0, 3])
    expect(card(page, "Agentic loop").locator(".badge")).to_have_text(["Interrupted", "Interrupted", "Stopped"])


def test_saving_limits_leaves_the_goal_and_a_newer_goal_is_not_replaced_unseen(page, server, agent):
    agent.plan("create", goal="First", constraints=["Two\nlines"], steps=["Work"])
    enter(page, server, "test/plans/1")
    button(page, "Goal and limits").click()
    agent.plan("revise", id=1, goal="Second")
    page.get_by_label("Step limit").fill("5")
    button(page, "Save").click()
    expect(card(page, "Planner")).to_contain_text("at most 5 steps")
    plan = agent.plan("get", id=1)
    assert (plan["goal"], plan["constraints"], plan["set_by_operator"]) == ("Second", ["Two\nlines"], False)
    assert "the operator set the limits" in agent.refusal("plan", "revise", id=1, max_steps=4)

    button(page, "Goal and limits").click()
    agent.plan("revise", id=1, goal="Third")
    page.get_by_role("dialog").get_by_label("Goal").fill("Mine")
    button(page, "Save").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text('changed meanwhile, to "Third"')
    assert agent.plan("get", id=1)["goal"] == "Third"
    button(page, "Save").click()
    expect(page.locator(".goal")).to_have_text("Mine")
    assert "the operator set the goal" in agent.refusal("plan", "revise", id=1, goal="Fourth")


def test_the_agent_neither_deletes_a_held_plan_nor_lowers_its_budget_below_what_is_used(page, server, agent):
    agent.plan("create", goal="Go", steps=[{"title": "a", "run": "true"}])
    for _ in range(2):
        agent.plan("react", id=1, step=1, reason="Try")
    assert "has used 2 iterations" in agent.refusal("plan", "revise", id=1, max_iterations=1)
    agent.plan("revise", id=1, max_iterations=2)
    enter(page, server, "test/plans/1")
    button(page, "Hold for approval").click()
    expect(page.get_by_text("awaits your approval")).to_be_visible()
    assert "only the operator can delete" in agent.refusal("plan", "delete", id=1)
    expect(card(page, "Agentic loop")).to_contain_text("2 of 2 iterations")


def test_an_approval_that_the_configuration_requires_is_not_seen_to_be_waived(page, http):
    server = http(config=COMPANION + "[companion]\nrequire_approval = true\n")
    Agent(server.connect()).plan("create", goal="Go")
    enter(page, server, "test/plans/1")
    button(page, "Goal and limits").click()
    page.get_by_label("Each revision needs my approval").uncheck()
    button(page, "Save").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("require_approval")


def test_a_schedule_is_the_operators_or_is_approved_with_its_mission(page, server, agent):
    agent.mission("create", goal="Go", steps=agent.project("p", work="true"), needs_approval=True)
    Operator(server).act("approve", id=1, revision=1)
    assert agent.mission("schedule", id=1, every="2h")["state"] == "awaiting_approval"
    assert Operator(server).refusal("approve", id=1, revision=1)[0] == 409
    enter(page, server, "test/missions/1")
    expect(page.get_by_text("Once approved, it runs every 2 h.")).to_be_visible()
    expect(card(page, "Schedule")).to_contain_text("skipped until you approve")
    button(page, "Approve").click()
    expect(card(page, "Schedule")).to_contain_text("Next turn in")

    save(page, "Change", **{"Run every": "1h 5m"})
    expect(card(page, "Schedule")).to_contain_text("Every 1 h 5 min")
    for action, arguments in [("schedule", {"every": "1s"}), ("schedule", {}), ("pause", {}), ("unschedule", {})]:
        assert "the operator set the schedule" in agent.refusal("mission", action, id=1, **arguments)
    button(page, "Pause").click()
    expect(card(page, "Schedule")).to_contain_text("Paused by you")
    save(page, "Change", **{"Run every": "1d 1m"})
    expect(card(page, "Schedule")).to_contain_text("Every 1 day 1 min")
    save(page, "Change")
    schedule = agent.mission("get", id=1)["schedule"]
    assert (schedule["every_ms"], schedule["paused_by"]) == (86_460_000, "operator")

    Api(server)["copy"]("POST", "import", content=Api(server)["test"].send("GET", "export").content)
    page.goto(f"{server.origin}/#/copy/missions/1")
    expect(card(page, "Schedule")).to_contain_text("Paused since it was imported")


def test_the_agent_cannot_stop_the_operators_run_and_a_hold_stops_its_next_step(page, server, agent, tmp_path):
    agent.mission("create", goal="Go", steps=agent.project("p", first=GATED, second="touch second"))
    enter(page, server, "test/missions/1")
    button(page, "Run").click()
    [began] = wait_until(lambda: list(tmp_path.glob("projects/**/began")), "the first step")
    assert "the operator started this run" in agent.refusal("mission", "stop", id=1)
    button(page, "Hold for approval").click()
    wait_until(lambda: agent.mission("get", id=1)["needs_approval"], "the hold")
    began.with_name("go").touch()
    expect_plan(page, "Awaiting approval", ["Passed"])
    expect(card(page, "Runs").locator("summary")).to_contain_text("started by you")
    assert not began.with_name("second").exists()


def test_a_pause_keeps_its_reason(page, server, agent, tmp_path):
    agent.mission("create", goal="Go", steps=agent.project("p", work="cat fix"))
    agent.mission("schedule", id=1, every="1s")
    wait_until(lambda: agent.mission("get", id=1)["schedule"]["paused_by"], "the pause")
    next(tmp_path.glob("projects/**/work.sh")).with_name("fix").touch()
    assert agent.mission("run", id=1, wait_seconds=50)["state"] == "done"
    assert "still paused" in agent.mission("schedule", id=1, every="1h")["note"]
    enter(page, server, "test/missions/1")
    expect(card(page, "Schedule")).to_contain_text("Every 1 hPaused after 2 failures in a row")


def test_a_schedule_that_no_process_keeps_says_so(page, serve, dashboard):
    agent = Agent(serve(config=MISSIONS))
    serve("--workspace", "other", config=MISSIONS)
    agent.mission("create", goal="Go", steps=agent.project("p", work="true"))
    agent.mission("schedule", id=1, every="1h")
    enter(page, dashboard(config=MISSIONS), "test/missions/1")
    expect(card(page, "Schedule")).to_contain_text("Next turn in")
    agent.box.kill()
    expect(card(page, "Schedule")).to_contain_text("no running napbox keeps this schedule")
    page.get_by_role("link", name="All missions").click()
    expect(card(page, "Missions")).to_contain_text("every 1 h, no server")


def test_a_watcher_is_shown_with_its_own_folder_by_a_process_with_another(page, serve, dashboard, tmp_path):
    for name in ("app", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.py").touch()
    agent = Agent(serve("--project", tmp_path / "app", config=COMPANION))
    agent.watch("add")
    serve("--project", tmp_path / "other", config=COMPANION)
    enter(page, dashboard("--project", tmp_path / "other", config=COMPANION), "test/watchers")
    expect(card(page, "Watchers").locator("strong")).to_have_text(str(tmp_path / "app"))
    expect(card(page, "Changes")).to_contain_text("not every watcher can look")
    assert agent.watch("changes")["events"] == []
    for number in range(201):
        (tmp_path / "app" / str(number)).touch()
    assert {change["event"] for change in agent.watch("changes")["events"]} == {"added"}
    expect(card(page, "Changes")).to_contain_text("The last 200 of 201")


def test_the_records_of_the_first_release_open_and_are_corrected_by_their_runs(page, http, machine):
    machine.state_dir.mkdir()
    with closing(sqlite3.connect(machine.state_dir / "napbox.db")) as database:
        for name in ("database.sql", "companion.sql"):
            database.executescript((CHECKOUT / "tests/fixtures/format-1" / name).read_text())
    server = http(config=MISSIONS)
    api, agent = Api(server), Agent(server.connect())
    assert "the operator set the schedule" in agent.refusal("mission", "unschedule", id=2)
    api["copy"]("POST", "import", content=api["test"].send("GET", "export").content)
    for workspace in ("test", "copy"):
        enter(page, server, f"{workspace}/plans/1")
        expect_plan(page, "Failed", ["Failed", "Failed", "Stopped", "Passed", "Claimed, no run"], [1, 2, 1, 1])
        page.goto(f"{server.origin}/#/{workspace}/watchers")
        expect(card(page, "Changes")).to_contain_text("Addedseen")
        page.goto(f"{server.origin}/#/{workspace}/screen")
        expect(screen_in(page).locator(".selected")).to_have_text("B")
    page.goto(f"{server.origin}/#/test/missions/2")
    expect(card(page, "Schedule")).to_contain_text("Paused after repeated failures")
