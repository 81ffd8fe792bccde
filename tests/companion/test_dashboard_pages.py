"""The dashboard and the screens in a real browser, with a real MCP client beside it."""

import json
import select
import socket
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import expect

from harness import wait_until, write_skill
from harness.companion import COMPANION, MISSIONS, Agent
from harness.pages import button, card, enter, screen_in
from harness.rest import Api

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
OPTIONS = "".join(f'<div class="option" data-choice="{name}"><h3>Layout {name}</h3></div>' for name in "abc")


def open_tab(page, name):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()


def test_a_workspace_is_seen_to_wake_with_its_reason_beside_a_stdio_server(page, serve, dashboard):
    server, requests = dashboard(config=COMPANION), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(server.origin)
    page.get_by_label("Operator's token").fill("a guess")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not the operator's token")
    page.get_by_label("Operator's token").fill(server.token)
    page.keyboard.press("Enter")
    expect(page.get_by_text("All quiet")).to_be_visible()
    page.evaluate("window.wasNotReloaded = true")

    box = serve(config=COMPANION)
    page.get_by_role("navigation", name="Workspaces").get_by_text("test").click()
    expect(page.locator(".state")).to_have_text("Asleep")
    box.sh("mkdir out && echo 'a,b' > 'out/my #1.csv'")
    expect(page.locator(".state")).to_have_text("Awake")
    expect(card(page, "Timeline")).to_contain_text("Woke for bash")

    button(page, "Sleep").click()
    expect(card(page, "Timeline")).to_contain_text("Went to sleep at the operator's request")
    page.keyboard.press("4")
    card(page, "Files").get_by_role("link", name="out").click()
    with page.expect_download() as download:
        button(page, "Download my #1.csv").click()
    assert Path(download.value.path()).read_text() == "a,b\n"
    assert (box.status()["state"], box.status()["wakes"]) == ("asleep", 1)

    button(page, "Wake").click()
    expect(page.locator(".state")).to_have_text("Awake")
    assert box.status()["wakes"] == 2
    button(page, "Reset").click()
    button(page.get_by_role("dialog"), "Reset").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    open_tab(page, "Timeline")
    expect(card(page, "Timeline")).to_contain_text("Reset by the operator")
    assert page.evaluate("window.wasNotReloaded")
    assert all(url.startswith(server.origin) and server.token not in url for url in requests)


def test_a_plan_is_made_approved_run_and_reflected_on(page, http):
    server = http(config=COMPANION)
    agent = Agent(server.connect())
    enter(page, server, "test/plans")
    button(page, "Set a goal").click()
    page.get_by_label("Goal").fill("Ship the report")
    page.get_by_label("Constraints").fill("No network")
    page.get_by_label("Step limit").fill("3")
    button(page, "Save").click()
    expect(card(page, "Planner")).to_contain_text("No steps yet")

    [listed] = agent.plan("list")["plans"]
    steps = [{"title": "Build", "run": "echo built"}, {"title": "Check", "run": "exit 3"}, "Tell the user"]
    plan = agent.plan("revise", id=listed["id"], steps=steps)
    assert (plan["goal"], plan["constraints"], plan["max_steps"]) == ("Ship the report", ["No network"], 3)
    assert "approval" in agent.refusal("plan", "react", id=1, reason="Eager")
    agent.plan("create", goal="Another", steps=["Think"])
    tally = page.get_by_role("navigation", name="Views").get_by_role("link", name="Plans").locator(".tally")
    expect(tally).to_have_text("1 waiting")
    expect(page.get_by_role("navigation", name="Workspaces")).to_contain_text("1 waiting")
    waiting = agent.box.start("plan", action="get", id=1, wait_seconds=50)
    button(page, "Approve").click()
    assert waiting.result().data["approved"]
    expect(tally).to_have_text("2")

    agent.plan("react", id=1, reason="Nothing is built yet")
    expect(card(page, "Agentic loop").locator("dd")).to_contain_text(["Nothing is built yet", "echo built", "built"])
    agent.plan("react", id=1, reason="See that it works")
    agent.plan("mark", id=1, step=3, status="completed")
    agent.plan("reflect", id=1, outcome="The check fails")
    expect(card(page, "Reflection")).to_contain_text("The check fails")
    expect(card(page, "Reflection").locator(".fact")).to_have_text(["1 passed", "1 failed", "1 claimed", "0 open"])
    expect(card(page, "Agentic loop")).to_contain_text("Exit code 3")
    open_tab(page, "Missions")
    expect(page.get_by_text("Missions need the workbench")).to_be_visible()
    expect(button(page, "Set a goal")).to_have_count(0)


