"""Requests that change a workspace's state, all at once and in seeded random order."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import descendants, wait_until, write_skill
from harness.rest import FULL_SIZE, Api, skill_archive
from harness.servers import mcp_config, scripted_server

pytestmark = pytest.mark.timeout(1800 if FULL_SIZE else 180)

CLIENTS, STEPS = (16, 50) if FULL_SIZE else (6, 20)
# The only reasons for which a request may lose a race.
OVERTAKEN = ("closed meanwhile", "outcome is unknown", "was stopped", "is stopping", "link to the sandbox closed")


def request(method, path="", **options):
    def send(workspace):
        response = workspace.send(method, path, **options)
        assert response.is_success or response.status_code in (409, 503), response.text
        return response.text if response.is_error else None

    return send


def call(tool, **arguments):
    def send(workspace):
        result = workspace.ask("tools/call", name=tool, arguments=arguments)
        return str(result["content"]) if result.get("isError") else None

    return send


# Each gives the text of its failure, if it failed.
ACTIONS = {
    "initialize": request("POST", "initialize"),
    "close": request("POST", "close"),
    "reset": request("POST", "reset"),
    "destroy": request("DELETE"),
    "add a skill": request("POST", "skills", content=skill_archive("added")),
    "upload": request("PUT", "files/upload", content=b"upload"),
    "offload": request("POST", "sessions/s/context", json={"messages": [{}]}),
    "bash": call("bash", command="cat skills/seeded/SKILL.md; sleep 976 >/dev/null 2>&1 &"),
    "job": call("bash", command="sleep 0.05", background=True),
    "write": call("write", file_path="file", content="written"),
    "skill": call("skill", name="seeded"),
    "server": call("one__run", code="say('ran')"),
}


def descriptors(pid):
    """What the process has open, but for connections, which a client keeps or not as it likes."""
    targets = []
    for entry in os.scandir(f"/proc/{pid}/fd"):
        try:
            targets.append(os.readlink(entry))
        except FileNotFoundError:
            continue
    with open(f"/proc/{pid}/net/tcp") as table:
        connections = {f"socket:[{line.split()[9]}]" for line in table}
    return sorted(target for target in targets if target not in connections)


@pytest.mark.parametrize("seed", range(3 if FULL_SIZE else 1))
@pytest.mark.parametrize(("count", "max_awake"), [(1, 64), (4, 2)], ids=["one workspace", "more than fit"])
def test_races_leak_nothing_and_never_deadlock(http, machine, backend, tmp_path, count, max_awake, seed):
    write_skill(tmp_path / "skills", "seeded")
    config = f"pool.max_awake = {max_awake}\n" + mcp_config(one=scripted_server())
    api = Api(server := http("--backend", backend, "--skills", tmp_path / "skills", config=config))
    workspaces = [api[f"w{number}"] for number in range(count)]
    # What the server opens once and keeps is no leak.
    assert {name: failure for name, action in ACTIONS.items() if (failure := action(workspaces[0]))} == {}
    workspaces[0]("POST", "close")
    before = descriptors(server.pid)

    def client(number):
        dice = random.Random(f"{seed} {number}")
        steps = [(dice.choice(list(ACTIONS)), dice.choice(workspaces)) for _ in range(STEPS)]
        return [(name, failure) for name, workspace in steps if (failure := ACTIONS[name](workspace))]

    with ThreadPoolExecutor(CLIENTS) as pool:
        failures = {failure for failures in pool.map(client, range(CLIENTS)) for failure in failures}

    for workspace in workspaces:
        assert workspace("POST", "close")["state"] == "asleep"
    assert descendants(server.pid) == []
    metrics = api.metrics()
    assert metrics["napbox_sandboxes_awake"] == metrics["napbox_wakes_queued"] == 0
    wait_until(lambda: len(descriptors(server.pid)) <= len(before), f"the descriptors to be no more than {before}")

    for workspace in workspaces:
        assert "seeded" in workspace.sh("cat skills/seeded/SKILL.md") and ACTIONS["server"](workspace) is None
        workspace("DELETE")
    assert descendants(server.pid) == [] and api.workspaces() == []
    assert [*machine.state_dir.glob("workspaces/*"), *machine.state_dir.glob("scratch-*")] == []
    unexpected = [f"{name}: {text}" for name, text in failures if not any(cause in text for cause in OVERTAKEN)]
    assert not unexpected, "\n".join(sorted(unexpected))
    assert metrics["napbox_wake_failures_total"] == 0
