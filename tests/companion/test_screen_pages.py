"""Screens in a real browser: what is chosen, in how many views, and when a screen's script may run."""

import select
import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness import PATIENCE, wait_until
from harness.browser import launch
from harness.companion import COMPANION, Agent
from harness.pages import button, card, enter, screen_in


@pytest.fixture
def agent(serve):
    return Agent(serve(config=COMPANION))


def options(names, label="", more=""):
    inner = "".join(f'<div class="option" data-choice="{name}">{label}{name}</div>' for name in names)
    return f'<div class="options" {more}>{inner}</div>'


def events_after(agent, count):
    wait_until(lambda: agent.screen("events")["cursor"] >= count, f"{count} clicks")
    return agent.screen("events")


def test_a_label_with_a_box_is_chosen_once(page, agent):
    html = """<div data-multiselect>
      <label data-choice="a"><input type="checkbox"> Around</label>
      <div data-choice="b"><label><input type="checkbox"> Within</label> <span>Beside</span></div>
    </div>
    <input type="checkbox" id="c"><label data-choice="c" for="c">For</label>
    <label><input type="checkbox" data-choice="d"> Itself</label>
    <label data-choice="e"><input type="radio" name="size"> Small</label>
    <label data-choice="f"><input type="radio" name="size"> Large</label>"""
    page.goto(agent.screen("show", html=html)["url"])
    for text in ["Around", "Within", "Beside", "For", "Itself", "Small", "Large"]:
        screen_in(page).get_by_text(text).click()
    seen = events_after(agent, 7)
    assert [(event["choice"], event["selected"]) for event in seen["events"]] == [
        (choice, number != 2) for number, choice in enumerate("abbcdef")
    ]
    assert seen["selection"] == ["a", "c", "d", "f"]
    page.reload()
    expect(screen_in(page).locator(".selected")).to_have_count(4)
    boxes = screen_in(page).locator("input").evaluate_all("all => all.map((box) => box.checked)")
    assert boxes == [True, False, True, True, False, True]


def test_no_link_replaces_the_screen(page, http):
    server = http(config=COMPANION)
    agent, elsewhere = Agent(server.connect()), f"{server.origin}/healthz"
    html = f"""<input aria-label="Note"><a href="#" data-choice="top">Top</a> <a href="page.html">Page</a>
    <a href="{elsewhere}">Site</a> <a href="#end">Down</a> <button onclick="location = '{elsewhere}'">Leave</button>
    <p id="end" style="margin-top: 300vh">End</p>"""
    page.goto(agent.screen("show", html=html)["url"])
    screen, note = screen_in(page), screen_in(page).get_by_label("Note")
    note.fill("typed")
    for text in ["Top", "Page", "Site", "Down"]:
        screen.get_by_text(text).click()
    expect(screen.locator(":target")).to_be_in_viewport()
    expect(note).to_have_value("typed")
    for _ in range(2):
        note.fill("typed")
        screen.get_by_text("Leave").click()
        expect(note).to_have_value("")
        expect(screen.locator(".selected")).to_have_text("Top")

    agent.screen("show", html=f'<meta http-equiv="refresh" content="0; url={elsewhere}"><script></script>Stay')
    expect(page.get_by_text("tried to open another page")).to_be_visible()
    expect(screen.get_by_text("Stay")).to_be_visible()


def test_two_views_share_their_choices(page, agent):
    html = options(["yes", "no"], "Tea ") + options(["yes", "no"], "Milk ") + options("ab", "Cake ", "data-multiselect")
    url, other = agent.screen("show", html=html)["url"], page.context.new_page()
    for view in (page, other):
        view.goto(url)
    for text in ["Tea yes", "Cake a"]:
        screen_in(page).get_by_text(text).click()
    expect(screen_in(other).locator(".selected")).to_have_text(["Tea yes", "Cake a"])

    # The other view does not learn of the next click before it makes its own.
    other.route("**/current", lambda route: route.abort())
    screen_in(page).get_by_text("Milk yes").click()
    events_after(agent, 3)
    for text in ["Milk no", "Cake b"]:
        screen_in(other).get_by_text(text).click()
    assert events_after(agent, 5)["selection"] == ["yes", "a", "no", "b"]
    other.unroute("**/current")
    for view in (page, other):
        expect(screen_in(view).locator(".selected")).to_have_text(["Tea yes", "Milk no", "Cake a", "Cake b"])


