"""The dashboard beside stdio servers whose folder, flags and configuration it does not share."""

import json
import os
import re
import shlex
import signal
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect

from harness import wait_until
from harness.companion import COMPANION, Operator
from harness.pages import button, card, enter
from harness.rest import Api, succeeded
from harness.sandboxes import python, write_file
from harness.servers import mcp_config, scripted_server
from harness.web import Web, write_packages


@pytest.fixture
def elsewhere(dashboard, machine):
    """Starts a dashboard that knows nothing but the state directory."""
    return lambda: dashboard(cwd=machine.home, env={"NAPBOX_WORKSPACE": None})


def listed(page):
    return page.get_by_role("navigation", name="Workspaces").get_by_role("link")


@contextmanager
def suspended(box):
    os.kill(box.pid, signal.SIGSTOP)
    try:
        threads = Path(f"/proc/{box.pid}/task")
        wait_until(lambda: all(") T " in stat.read_text() for stat in threads.glob("*/stat")), "every thread to stop")
        yield
    finally:
        os.kill(box.pid, signal.SIGCONT)


def test_wake_sleep_and_reset_act_on_the_servers_own_sandbox(page, serve, elsewhere):
    server = elsewhere()
    box = serve(config=mcp_config(notes=scripted_server(tools=["note"], discovery="deferred")))
    enter(page, server, "test/servers")
    expect(card(page, "MCP servers").locator(".badge")).to_have_text("Idle")
    button(page, "Wake").click()
    expect(page.locator(".state")).to_have_text("Awake")
    wait_until(lambda: box.status()["state"] == "awake", "the server's own sandbox to be ready")
    assert not box.call("mcp_tools", server="notes").is_error
    expect(card(page, "MCP servers").locator(".badge")).to_have_text("Running")

    button(page, "Sleep").click()
    expect(page.locator(".state")).to_have_text("Asleep")
    expect(card(page, "MCP servers").locator(".badge")).to_have_text("Idle")
    assert (box.status()["state"], box.status()["wakes"]) == ("asleep", 1)

    second = serve()
    box.sh("mkdir -p skills/own && echo 'Steps.' > skills/own/SKILL.md")
    second.sh("true")
    button(page, "Reset").click()
    button(page.get_by_role("dialog"), "Reset").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert box.status()["state"] == second.status()["state"] == "asleep"
    assert box.sh("ls skills/own 2>/dev/null || echo gone") == "gone\n"


@pytest.mark.parametrize("config", ["", COMPANION], ids=["core", "companion"])
def test_a_conversation_that_only_talks_is_shown_and_leaves_nothing(page, serve, elsewhere, machine, config):
    server = elsewhere()
    enter(page, server)
    expect(page.get_by_text("All quiet")).to_be_visible()
    with Web(machine.home) as no_mcp:
        broken = {"url": f"{no_mcp.url}/absent", "location": "host", "type": "sse"}
        box = serve(config=config + mcp_config(broken=broken))
        box.tools()
    expect(card(page, "Failed servers")).to_contain_text("broken")
    for tab in ["timeline", "skills", "servers", "files", "plans", "missions", "watchers", "screen"]:
        assert "error" not in Operator(server).tab(tab)
    box.close()
    expect(listed(page)).to_have_count(0)
    assert not machine.state_dir.exists()


def test_a_server_listens_only_once_a_dashboard_looks_and_only_to_its_token(serve, elsewhere, machine):
    box = serve()
    box.sh("true")
    assert not (machine.state_dir / "leases").exists()
    operator = Operator(elsewhere())
    assert operator.page()["served_by"] == box.pid
    [note] = (machine.state_dir / "leases").glob("*.card-1")
    peer = json.loads(note.read_text())["peer"]
    assert peer["address"].startswith("127.0.0.1:") and note.stat().st_mode & 0o077 == 0
    for headers in [{}, operator.client.headers]:
        refusal = httpx2.get(f"http://{peer['address']}/v1/requests", headers=headers, trust_env=False)
        assert refusal.status_code == 401
    assert peer["token"] not in operator.client.get("/dashboard/workspaces").text
    box.kill()
    assert operator.page()["served_by"] is None and not note.exists()


def test_a_suspended_server_can_be_looked_at_and_gets_no_second_sandbox(serve, elsewhere):
    box, operator = serve(), Operator(elsewhere())
    box.sh("touch made")
    operator.act("sleep")
    with suspended(box):
        shown = operator.page(tab="files")
        assert [entry["path"] for entry in shown["tab"]["entries"]] == ["made"] and f"pid {box.pid}" in shown["caveat"]
        status, why = operator.refusal("wake")
    assert status == 503 and f"pid {box.pid}" in why
    assert operator.page()["state"] == "asleep" and box.status()["wakes"] == 1


def test_a_server_without_a_token_passes_nothing_on(serve, http):
    box = serve()
    box.sh("true")
    server = http("--no-auth")
    shown = httpx2.get(
        f"{server.origin}/dashboard/workspaces/test?tab=servers", headers={"Napbox-Dashboard": "1"}, trust_env=False
    ).json()
    assert shown["served_by"] is None and f"pid {box.pid}" in shown["caveat"]


@pytest.mark.parametrize("state", ["awake", "asleep", "ended"])
def test_undo_and_restore_reach_the_servers_project(serve, elsewhere, machine, state):
    kept = write_file(machine.cwd / "app/kept.txt", "one\n")
    box, server = serve("--project", "app"), elsewhere()
    deletion = box.call("bash", command="rm kept.txt").data["checkpoint"]
    job = box.call("bash", command="sleep 900", background=True).data["job_id"]
    box.sh("echo later > later.txt")
    if state == "asleep":
        Operator(server).act("sleep")
    elif state == "ended":
        box.close()
    workspace = Api(server)["test"]
    assert "-one" in workspace("GET", f"checkpoints/{deletion}/diff")["diff"]
    workspace("POST", f"checkpoints/{deletion}/undo")
    assert kept.read_text() == "one\n"
    workspace("POST", f"checkpoints/{deletion}/restore")
    assert list(kept.parent.iterdir()) == []
    if state == "awake":
        told = box.call("job", action="output", job_id=job)
        assert not told.data["running"] and "through the history" in told.text


