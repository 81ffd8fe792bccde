"""What the dashboard is told, by whom it may be asked, and that looking changes nothing."""

from harness import wait_until, write_skill
from harness.companion import COMPANION, Agent, Operator
from harness.rest import Api


def test_only_the_operators_token_opens_it(http):
    server = http(config=COMPANION)
    workspace = Api(server)["test"].with_own_token()
    agent = Agent(workspace.mcp.connect())
    agent.plan("create", goal="Go", steps=["One"], needs_approval=True)
    shown = agent.screen("show", html="<p>Hello</p>")
    assert server.token not in str(shown) and shown["url"].startswith(f"{server.origin}/screens/test#")
    for token, status in [(workspace.api.token, 403), (shown["url"].partition("#")[2], 401)]:
        intruder = Operator(server, token=token)
        assert intruder.refusal("approve", id=1, revision=1)[0] == status
        assert intruder.client.get("/dashboard/workspaces").status_code == status
        assert intruder.client.get(intruder.path).status_code == status
    assert not agent.plan("get", id=1)["approved"]


def test_the_command_prints_a_link_and_serves_no_mcp(dashboard, machine):
    server = dashboard(env={"NAPBOX_TOKEN": None})
    assert f"dashboard: {server.origin}/#token={server.token}\n" in server.stderr
    client = Api(server).client
    assert client.get("/dashboard/workspaces").json()["counts"]["total"] == 0
    assert client.get("/dashboard/workspaces/test").status_code == client.post("/mcp").status_code == 404
    assert "default-src 'none'" in client.get("/").headers["content-security-policy"]
    assert not machine.state_dir.exists()


def test_a_conversation_that_only_talks_is_not_on_record_with_or_without_the_toolset(serve, machine):
    for config in ["", COMPANION]:
        box = serve(config=config)
        box.call("skill")
        box.close()
        assert not machine.state_dir.exists()


def test_the_timeline_has_the_calls_and_reasons_of_every_process(serve, dashboard, cli):
    box = serve()
    box.sh("true")
    box.call("read", file_path="absent")
    operator = Operator(dashboard())
    box.close()
    cli("exec", "--", "true")
    assert operator.timeline() == [
        ("call", "bash", "ok"),
        ("wake", "bash", "ok"),
        ("call", "read", "failed"),
        ("sleep", "shutdown", "ok"),
        ("call", "exec", "ok"),
        ("wake", "exec", "ok"),
        ("sleep", "close", "ok"),
    ]


def test_looking_neither_wakes_a_workspace_nor_keeps_it_awake(http):
    server = http(config=COMPANION + '[workspace]\nidle_timeout = "500ms"\n')
    agent, operator = Agent(server.connect()), Operator(server)
    agent.watch("add")
    agent.box.sh("touch file")
    tabs = ["timeline", "skills", "files", "plans", "watchers", "screen"]

    def is_asleep_on_every_tab():
        pages = [operator.page(tab=tab) for tab in tabs]
        assert not any("error" in page["tab"] for page in pages)
        return all(page["state"] == "asleep" for page in pages)

    wait_until(is_asleep_on_every_tab, "the workspace to fall asleep while it is looked at")
    assert agent.box.status()["wakes"] == 1


def test_skills_and_the_servers_of_another_process(serve, dashboard, tmp_path):
    for name in ("kept", "used", "changed"):
        write_skill(tmp_path / "skills", name)
    config = COMPANION + '[skills]\npaths = ["skills"]\n[mcp.broken]\ncommand = "sh"\n'
    config += 'args = ["-c", "echo out of order >&2; exit 7"]\nlocation = "host"\n'
    box, operator = serve(config=config), Operator(dashboard(config=config))
    box.tools()
    box.sh("echo more >> skills/changed/SKILL.md; cp -r skills/used skills/fresh")
    standings = {skill["name"]: skill["standing"] for skill in operator.tab("skills")["skills"]}
    assert standings == {"kept": "in_memory", "used": "delivered", "changed": "edited", "fresh": "made_in_sandbox"}
    error = wait_until(lambda: operator.page()["servers"][0]["error"], "the server's error")
    assert "out of order" in error