def test_nothing_old_lingers_on_a_rewritten_screen(page, agent, machine):
    url, folder = agent.screen("status")["url"], machine.workspace_dir / "workdir/.screens"

    def write(name, html):
        Path(folder, "draft").write_text(html)
        Path(folder, "draft").rename(folder / name)

    write("ask.html", options(["a", "x" * 201], "First "))
    page.goto(url)
    screen_in(page).get_by_text("First a").click()
    expect(page.get_by_role("status")).to_contain_text("You chosea")
    screen_in(page).get_by_text("First x").click()
    expect(page.get_by_text("a choice may have 200 bytes")).to_be_visible()
    expect(screen_in(page).locator(".selected")).to_have_text("First a")

    write("ask.html", options("ab", "Second "))
    expect(screen_in(page).get_by_text("Second a")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("The agent made this page")
    expect(page.get_by_text("a choice may have 200 bytes")).to_have_count(0)
    expect(screen_in(page).locator(".selected")).to_have_count(0)
    seen = agent.screen("events")
    assert (seen["screen_id"], seen["events"], seen["selection"]) == (1, [], [])

    screen_in(page).get_by_text("Second b").click()
    events_after(agent, 2)
    write("ask.html", options("ab", "Second "))
    assert agent.screen("status")["selection"] == ["b"]
    write("huge.html", "x" * (2**21 + 1))
    expect(page.get_by_role("status")).to_contain_text("huge.html")
    (folder / "huge.html").unlink()
    expect(page.get_by_role("status")).to_contain_text("You choseb")


def test_the_tab_tells_an_earlier_screen_from_the_present_one(page, http):
    server = http(config=COMPANION)
    agent = Agent(server.connect())
    agent.screen("show", html=options("ab", "Layout "))
    enter(page, server, "test/screen")
    screen_in(page).get_by_text("Layout a").click()
    expect(card(page, "The agent's screen")).to_contain_text("Chosena")
    agent.screen("clear")
    expect(page.get_by_text("Nothing on screen")).to_be_visible()
    expect(card(page, "Clicks")).to_contain_text("Earlier screen")
    expect(page.get_by_role("navigation", name="Views").get_by_role("link", name="Screen")).to_have_text("Screen")


def test_a_browser_that_cannot_confine_a_script_runs_it_only_once_allowed(browser, agent):
    site = socket.create_server(("127.0.0.1", 0))
    address = f"http://127.0.0.1:{site.getsockname()[1]}"
    ahead = f'<link rel="preconnect" href="{address}">'
    script = """<p id="report">Off</p><script>report.textContent = "Ran"</script>
    <img src="data:," onerror="report.textContent = 'Ran'">"""
    with site, launch(browser.browser_type, "--disable-features=ConnectionAllowlists") as older:
        page = older.new_page()
        page.set_default_timeout(PATIENCE * 1000)
        leaks = f"{ahead}<iframe srcdoc='{ahead}'></iframe><iframe src='{address}'></iframe><a href='{address}'>Go</a>"
        page.goto(agent.screen("show", html=script + leaks + options("ab", "Layout "))["url"])
        expect(button(page, "Run the script")).to_be_visible()
        screen_in(page).get_by_text("Go").click()
        screen_in(page).get_by_text("Layout b").click()
        assert events_after(agent, 1)["selection"] == ["b"]
        expect(screen_in(page).locator("#report")).to_have_text("Off")
        assert select.select([site], [], [], 0)[0] == []

        agent.screen("show", html='<p data-choice="a" onclick="toggleSelect(this)">Plain</p>')
        screen_in(page).get_by_text("Plain").click()
        events_after(agent, 2)
        expect(button(page, "Run the script")).to_have_count(0)
        for name in ("One", "Two"):
            agent.screen("show", html=f"<h1>{name}</h1>{script}")
            expect(screen_in(page).locator("body")).to_have_text(f"{name}Off")
            button(page, "Run the script").click()
            expect(screen_in(page).locator("#report")).to_have_text("Ran")
