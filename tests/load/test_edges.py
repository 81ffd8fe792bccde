"""The limits on configuration, import, history, requests, the proxy and the companion, each at its edge."""

import gzip
import json
import tarfile
import time

import httpx2
import pytest

from harness import require_backend
from harness.companion import COMPANION, MISSIONS, Agent
from harness.edges import MIB, fill, resize
from harness.rest import Api
from harness.sandboxes import python, write_file
from harness.web import Web


def test_a_configuration_file(cli, machine):
    file = machine.root / "servers.json"
    for size, is_read in [(32 * MIB, True), (32 * MIB + 1, False)]:
        file.write_text('{"mcpServers": {}}'.ljust(size))
        ran = cli("serve", "--mcp-config", file)
        assert (ran.returncode, "is over 32 MiB" in ran.stderr) == ((0, False) if is_read else (2, True))


def test_the_bytes_of_an_import(http):
    """An entry's header is judged before its content, so neither archive needs any."""
    chat = Api(http())["chat"]
    for size, is_too_large in [(32 << 30, False), ((32 << 30) + 1, True)]:
        entry = tarfile.TarInfo("workdir/large")
        entry.size = size
        status, message = chat.refusal("POST", "import", content=gzip.compress(entry.tobuf(tarfile.GNU_FORMAT)))
        assert (status, "32768 MiB" in message) == ((413, True) if is_too_large else (400, False)), message


def test_a_diff(http):
    require_backend("bubblewrap")
    server = http()
    box, chat = server.connect(), Api(server)["test"]

    def diff_of(command):
        return chat("GET", f"checkpoints/{chat('POST', 'exec', json={'command': command})['checkpoint']}/diff")

    def line(name, size):
        return f"(head -c {size - 1} /dev/zero | tr '\\0' x; echo) > {name}; "

    def is_cut_for_the_model():
        return "cut short" in box.call("history", action="diff").text

    framing = len(diff_of(line("a", 100))["diff"]) - 100
    assert len(diff_of(line("b", 30_000 - framing))["diff"]) == 30_000 and not is_cut_for_the_model()
    assert not diff_of(line("c", 30_001 - framing))["truncated"] and is_cut_for_the_model()
    assert "too large to show" not in diff_of(line("d", 2 * MIB))["diff"]
    assert "too large to show" in diff_of(line("e", 2 * MIB + 1))["diff"]
    whole = diff_of("".join(line(name, 2 * MIB - framing) for name in "fghi"))
    assert (len(whole["diff"]), whole["truncated"]) == (8 * MIB, False)
    assert diff_of("".join(line(name, 2 * MIB - framing + (name == "m")) for name in "jklm"))["truncated"]


@pytest.mark.parametrize("sizes", [[0] * 999, [256 * MIB - 1]], ids=["number", "bytes"])
def test_the_requests_that_wait(serve, machine, sizes):
    require_backend("bubblewrap")
    for number, size in enumerate(sizes):
        with write_file(machine.state_dir / f"requests/filler-{number}").open("w") as file:
            file.truncate(size)
    box = serve("--project", machine.cwd)
    for name in (".mcp.json", ".envrc"):
        box.sh(f"""echo '{{"mcpServers": {{"a": {{"command": "true"}}}}}}' > {name}""")
        assert not (machine.cwd / name).exists()
        assert len(list((machine.state_dir / "requests").iterdir())) == len(sizes) + 1
    assert any(path.name.startswith(".envrc") for path in machine.cwd.iterdir())


def test_the_requests_for_hosts_of_all_workspaces_and_their_age(serve, cli, machine):
    require_backend("bubblewrap")
    box, file = serve(), machine.state_dir / "access.json"

    def ask(web):
        box.call("bash", command=f"no_proxy= NO_PROXY= {python(f'import urllib.request as r; r.urlopen({web.url!r})')}")

    def waiting():
        return {request["id"] for request in json.loads(cli("requests", "--json").stdout)}

    def copy_of(request, id, workspace, age):
        created = {"secs_since_epoch": int(time.time()) - age, "nanos_since_epoch": 0}
        return request | {"id": id, "asker": request["asker"] | {"workspace": workspace}, "created": created}

    with Web(machine.cwd) as first, Web(machine.cwd) as second, Web(machine.cwd) as third:
        ask(first)
        stored = json.loads(file.read_text())
        [request] = stored["requests"]
        # Longer than this test may take.
        ages = {"expired": 24 * 3600 + 1, "old": 24 * 3600 - 300}
        others = [copy_of(request, id, id, age) for id, age in ages.items()]
        others += [copy_of(request, str(number), f"w{min(number, 990)}", 0) for number in range(997)]
        file.write_text(json.dumps(stored | {"requests": [*others, request]}))
        ask(second)
        assert len(full := waiting()) == 1000 and "old" in full and "expired" not in full
        ask(third)
        assert len(after := waiting()) == 1000 and full - after == {"990"}


