"""The timeline, the inbox, usage and what all pages share, in a real browser."""

import os
import random
import re
import signal

import pytest
from playwright.sync_api import expect

from harness import wait_until
from harness.companion import COMPANION, MISSIONS, Agent, Operator
from harness.pages import button, card
from harness.project import Project
from harness.rest import Api
from harness.sandboxes import python, succeeds
from harness.sites import SITES
from harness.web import Web

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def repository(machine):
    return Project(SITES["bubblewrap"](machine))


def enter(page, server, address=""):
    page.goto(f"{server.origin}/#token={server.token}")
    expect(page.get_by_role("link", name="napbox", exact=True)).to_be_visible()
    page.goto(f"{server.origin}/#{address}")


def show(page, name):
    page.get_by_role("group", name="Show").get_by_role("button", name=name).click()


def work_all_night(box):
    """300 calls, of which many change files, ten delete some, and one takes `config/prices.yaml` along unnamed."""
    dice = random.Random(22)
    for number in range(300):
        name = f"src/module_{dice.randrange(20)}.py"
        if number == 57:
            box.sh("sh tidy.sh")
        elif number % 30 == 0:
            box.sh(f"touch scratch_{number + 30}; rm -f scratch_{number}")
        elif number % 25 == 1:
            box.call("bash", command=f"echo 'test {number} fails' >&2; exit 1")
        elif number % 50 == 2:
            box.sh(f"git add src && git commit -qm 'Step {number}' --allow-empty")
        elif number % 3 == 0:
            box.call("write", file_path=name, content=f"VERSION = {number}\n")
        elif number % 3 == 1:
            box.call("read", file_path=name)
        else:
            box.sh("git status --short")


def test_the_call_that_deleted_a_file_is_found_among_300_and_undone(page, repository, serve, dashboard):
    repository.write("config/prices.yaml", "basic: 9\npro: 29\n")
    repository.write("tidy.sh", "git clean -fdq config build\n")
    repository.host("mkdir src build; touch build/{1..80}.o src/module_{0..19}.py; git add src tidy.sh")
    box = serve(config=repository.config())
    work_all_night(box)
    box.close()
    assert repository.read("config/prices.yaml") is None
    enter(page, dashboard(config=repository.config()))
    page.get_by_role("navigation", name="Workspaces").get_by_text("test").click()
    calls = card(page, "Timeline").locator(".event.call")
    expect(calls).to_have_count(99)
    for oldest_failure in (101, 1):
        button(page, "Earlier").click()
        expect(calls.filter(has_text=f"test {oldest_failure + 25} fails")).to_have_count(1)
    button(page, "Newer").click()
    expect(calls.filter(has_text="test 126 fails")).to_have_count(1)
    show(page, "Failed")
    expect(calls.locator(".badge")).to_have_text(["Exit code 1"] * 12)

    # All that the operator knows is the file's name, which later calls have printed too.
    show(page, "Deleted files")
    expect(calls).to_have_count(10)
    page.get_by_label("Search the timeline").fill("prices.yaml")
    expect(calls).to_have_count(1)
    calls.get_by_role("button").click()
    expect(page.get_by_label("Command")).to_have_text("sh tidy.sh")
    expect(page.get_by_label("Diff")).to_contain_text("-pro: 29")
    repository.write("config/prices.yaml", "a guess\n")
    button(page, "Undo only config/prices.yaml").click()
    expect(page.get_by_role("dialog")).to_contain_text("It has changed since")
    button(page, "Cancel").click()
    (repository.path / "config/prices.yaml").unlink()
    button(page, "Undo only config/prices.yaml").click()
    expect(calls.get_by_role("status")).to_contain_text("created config/prices.yaml")
    expect(calls.locator(".verdicts")).to_have_text("Partly undone")
    assert repository.read("config/prices.yaml") == "basic: 9\npro: 29\n" and repository.read("build/1.o") is None
    button(page, "Undo").click()
    expect(calls.get_by_role("status")).to_contain_text("created build/")
    assert repository.read("build/1.o") == "" and repository.read("scratch_300") == ""

    button(page, "Restore to before").click()
    button(page.get_by_role("dialog"), "Restore").click()
    expect(calls.get_by_role("status")).to_contain_text("The restore to before checkpoint")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert repository.read("scratch_300") is None and repository.read("scratch_60") == ""
    page.get_by_label("Search the timeline").fill("")
    show(page, "All")
    expect(card(page, "Timeline").locator(".event.change .headline")).to_contain_text(["Restored", "Undid", "Undid"])


