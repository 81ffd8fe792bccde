"""Sleep after `idle_timeout`, and the cap on awake sandboxes with its queue."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import descendants, wait_until
from harness.rest import Api
from harness.sandboxes import wait_until_gone
from harness.servers import mcp_config, scripted_server

DROWSY = {"idle_timeout": "200ms"}
NOTICE = "put to sleep"
WAITS = "touch began; until test -e go; do sleep 0.02; done; echo finished"


@pytest.fixture
def background():
    pool = ThreadPoolExecutor(8)
    yield pool.submit
    # What a failed test leaves waiting ends with its server.
    pool.shutdown(wait=False)


def state(workspace):
    return workspace("GET")["state"]


def call(workspace, tool, **arguments):
    return workspace.ask("tools/call", name=tool, arguments=arguments)


def outlast_the_timeout(api):
    """A workspace that is used later and falls asleep shows that the others have had their time."""
    api["witness"]("POST", "initialize")
    wait_until(lambda: state(api["witness"]) == "asleep", "the witness to fall asleep")


def occupy(workspace, background):
    """Starts a call that lasts until `release`."""
    running = background(workspace.sh, WAITS)
    wait_until(lambda: workspace.send("GET", "files/began").is_success, "the command to begin")
    return running


def release(workspace):
    workspace("PUT", "files/go")


def wait_for_queue(api, length):
    wait_until(lambda: api.metrics()["napbox_wakes_queued"] == length, f"a queue of {length}")


def test_an_idle_sandbox_sleeps_and_wakes_with_its_files(serve, backend):
    box = serve("--backend", backend, config=mcp_config(workspace=DROWSY))
    box.sh('echo work > file; echo home > ~/file; touch "${TMPDIR:-/tmp}/file"; sleep 973 >/dev/null 2>&1 &')
    # Were the status a use, this would never end.
    wait_until(lambda: box.status()["state"] == "asleep", "sleep")
    wait_until(lambda: not box.descendants(), "the processes to end")
    assert (box.status()["sandbox_id"], box.status()["wakes"]) == (None, 1)

    result = box.call("bash", command='cat file ~/file; test -e "${TMPDIR:-/tmp}/file" || echo gone')
    assert result.data["stdout"] == "work\nhome\ngone\n" and box.status()["wakes"] == 2
    assert NOTICE in result.text and "processes and jobs ended" in result.text


def test_the_model_is_told_once_and_only_of_a_sandbox_that_it_used(http):
    chat = Api(http())["chat"]
    box = chat.mcp.connect()
    chat("POST", "initialize")
    chat("POST", "close")
    assert NOTICE not in box.call("bash", command="true").text
    chat("POST", "close")
    assert NOTICE not in box.call("workspace_status").text
    assert [NOTICE in box.call("bash", command="true").text for _ in range(2)] == [True, False]


def test_it_never_sleeps_during_a_call(http, background):
    api = Api(http(config=mcp_config(workspace=DROWSY)))
    running = occupy(api["chat"], background)
    outlast_the_timeout(api)
    assert state(api["chat"]) == "awake"
    release(api["chat"])
    assert running.result() == "finished\n"
    wait_until(lambda: state(api["chat"]) == "asleep", "sleep after the call")


def test_it_never_sleeps_during_a_job(http):
    api = Api(http(config=mcp_config(workspace=DROWSY)))
    job = call(api["chat"], "bash", command=f"{WAITS} > result", background=True)["structuredContent"]
    assert job["job_id"]
    outlast_the_timeout(api)
    assert state(api["chat"]) == "awake"
    release(api["chat"])
    wait_until(lambda: state(api["chat"]) == "asleep", "sleep after the job")
    assert api["chat"].download("result") == b"finished\n"


def test_it_never_sleeps_during_a_call_to_a_server(http, background):
    api = Api(http(config=mcp_config(workspace=DROWSY, one=scripted_server())))
    code = "open('began', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.02)\nsay('finished')"
    running = background(call, api["chat"], "one__run", code=code)
    wait_until(lambda: api["chat"].send("GET", "files/began").is_success, "the call to begin")
    outlast_the_timeout(api)
    release(api["chat"])
    assert running.result()["content"][0]["text"] == "finished"


@pytest.mark.parametrize("location", ["sandbox", "host"])
def test_an_idle_server_ends_and_starts_again_without_a_failure(serve, location):
    box = serve(config=mcp_config(workspace=DROWSY, one=scripted_server(location=location)))
    assert "kept" in box.call("one__run", code="shared['a'] = 1; say('kept')").text
    wait_until(lambda: not box.descendants(), "the server to end")
    wait_until(lambda: box.status()["servers"][0]["state"] == "idle", "the server to count as idle")
    assert "one__run" in box.tools() and not box.descendants()
    assert "members: 0" in box.call("one__run", code="say(f'members: {len(shared)}')").text


def test_the_sandbox_that_was_idle_for_longest_gives_way(http):
    api = Api(http(config="pool.max_awake = 2\nworkspace.idle_timeout = 'never'"))
    api["first"].sh("true")
    api["second"].sh("echo kept > file")
    api["first"].sh("true")
    api["third"].sh("true")
    assert api.workspaces(state="awake") == ["first", "third"]
    again = call(api["second"], "bash", command="cat file")
    assert again["structuredContent"]["stdout"] == "kept\n" and NOTICE in str(again["content"])
    assert api.workspaces(state="awake") == ["second", "third"]


def test_the_queue_is_fair_and_bounded(http, background):
    api = Api(http(config="pool = { max_awake = 1, max_queued = 3 }"))
    order, calls = ["holder", "c", "a", "b"], [occupy(api["holder"], background)]
    for length, name in enumerate(order[1:], 1):
        calls.append(background(api[name].sh, WAITS))
        wait_for_queue(api, length)
        assert state(api[name]) == "waking"

    refused = api["late"].send("POST", "initialize")
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1") and "max_queued" in refused.text
    for_the_model = call(api["late"], "bash", command="true")
    assert for_the_model["isError"] and "try again later" in for_the_model["content"][0]["text"]
    assert "bash" in api["late"].names("tools") and api.metrics()["napbox_wake_refusals_total"] == 2

    for turn, name in enumerate(order):
        wait_until(lambda name=name: api[name].send("GET", "files/began").is_success, f"the turn of {name}")
        assert api.workspaces(state="waking") == sorted(order[turn + 1 :])
        assert api.metrics()["napbox_sandboxes_awake"] == 1
        release(api[name])
        assert calls[turn].result() == "finished\n"
    assert api["late"].sh("echo at last") == "at last\n"


def test_a_job_keeps_its_place_and_closing_leaves_the_queue(http, background):
    api = Api(http(config="pool.max_awake = 1"))
    call(api["holder"], "bash", command=f"{WAITS} > result", background=True)
    leaves = background(api["leaves"].refusal, "POST", "initialize")
    wait_for_queue(api, 1)
    stays = background(api["stays"].sh, "echo in")
    wait_for_queue(api, 2)
    api["leaves"]("POST", "close")
    assert "closed meanwhile" in leaves.result()[1]
    wait_for_queue(api, 1)
    release(api["holder"])
    assert stays.result() == "in\n" and api["holder"].download("result") == b"finished\n"


def test_a_wait_for_a_place_ends_with_the_timeout(http, background):
    api = Api(http(config="pool.max_awake = 1\nsandbox.timeout = '2s'"))
    running = occupy(api["holder"], background)
    status, message = api["waits"].refusal("POST", "initialize")
    assert status == 503 and "max_awake" in message and api.metrics()["napbox_wakes_queued"] == 0
    release(api["holder"])
    assert running.result() == "finished\n"


def test_one_slow_wake_delays_nobody_else(http, background):
    setup = ["touch began; while test -e hold; do sleep 0.02; done"]
    api = Api(http(config="pool.max_awake = 2\n" + mcp_config(sandbox={"setup": setup})))
    api["slow"]("PUT", "files/hold")
    slow = background(api["slow"].sh, "echo slow")
    wait_until(lambda: api["slow"].send("GET", "files/began").is_success, "the slow setup")
    assert [api[name].sh(f"echo {name}") for name in "abc"] == ["a\n", "b\n", "c\n"]
    assert state(api["slow"]) == "waking" and "bash" in api["slow"].names("tools")
    api["slow"]("DELETE", "files/hold")
    assert slow.result() == "slow\n"


def test_closing_ends_a_call_and_says_that_its_outcome_is_unknown(http, background):
    api = Api(http())
    running = background(call, api["chat"], "bash", command=WAITS)
    wait_until(lambda: api["chat"].send("GET", "files/began").is_success, "the command to begin")
    processes = descendants(api.server.pid)
    assert api["chat"]("POST", "close")["state"] == "asleep"
    assert running.result()["isError"] and "outcome is unknown" in running.result()["content"][0]["text"]
    wait_until_gone(processes)