def test_the_headers_of_a_request_to_the_proxy(serve):
    require_backend("bubblewrap")
    script = """
import os, socket
for size in (64 << 10, (64 << 10) + 1):
    proxy = socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].rpartition(":")[2].strip("/"))))
    proxy.sendall(b"GET /no-host HTTP/1.1\\r\\nX: ".ljust(size - 4, b"x") + b"\\r\\n\\r\\n")
    print(proxy.makefile().readline().split()[1])
"""
    assert serve().sh(python(script)).split() == ["400", "431"]


def test_the_plans_schedules_and_watchers_of_a_workspace(serve, machine):
    agent = Agent(serve("--project", machine.cwd, config=MISSIONS))
    steps = agent.project("p", work="true")
    for number in range(1, 22):
        agent.mission("create", goal="Go", steps=steps)
        if number <= 20:
            agent.mission("schedule", id=number, every="24h")
            agent.watch("add", patterns=[f"*.{number}"])
    assert "its 20 schedules" in agent.refusal("mission", "schedule", id=21, every="24h")
    assert "its 20 watchers" in agent.refusal("watch", "add")
    for _ in range(179):
        agent.plan("create", goal="Go")
    assert "its 200 plans" in agent.refusal("plan", "create", goal="Go")


def test_a_plan_and_its_steps(serve):
    require_backend("bubblewrap")
    agent = Agent(serve(config=COMPANION))

    def step_of(size):
        arguments = {"command": "", "timeout_ms": 1}
        arguments["command"] = "#" * (size - len(json.dumps(arguments, separators=(",", ":"))))
        return {"steps": [{"title": "a", "run": {"tool": "bash", "arguments": arguments}}]}

    for arguments_of, most in [
        (lambda count: {"max_steps": count, "steps": [str(number) for number in range(count)]}, 50),
        (lambda count: {"max_iterations": count}, 1000),
        (lambda count: {"constraints": [str(number) for number in range(count)]}, 20),
        (step_of, 16 << 10),
    ]:
        agent.plan("create", goal="Go", **arguments_of(most))
        assert str(most) in agent.refusal("plan", "create", goal="Go", **arguments_of(most + 1))

    plan = agent.plan("create", goal="Go", steps=["Work"], max_iterations=100)["id"]
    for number in range(20):
        agent.plan("revise", id=plan, note=str(number))
    for size in range(5951, 6002):
        agent.plan(
            "react", id=plan, step=1, reason=str(size), run=f"head -c {size} /dev/zero | tr '\\0' x", wait_seconds=50
        )
    history = agent.plan("history", id=plan, limit=100)
    assert [one["note"] for one in history["revisions"]] == [str(number) for number in reversed(range(20))]
    assert [run["reason"] for run in history["runs"]] == [str(size) for size in range(6001, 5951, -1)]
    cut, whole = (run["steps"][0]["observation"]["stdout"] for run in history["runs"][:2])
    assert (cut, whole) == ("x" * 2000 + "\n[1 bytes left out]\n" + "x" * 4000, "x" * 6000)


def test_a_watcher(serve, machine):
    agent = Agent(serve("--project", machine.cwd, config=COMPANION))
    patterns = [f"*.{number}" for number in range(21)]
    agent.watch("add", patterns=patterns[:20])
    assert "20 patterns" in agent.refusal("watch", "add", patterns=patterns)
    fill(machine.cwd, 10_000)
    agent.watch("add")
    (machine.cwd / "more").touch()
    assert "more than 10000 files" in agent.refusal("watch", "add")


def test_a_screen_and_its_clicks(serve):
    agent = Agent(serve(config=COMPANION))
    assert "may have 2097152" in agent.refusal("screen", "show", html="x" * (2 * MIB + 1))
    agent.screen("show", html="x" * (2 * MIB))
    shown = agent.screen("show", html="<p>Choose</p>")
    address, _, key = shown["url"].partition("#")
    click = {"screen_id": shown["screen_id"], "choice": "a", "text": "", "selected": True, "selection": []}
    with httpx2.Client(trust_env=False, verify=False) as client:
        for count, first_kept in [(1000, 1), (1, 2)]:
            for _ in range(count):
                client.post(f"{address}/clicks", json={"key": key, "click": click}).raise_for_status()
            assert agent.screen("events", cursor=0)["events"][0]["seq"] == first_kept


def test_the_files_in_screen_dir(serve, machine):
    agent, folder = Agent(serve(config=COMPANION)), machine.workspace_dir / "workdir/.screens"
    agent.screen("status")
    fill(folder, 998)
    resize(folder / "last.html", 2 * MIB)
    assert len(list(folder.iterdir())) == 1000 and agent.screen("status")["screen_id"] == 1
    resize(folder / "last.html", 2 * MIB + 1)
    write_file(folder / "more.html", "<p>Past the first 1,000 by name</p>")
    status = agent.screen("status")
    assert status["screen_id"] == 1 and "may have 2097152" in status["problem"]
    (folder / "0").unlink()
    assert agent.screen("status")["screen_id"] == 2
