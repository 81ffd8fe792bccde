"""Owners share the sandbox slots and the workbench's turns, and the workbench's quota outlasts a process."""

from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from harness import PATIENCE, wait_until
from harness.rest import Api
from harness.workbench import create, done, output, refused, run, workbench_config

WAITS = "until test -e go; do sleep 0.05; done"


@pytest.fixture
def background():
    pool = ThreadPoolExecutor(80)
    yield pool.submit
    # What a failed test leaves waiting ends with its server.
    pool.shutdown(wait=False)


def owned(api, owner, *names):
    for name in names:
        api[name]("PUT", json={"owner": owner})
    return [api[name] for name in names]


def call(workspace, tool, **arguments):
    return workspace.ask("tools/call", name=tool, arguments=arguments)


def start_job(workspace):
    assert not call(workspace, "bash", command="sleep 600", background=True).get("isError")


def occupy(workspace, background):
    """Starts a call that lasts until the file `go` exists."""
    running = background(workspace.sh, f"touch began; {WAITS}; echo finished")
    wait_until(lambda: workspace.send("GET", "files/began").is_success, "the command to begin")
    return running


def wait_for_queue(api, length):
    wait_until(lambda: api.metrics()["napbox_wakes_queued"] == length, f"{length} in the queue")


def test_an_owner_above_its_share_gives_up_a_job_but_no_call(http, background):
    api = Api(http(config="pool.max_awake = 3"))
    calling, oldest, newest = owned(api, "ada", "calling", "oldest", "newest")
    running = occupy(calling, background)
    start_job(oldest)
    start_job(newest)
    start_job(api["other"])
    assert api.workspaces(state="awake") == ["calling", "newest", "other"]

    # Two against one is as even as it gets, and a workspace without an owner is never above its share.
    back = background(call, oldest, "bash", command="true")
    wait_for_queue(api, 1)
    calling("PUT", "files/go")
    assert running.result() == "finished\n"
    told = str(back.result()["content"])
    assert "jobs were ended because others were waiting" in told
    assert api.workspaces(state="awake") == ["newest", "oldest", "other"]
    assert "jobs were ended" not in str(call(oldest, "bash", command="true"))


def test_the_owner_with_the_fewest_goes_first_and_none_fills_the_queue(http, background):
    api = Api(http(config="pool = { max_awake = 2, max_queued = 8 }"))
    first, second, *waiting, late = owned(api, "ada", *"abcdefg")
    running = [occupy(first, background), occupy(second, background)]
    for workspace in waiting:
        background(workspace.send, "POST", "initialize")
    wait_for_queue(api, 4)
    status, why = late.refusal("POST", "initialize")
    assert status == 503 and "owner has its full share" in why and "max_queued" in why

    other = background(api["other"].sh, f"touch began; {WAITS}")
    wait_for_queue(api, 5)
    first("PUT", "files/go")
    wait_until(lambda: api["other"].send("GET", "files/began").is_success, "the other's turn")
    assert api.workspaces(state="waking") == [workspace.id for workspace in waiting]
    for workspace in second, api["other"]:
        workspace("PUT", "files/go")
    assert [each.result() for each in [*running, other]] == ["finished\n", "finished\n", ""]


@pytest.mark.parametrize(("setting", "most"), [("max_awake_per_owner = 2", 2), ("max_awake = 8", 7)])
def test_an_owner_at_its_cap_waits_for_a_slot_of_its_own(http, background, setting, most):
    api = Api(http(config=f"pool.{setting}"))
    idle, *working, late = owned(api, "ada", *(f"w{number}" for number in range(most + 2)))
    idle.sh("true")
    for workspace in working:
        start_job(workspace)
    assert api.workspaces(state="awake") == [workspace.id for workspace in working]
    waits = background(late.sh, "echo in")
    wait_for_queue(api, 1)
    assert api["other"].sh("echo free") == "free\n" and api.workspaces(state="waking") == [late.id]
    working[0]("POST", "close")
    assert waits.result() == "in\n"


def workbench_of(api, owner, name):
    [workspace] = owned(api, owner, name)
    files = [{"path": "m.sh", "content": f"touch began-$1; {WAITS}"}, {"path": "quick.sh", "content": "echo hi"}]
    assert call(workspace, "code_project_create", name="p", files=files, overwrite=True)["structuredContent"]["ok"]
    return workspace


def start_run(workspace, entry, *argv):
    return call(workspace, "code_project_run", name="p", entry=entry, argv=argv)["structuredContent"]


def test_an_owner_gets_half_the_turns_and_the_last_is_for_one_who_has_none(http, machine, background):
    def began(owner):
        return len(list(machine.root.glob(f"projects/.owners/{owner}_*/p/began-*")))

    config = workbench_config(max_running=4)
    api, elsewhere = Api(http(config=config)), Api(http(config=config))
    ada, bob, eve = (workbench_of(api, owner, owner) for owner in ("ada", "bob", "eve"))
    runs = [background(start_run, it, "m.sh", str(n)) for n, it in enumerate([ada, ada, elsewhere["ada"]])]
    wait_until(lambda: began("ada") == 2, "two runs")
    runs += [background(start_run, bob, "m.sh", str(number)) for number in range(2)]
    wait_until(lambda: began("bob") == 1, "one run")
    assert start_run(eve, "quick.sh")["stdout"] == "hi\n"
    assert (began("ada"), began("bob")) == (2, 1)
    for workspace in ada, bob:
        call(workspace, "code_project_write", name="p", path="go", content="")
    assert [each.result()["exit_code"] for each in runs] == [0] * 5


def test_only_so_many_calls_of_an_owner_wait_for_a_turn(http, machine, background):
    ada = workbench_of(Api(http(config=workbench_config(max_running=1))), "ada", "a")
    background(start_run, ada, "m.sh", "0")
    wait_until(lambda: list(machine.root.glob("projects/.owners/*/p/began-0")), "the run")
    calls = [background(start_run, ada, "quick.sh") for _ in range(65)]
    answer = next(as_completed(calls, PATIENCE)).result()
    assert answer["code"] == "busy" and "64 calls" in answer["error"]
    assert sum(each.done() for each in calls) == 1


@pytest.mark.parametrize("files", [0, 300], ids=["measured at once", "measured later"])
def test_the_quota_holds_across_processes_that_make_one_call(serve, files):
    config = workbench_config(quota="10KB")
    with serve(config=config) as box:
        create(box, "p", {"fill.sh": f"touch x $(seq {files}); head -c 20000 /dev/zero > big", "m.sh": "echo fine"})
        assert run(box, "p", "fill.sh")["exit_code"] == 0
    box = serve(config=config)
    refused(box, "quota_exceeded", "code_project_run", name="p", entry="m.sh")
    done(box, "code_project_remove", name="p", path="big")
    assert output(box, "p", "m.sh") == "fine\n"


def test_the_quota_holds_after_a_run_whose_process_was_killed(http, machine, background):
    config = workbench_config(quota="10KB")
    first = http(config=config)
    ada = workbench_of(Api(first), "ada", "a")
    call(
        ada, "code_project_write", name="p", path="m.sh", content="head -c 20000 /dev/zero > big; touch full; sleep 600"
    )
    background(start_run, ada, "m.sh")
    wait_until(lambda: list(machine.root.glob("projects/.owners/*/p/full")), "the run")
    first.process.kill()
    first.process.wait()
    assert start_run(Api(http(config=config))["a"], "quick.sh")["code"] == "quota_exceeded"
