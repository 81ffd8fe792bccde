"""Missions in a cluster: their steps are commands, and each turn of a schedule happens once."""

import json

from harness import wait_until
from harness.companion import COMPANION, MISSIONS, Agent, Operator
from harness.rest import Api

CONFIG = COMPANION + '[companion]\nmin_interval = "1s"\n'


def stored_runs(stores, workspace):
    """Read from the database, since a request would give the workspace a holder."""
    where = f"workspace = '{workspace}' AND shelf = 'runs/1' AND number > 0"
    return [json.loads(body) for body in stores.sql(f"SELECT body FROM napbox.documents WHERE {where} ORDER BY number")]


def test_each_turn_runs_once_through_a_handover_and_a_death(cluster, stores):
    service = cluster(config=CONFIG)
    agent = Agent(Api(service)["chat"].mcp.connect())
    agent.mission("create", goal="Count", steps=[{"title": "a", "run": "echo turn >> log; wc -l < log"}])
    agent.mission("schedule", id=1, every="1s")

    def passed():
        return [run for run in stored_runs(stores, "chat") if run["state"] == "passed"]

    def await_two_more():
        wanted = len(passed()) + 2
        wait_until(lambda: len(passed()) >= wanted, "two more turns")

    await_two_more()
    assert service.holder("chat").stop() == 0
    await_two_more()
    (dead := service.holder("chat")).kill()
    service.outwait(dead)
    await_two_more()

    agent = Agent(Api(service)["chat"].mcp.connect())
    agent.mission("unschedule", id=1)
    agent.mission("get", id=1, wait_seconds=60)
    runs = stored_runs(stores, "chat")
    turns = [run["trigger"]["schedule"]["due_ms"] for run in runs]
    assert turns == sorted(set(turns)) and {(turn - turns[0]) % 1000 for turn in turns} == {0}
    assert [run["state"] for run in runs if run["state"] != "passed"] in ([], ["interrupted"])
    counts = [int(run["steps"][0]["observation"]["stdout"]) for run in passed()]
    assert counts == sorted(set(counts)), "what a run wrote was lost"
    assert counts[-1] == int(agent.box.sh("wc -l < log")) <= len(runs)
    assert Operator(service, "chat").tab("missions")["has_scheduler"]


def test_a_run_whose_replica_dies_is_interrupted_and_not_repeated(cluster, stores):
    service = cluster(config=CONFIG, replicas=2)
    agent = Agent(Api(service)["chat"].mcp.connect())
    steps = [{"title": "a", "run": "echo once >> log"}, {"title": "b", "run": "test -e go || sleep 600"}]
    agent.mission("create", goal="Wait", steps=steps)
    agent.mission("run", id=1, wait_seconds=0)
    wait_until(lambda: len(stored_runs(stores, "chat")[0]["steps"]) == 2, "the second step")
    (dead := service.holder("chat")).kill()
    service.outwait(dead)

    agent = Agent(Api(service)["chat"].mcp.connect())
    history = agent.mission("history", id=1)
    assert [run["state"] for run in history["runs"]] == ["interrupted"] and "all, part or none" in history["note"]
    agent.box.sh("touch go")
    assert agent.mission("resume", id=1)["state"] == "done" and agent.box.sh("cat log") == "once\n"


def test_a_long_run_makes_way_for_the_requests_that_wait_for_a_handover(cluster):
    service = cluster(config=CONFIG + '[http]\nshutdown_timeout = "60s"\n', replicas=2)
    chat = Api(service)["chat"]
    agent = Agent(chat.mcp.connect())
    agent.mission("create", goal="Wait", steps=[{"title": "a", "run": "touch began; sleep 600"}])
    agent.mission("run", id=1, wait_seconds=0)
    agent.mission("schedule", id=1, every="1d")
    stopped = agent.mission("stop", id=1)
    assert stopped["last_run"]["state"] == "stopped" and "schedule goes on" in stopped["note"]
    chat.sh("rm -f began")
    agent.mission("run", id=1, wait_seconds=0)
    wait_until(lambda: chat.sh("ls") == "began\n", "the step")

    leaving, [other] = service.holder("chat"), service.others("chat")
    Api(leaving)["idle"]("PUT")
    leaving.process.terminate()
    wait_until(lambda: service.holder("idle") is not leaving, "the hand-over to begin")
    # The old holder would take this after 20 s, and cut a longer command short.
    assert Api(other)["chat"].sh("ls") == "began\n" and service.holder("chat") is other
    runs = Agent(Api(other)["chat"].mcp.connect()).mission("history", id=1)["runs"]
    assert [run["state"] for run in runs] == ["interrupted", "stopped"]


def test_a_turn_waits_for_the_storage_and_a_want_of_sandboxes_pauses_nothing(cluster, stores):
    config = CONFIG + "max_failures = 1\n"
    first = cluster(config=config, replicas=1)
    agent = Agent(Api(first)["chat"].mcp.connect())
    agent.box.sh("echo kept > file")
    agent.mission("create", goal="Read", steps=[{"title": "a", "run": "cat file"}])
    agent.mission("schedule", id=1, every="1d")
    assert first.stop() == 0

    def make_due():
        early = "regexp_replace(body, '\"next_ms\":[0-9]+', '\"next_ms\":0')"
        stores.sql(f"UPDATE napbox.documents SET due_ms = 0, body = {early} WHERE shelf = 'schedules' AND number = 1")

    def ended():
        return [run["state"] for run in stored_runs(stores, "chat") if run["state"] != "running"]

    [replica] = cluster(config=config, replicas=1, relayed=True).running
    replica.storage.cut()
    make_due()
    wait_until(lambda: "cannot start mission 1" in replica.stderr, "the failed fetch")
    assert not stored_runs(stores, "chat")
    replica.storage.mend()
    assert wait_until(ended, "the turn") == ["passed"]
    assert replica.stop() == 0

    broken = cluster(config=config + '[sandbox]\nsetup = ["false"]\n', replicas=1)
    make_due()
    wait_until(lambda: ended() == ["passed", "failed"], "a turn without a sandbox")
    schedule = Agent(Api(broken)["chat"].mcp.connect()).mission("get", id=1)["schedule"]
    assert (schedule["paused_by"], schedule["failures_in_a_row"]) == (None, 0)


def test_a_mission_that_has_moved_opens_and_runs_only_what_its_new_place_has(cluster, http):
    alone, shared = Api(http(config=MISSIONS)), Api(cluster(config=CONFIG, replicas=1))
    agents = [Agent(api["own"].mcp.connect()) for api in (alone, shared)]
    agents[0].mission("create", goal="Go", steps=agents[0].project("p", first="true"))
    agents[1].mission("create", goal="Go", steps=[{"title": "a", "run": "touch ran"}])

    for source, target, refusal in [(alone, shared, "a cluster has no"), (shared, alone, "no shell command")]:
        target["moved"]("POST", "import", content=source["own"].send("GET", "export").raise_for_status().content)
        agent = Agent(target["moved"].mcp.connect())
        operator = Operator(target.server, "moved")
        operator.act("schedule", id=1, every="1s")
        operator.act("approve", id=1, revision=agent.mission("get", id=1)["revision"])
        assert refusal in agent.refusal("mission", "run", id=1)

        def skipped(agent=agent):
            return agent.mission("get", id=1)["schedule"]["skipped"]

        before = skipped()
        wait_until(lambda before=before: skipped() > before, "a skipped turn")
        assert agent.mission("history", id=1)["runs"] == []