def test_a_mission_is_run_and_paused_and_its_write_is_seen_by_a_watcher(page, serve, dashboard):
    agent = Agent(serve(config=MISSIONS))
    agent.mission("create", goal="Make a file", steps=agent.project("maker", make="echo made | tee made.py"))
    agent.mission("schedule", id=1, every="1h")
    agent.watch("add", project="maker", patterns=["*.py"])
    enter(page, dashboard(config=MISSIONS), "test/missions/1")
    button(page, "Run").click()
    expect(card(page, "Runs").get_by_label("Standard output")).to_have_text("made")
    button(page, "Pause").click()
    expect(card(page, "Schedule")).to_contain_text("Paused by you")
    assert "the operator paused" in agent.refusal("mission", "schedule", id=1)
    open_tab(page, "Watchers")
    expect(card(page, "Changes")).to_contain_text("Addedmade.py")


def test_the_agent_shows_three_options_and_reads_the_choice(page, serve):
    agent = Agent(serve(config=COMPANION))
    shown = agent.screen("show", html=f'<div class="options">{OPTIONS}</div>')
    page.goto(shown["url"])
    waiting = agent.box.start("screen", action="events", wait_seconds=50)
    screen_in(page).get_by_text("Layout b").click()
    [event] = waiting.result().data["events"]
    assert (event["type"], event["choice"], event["text"], event["selection"]) == ("click", "b", "Layout b", ["b"])
    assert json.loads(Path(shown["state_dir"], "events").read_text()) == event
    expect(page.get_by_role("status")).to_contain_text("You choseb")
    assert agent.box.status()["wakes"] == 0

    several = f"<h2>Pick some</h2><div data-multiselect>{OPTIONS}</div>"
    assert not agent.box.call("write", file_path=f"{shown['screen_dir']}/more.html", content=several).is_error
    expect(screen_in(page).get_by_text("Pick some")).to_be_visible()
    for name in "aca":
        screen_in(page).get_by_role("button", name=f"Layout {name}").press("Enter")
    wait_until(lambda: agent.screen("events")["cursor"] == 4, "three more clicks")
    later = agent.screen("events")
    assert [(event["choice"], event["selected"]) for event in later["events"]] == [
        ("a", True),
        ("c", True),
        ("a", False),
    ]
    assert (later["screen_id"], later["selection"]) == (2, ["c"])

    agent.screen("clear")
    expect(page.get_by_text("Waiting for the agent")).to_be_visible()
    page.goto(shown["url"].partition("#")[0] + "#wrong")
    expect(page.get_by_text("This link opens no screen")).to_be_visible()


def test_markup_stays_text(page, http, tmp_path):
    write_skill(tmp_path / "skills", "odd", MARKUP).joinpath("SKILL.md").write_text(
        f"---\nname: '{MARKUP}'\ndescription: '{MARKUP}'\n---\nText.\n"
    )
    server = http("--skills", tmp_path / "skills", config=COMPANION)
    agent = Agent(server.connect())
    Api(server)["test"]("PUT", json={"owner": MARKUP})
    agent.plan("create", goal=MARKUP, constraints=[MARKUP], steps=[{"title": MARKUP, "run": f"echo '{MARKUP}'"}])
    agent.plan("react", id=1, reason=MARKUP)
    agent.box.sh("touch '<img src=x onerror=alert(1)>'")
    enter(page, server)
    for place, texts in {
        "skills": [(".lines strong", MARKUP), (".story", MARKUP)],
        "plans/1": [(".goal", MARKUP), (".steps strong", MARKUP), ("pre.output", MARKUP)],
        "files": [("a.grow", "<img src=x onerror=alert(1)>")],
    }.items():
        page.goto(f"{server.origin}/#/test/{place}")
        for selector, text in texts:
            expect(page.locator("main").locator(selector).filter(has_text=text)).to_have_count(1)
        assert page.locator("img[src=x]").count() == page.locator("b:text-is('bold')").count() == 0