def test_an_undo_is_seen_marked_and_named_and_a_masked_diff_says_so(page, http):
    server = http()
    command = "printf 'sorted(items, %s=len)' key > a.py"
    server.connect().sh(command)
    page.set_viewport_size({"width": 1280, "height": 500})
    enter(page, server)
    expect(card(page, "Recent activity")).to_contain_text("created a.py")
    page.goto(f"{server.origin}/#/test")
    expect(page.locator(".headline")).to_have_text([f"bash {command}", "Woke for bash"])
    call, undos = page.locator(".event.call"), page.locator(".event.change")
    call.locator("button.line").click()
    expect(call).to_contain_text("napbox diff 1 --workspace test shows the exact diff")
    # A real click would scroll by itself.
    page.evaluate("document.querySelector('main').scrollTo(0, 0)")
    button(page, "Undo").dispatch_event("click")
    expect(call.get_by_role("status")).to_be_in_viewport()
    expect(call.locator(".verdicts")).to_have_text("Undone")
    expect(undos.locator(".headline")).to_have_text(f"Undid bash {command} (checkpoint 1)")
    undos.locator("button.line").click()
    button(undos, "Undo").click()
    expect(undos.locator(".verdicts")).to_have_text(["", "Undone"])
    expect(call.locator(".verdicts")).to_have_text("")


def test_a_running_call_opens_and_sleep_asks_before_it_ends_work(page, http, machine):
    server = http()
    box = server.connect()
    command = f"echo begun; until [ -e go ]; do sleep 0.02; done; printf '\\033[31m{MARKUP}\\033[0m\\n'; exit 3"
    call = box.start("bash", command=command)
    enter(page, server, "/test")
    row = card(page, "Timeline").locator(".event.call")
    expect(row).to_contain_text("Running")
    expect(page.locator(".state")).to_have_text("Awake")
    row.get_by_role("button").click()
    expect(page.get_by_label("Command")).to_have_text(command)
    expect(page.get_by_label("Output")).to_have_text("begun")
    button(page, "Sleep").click()
    expect(page.get_by_role("dialog")).to_contain_text("until [ -e go ]")
    button(page, "Cancel").click()
    (machine.workspace_dir / "workdir/go").touch()
    assert call.result().data["exit_code"] == 3
    expect(row).to_have_class(re.compile("failed"))
    expect(page.get_by_label("Output")).to_have_text(f"begun\n{MARKUP}\n[exit code 3]")

    box.call("bash", command="sleep 600", background=True)
    button(page, "Sleep").click()
    expect(page.get_by_role("dialog")).to_contain_text("Jobs that the agent left running")
    assert box.status()["state"] == "awake"
    button(page.get_by_role("dialog"), "Sleep").click()
    expect(page.locator(".state")).to_have_text("Asleep")


def test_a_plans_output_has_no_colour_codes(page, http):
    server = http(config=COMPANION)
    agent = Agent(server.connect())
    output = r"wait\r\033[2K\033[1;32mgreen\033[0m \033]8;;file:///a\033\\link\033]8;;\007\r\n"
    agent.plan("create", goal="Go", steps=[{"title": "Print", "run": f"printf '{output}'"}])
    agent.plan("react", id=1, reason="To see")
    enter(page, server, "/test/plans/1")
    expect(page.get_by_label("Standard output")).to_have_text("green link")


def test_the_inbox_shows_what_each_request_would_allow_and_answers_it(page, repository, serve, dashboard, machine):
    enter(page, dashboard(config=repository.config()), "inbox")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    box = serve(config=repository.config())
    box.sh(f"echo 'echo \"{MARKUP}\"' > .envrc")
    held = page.get_by_role("article", name=".envrc")
    expect(held.get_by_label("Diff")).to_contain_text(f'+echo "{MARKUP}"')
    with Web(machine.cwd) as web:
        fetch = "no_proxy= NO_PROXY= " + python(f"import urllib.request as r; r.urlopen('{web.url}')")
        assert not succeeds(box, fetch)
        host = page.get_by_role("article", name=web.address)
        expect(host).to_contain_text(f"The sandbox wants to reach {web.address}")
        expect(page.get_by_role("link", name="Inbox")).to_have_text("Inbox2")
        expect(page.get_by_role("navigation", name="Workspaces")).to_contain_text("2 waiting")
        expect(button(host, "Approve for this configuration")).to_be_visible()
        button(held, "Deny").dblclick(delay=300)
        expect(held).to_have_count(0)
        button(host, "Approve").click()
        expect(card(page, "Approved hosts and keys")).to_contain_text(f"can reach {web.address}")
        assert succeeds(box, fetch) and repository.read(".envrc") is None
        button(page, "Take back").click()
        expect(card(page, "Approved hosts and keys")).to_have_count(0)
        assert not succeeds(box, fetch)
        box.sh(f"{fetch} || true")
    page.evaluate("location.hash = '/test'")
    for remark in ("A protected file was held", "A network request was refused"):
        expect(page.locator(".event.call", has_text=remark).first).to_be_visible()