def test_an_http_server_passes_on_its_dashboards_requests_and_no_others(page, serve, http, machine):
    write_file(machine.cwd / "app/kept.txt", "one\n")
    box, server = serve("--project", "app"), http()
    deletion = box.call("bash", command="rm kept.txt").data["checkpoint"]
    enter(page, server, "test/files")
    expect(card(page, "Files")).to_contain_text("This folder is empty")
    assert Api(server)["test"]("GET")["wakes"] == 0
    post = "async ([path, token]) => (await (await import('/assets/api.js')).send(path, { body: {}, token })).ok"
    assert page.evaluate(post, [f"/v1/workspaces/test/checkpoints/{deletion}/undo", server.token])
    expect(card(page, "Files")).to_contain_text("kept.txt")


def test_its_requests_are_answered_and_logged_as_by_its_own_configuration(serve, elsewhere, machine):
    project, log = machine.cwd / "app", machine.root / "audit.jsonl"
    config = write_file(project / "napbox.toml", '[sandbox]\nproject = "."\nallow_hosts = ["example.test"]\n')
    box, api = serve("--config", config, "--audit-log", log), Api(elsewhere()).client
    with Web(write_packages(machine.root / "web")) as web:
        code = f"import urllib.request as r; print(r.urlopen('{web.url}/hello').read().decode())"
        fetch = f"no_proxy= NO_PROXY= {python(code)}"
        assert re.search(r"napbox approve \w+", box.call("bash", command=fetch).text)
        box.call("bash", command="mkdir .vscode; echo '{}' > .vscode/tasks.json")
        requests = succeeded(api.get("/v1/requests"))["requests"]
        assert {request["kind"] for request in requests} == {"power", "host", "file"}
        for request in requests:
            succeeded(api.post(f"/v1/requests/{request['id']}/approve"))
        assert box.sh(fetch) == "hello\n" and "waiting" not in box.status()
    assert box.sh("cat .vscode/tasks.json") == "{}\n"
    answers = [line for line in map(json.loads, log.read_text().splitlines()) if line["event"] == "request"]
    assert [line["subject"] for line in answers] == [request["subject"] for request in requests]


def test_a_denied_server_says_so_and_how_to_allow_it(page, serve, elsewhere, machine, cli):
    servers = {
        "hosty": scripted_server(location="host"),
        "tricky": {"command": "echo", "args": ["`id`"], "location": "host"},
    }
    unset = {"command": "true", "env": {"X": "${NOT_SET_HERE}"}}
    trusted = write_file(machine.root / "trusted.json", json.dumps({"mcpServers": {"unset": unset}}))
    config = write_file(machine.cwd / "app/napbox.toml", mcp_config(**servers))
    serve("--config", config, "--project", "app", "--mcp-config", trusted)
    enter(page, elsewhere(), "test/servers")
    row = card(page, "MCP servers").locator(".item").filter(has_text="hosty")
    expect(card(page, "MCP servers").locator("code")).to_contain_text(["unset.env.X"])
    expect(page.get_by_role("link", name="Servers").locator(".tally.calm")).to_have_text("3")
    # The two servers, and `read_only`.
    expect(listed(page)).to_contain_text("3 waiting")
    row.get_by_role("link", name="the inbox").click()
    tricky = page.get_by_role("article").filter(has_text="tricky")
    expect(tricky.locator("code")).to_have_text("tricky")
    expect(tricky).to_contain_text("`id`")
    hosty = page.get_by_role("article").filter(has_text="hosty")
    expect(hosty.locator("code")).to_contain_text(["hosty", "scripted_server.py"])
    button(hosty, "Deny").click()
    expect(listed(page)).to_contain_text("2 waiting")
    page.go_back()
    expect(row).to_contain_text("You denied this")
    approval = cli(*shlex.split(row.locator("code").last.inner_text())[1:])
    assert approval.returncode == 0, approval.stderr
    expect(row).to_contain_text("On the host")


def test_the_page_says_who_serves_and_a_stand_in_gives_way(page, serve, elsewhere):
    first = serve()
    first.sh("true")
    enter(page, elsewhere(), "test/plans")
    story = page.locator(".story")
    expect(story).to_contain_text(f"An agent is connected (napbox pid {first.pid})")
    expect(page.get_by_text("The agent needs the companion's tools")).to_be_visible()
    expect(button(page, "Set a goal")).to_have_count(0)
    first.close()
    expect(story).to_contain_text("No agent is connected")
    button(page, "Wake").click()
    expect(story).to_contain_text("the sandbox is the dashboard's own")
    expect(page.locator(".state")).to_have_text("Awake")

    second = serve()
    expect(story).to_contain_text(f"An agent is connected (napbox pid {second.pid})")
    expect(page.locator(".state")).to_have_text("Asleep")


def test_the_page_says_when_an_ended_servers_configuration_is_gone(page, serve, elsewhere, machine):
    config = write_file(machine.root / "gone.toml", "")
    box = serve("--config", config)
    box.sh("touch made")
    box.close()
    config.unlink()
    enter(page, elsewhere(), "test/files")
    expect(page.locator(".notice")).to_contain_text("gone.toml")
    expect(card(page, "Files")).to_contain_text("made")