PROBE = """<p id="report"></p><img src="SITE/img"><link rel="stylesheet" href="SITE/css">
<iframe src="SITE/frame"></iframe>
<link rel="preconnect" href="SITE"><link rel="prefetch" href="SITE/prefetch"><script src="SITE/js"></script>
<form action="SITE/form"></form><button data-choice="leave" onclick="location = 'API/healthz'">Leave</button>
<script>
const attempts = {
  api: () => fetch("API/healthz", { mode: "no-cors" }),
  network: () => fetch("SITE/fetch", { mode: "no-cors" }),
  socket: () => new Promise((onopen, onerror) =>
    Object.assign(new WebSocket("SITE".replace("http", "ws")), { onopen, onerror })),
  token: () => top.sessionStorage.length,
  storage: () => sessionStorage.length,
  parent: () => parent.document.title,
  top: () => { top.location = "SITE/top"; },
  popup: () => open("SITE/popup").closed,
};
(async () => {
  navigator.sendBeacon("SITE/beacon");
  document.forms[0].submit();
  try {
    const peer = new RTCPeerConnection({ iceServers: [{ urls: "stun:STUN" }] });
    peer.createDataChannel("");
    await peer.setLocalDescription();
    while (peer.iceGatheringState === "gathering" && performance.now() < 1000)
      await new Promise((go) => setTimeout(go, 50));
  } catch {}
  const allowed = [];
  for (const [name, attempt] of Object.entries(attempts)) try { await attempt(); allowed.push(name); } catch {}
  report.textContent = `allowed: [${allowed}]`;
})();
</script>"""


def test_a_screens_script_reaches_neither_the_api_nor_the_network(page, http):
    server = http(config=COMPANION, env={"NAPBOX_LOG": "info"})
    agent = Agent(server.connect())
    with ExitStack() as stack:
        site = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stun = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        stun.bind(("127.0.0.1", 0))
        html = PROBE.replace("SITE", f"http://127.0.0.1:{site.getsockname()[1]}").replace("API", server.origin)
        agent.screen("show", html=html.replace("STUN", f"127.0.0.1:{stun.getsockname()[1]}"))
        enter(page, server, "test/screen")
        expect(screen_in(page).locator("#report")).to_have_text("allowed: []")
        screen_in(page).get_by_text("Leave").click()
        expect(card(page, "Clicks")).to_contain_text("leave")
        assert select.select([site, stun], [], [], 0)[0] == []
    assert "/healthz" not in server.stderr and "/screens/{id}/clicks" in server.stderr


def test_many_workspaces_are_searched_by_keyboard_and_fit_a_phone(page, http):
    server = http()
    api = Api(server)
    for number in range(130):
        api[f"user-{number}"]("PUT", json={"owner": "Ada" if number == 7 else "Bo"})
    enter(page, server)
    rows = page.get_by_role("navigation", name="Workspaces").get_by_role("link")
    expect(rows).to_have_count(100)
    button(page, "Show more of 130").click()
    expect(rows).to_have_count(130)
    page.keyboard.press("/")
    page.keyboard.type("ada")
    expect(rows).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("user-7")
    page.keyboard.press("t")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    open_tab(page, "Watchers")
    current = page.get_by_role("navigation", name="Views").locator("[aria-current]")
    expect(current).to_have_text("Watchers")
    page.set_viewport_size({"width": 360, "height": 700})
    expect(current).to_be_in_viewport(ratio=0.9)
    page.reload()
    expect(current).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    server.stop()
    expect(page.get_by_text("napbox does not answer")).to_be_visible()