def test_usage_is_summed_by_owner(page, http):
    server = http()
    api = Api(server)
    enter(page, server, "usage")
    expect(page.get_by_text("Nothing was used")).to_be_visible()
    for name, owner, wakes in [("a", "ada", 2), ("b", "ada", 1), ("c", MARKUP, 1)]:
        if name == "c":
            expect(page.get_by_role("rowheader")).to_have_text(["ada"])
        api[name]("PUT", json={"owner": owner})
        for _ in range(wakes):
            api[name].sh("true")
            api[name]("POST", "close")
    for owner, wakes, workspaces in [("ada", "3", "2"), (MARKUP, "1", "1"), ("Total", "4", "3")]:
        cells = page.get_by_role("row").filter(has_text=owner).get_by_role("cell")
        expect(cells.nth(3)).to_have_text(wakes)
        expect(cells.nth(4)).to_have_text(workspaces)


def test_search_finds_labels_waits_for_its_results_and_ends_with_signing_out(page, http):
    server = http()
    for name, team in [("wanted", "finance"), ("newest", "legal")]:
        Api(server)[name]("PUT", json={"labels": {"team": team}})
    enter(page, server)
    rows = page.get_by_role("navigation", name="Workspaces").get_by_role("link")
    expect(rows).to_have_count(2)
    held = []
    page.route(re.compile("search="), lambda route: held.append(route) if held is not None else route.continue_())
    page.get_by_label("Find a workspace").fill("team=fin")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(2)
    late, held = held, None
    for route in late:
        route.continue_()
    expect(page.get_by_role("heading", level=1)).to_have_text("wanted")
    expect(rows).to_have_count(1)
    button(page, "Sign out").click()
    page.get_by_label("Operator's token").fill(server.token)
    page.keyboard.press("Enter")
    expect(rows).to_have_count(2)


def double_click(page, target, once_the_first_has_worked):
    """The second click comes when the page has changed under the pointer."""
    target.hover()
    page.mouse.down()
    page.mouse.up()
    once_the_first_has_worked()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def test_a_double_click_acts_once(page, http):
    server = http(config=MISSIONS)
    agent, posted = Agent(server.connect()), []
    page.on("request", lambda request: request.method == "POST" and posted.append(request.post_data_json["action"]))
    agent.mission("create", goal="Wait", steps=agent.project("waiter", wait="sleep 600"))
    agent.mission("schedule", id=1, every="1h")
    for label in ("one", "two"):
        agent.watch("add", label=label, patterns=[f"*.{label}"])
    enter(page, server, "/test/missions/1")
    double_click(page, button(page, "Pause"), expect(button(page, "Continue")).to_be_visible)
    double_click(page, button(page, "Run"), expect(button(page, "Stop")).to_be_visible)
    page.goto(f"{server.origin}/#/test/watchers")
    first = button(page, "Remove watcher 1")
    double_click(page, first, expect(first).to_be_hidden)
    button(page, "Reset").click()
    assert posted == ["pause", "run", "unwatch"]


def test_pages_ask_only_after_a_change_and_notice_a_hung_server(page, serve, dashboard, machine):
    agent, server, asked = Agent(serve(config=COMPANION)), dashboard(config=COMPANION), []
    agent.watch("add")
    agent.box.sh("touch first")
    screen = page.context.new_page()
    screen.goto(agent.screen("show", html="<p>One</p>")["url"])
    enter(page, server, "/test/watchers")
    expect(card(page, "Changes")).to_contain_text("first")
    # No commit announces this one.
    (machine.workspace_dir / "workdir/second").touch()
    expect(card(page, "Changes")).to_contain_text("second")
    agent.screen("show", html="<p>Two</p>")
    expect(screen.frame_locator("iframe").frame_locator("iframe").get_by_text("Two")).to_be_visible()
    # An awake sandbox records its usage every few seconds, which is a change.
    Operator(server).act("sleep")
    page.context.on("request", lambda request: asked.append(request.url))

    def is_quiet():
        """For as long as a stream of the test's own takes to get its first keep-alive."""
        asked.clear()
        with Operator(server).client.stream("GET", "/dashboard/changes") as stream:
            comments = (line for line in stream.iter_lines() if line == ":")
            assert next(comments) == next(comments)
        page.evaluate("0")
        return not asked

    wait_until(is_quiet, "both pages to stop asking")
    for pid in (server.pid, agent.box.pid):
        os.kill(pid, signal.SIGSTOP)
    try:
        expect(page.locator(".live")).to_have_text("Offline")
        expect(screen.locator(".live")).to_have_text("Offline")
    finally:
        for pid in (server.pid, agent.box.pid):
            os.kill(pid, signal.SIGCONT)
    expect(page.locator(".live")).to_have_text("Live")
    expect(screen.locator(".live")).to_have_text("Live")
