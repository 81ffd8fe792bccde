"""The dashboard's tabs for servers, files and skills, in a real browser."""

import base64
import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness import wait_until, write_skill
from harness.companion import Operator
from harness.pages import button, card, enter
from harness.rest import Api
from harness.sandboxes import write_file
from harness.servers import mcp_config, scripted_server

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SCRIPT = "<script>top.document.title = 'ran'; localStorage.ran = 1</script>"


def entry(page, name):
    return card(page, "Files").get_by_role("link", name=name, exact=True)


def flags(page):
    return page.get_by_role("navigation", name="Workspaces").get_by_role("img")


def needing(file, **keys):
    """A server that starts only if `file` exists."""
    check = f"os.path.exists({str(file)!r}) or sys.exit('the disk is not mounted')"
    return scripted_server(tools=["note"], at_start=check, location="host", **keys)


def test_a_failure_outlasts_sleep_and_restarts_until_the_server_works(page, http, machine):
    config = mcp_config(notes=needing(machine.root / "disk"))
    first = http(config=config)
    Api(first)["test"].ask("tools/list")
    Api(first)["test"]("POST", "close")
    first.stop()

    server = http(config=config)
    enter(page, server)
    expect(flags(page)).to_have_accessible_name("The server notes failed")
    card(page, "Failed servers").get_by_role("link").click()
    expect(card(page, "MCP servers").locator(".badge")).to_have_text("Failed")
    expect(card(page, "MCP servers")).to_contain_text("the disk is not mounted")

    (machine.root / "disk").touch()
    Api(server)["test"].ask("tools/list")
    expect(card(page, "MCP servers").locator(".badge")).to_have_text("Running")
    expect(flags(page)).to_have_count(0)
    server.stop()
    assert Operator(http(config=config)).page()["servers"][0]["state"] == "idle"


def test_a_stdio_servers_failure_outlasts_it_until_the_definition_changes(page, serve, dashboard, machine):
    silent = scripted_server(on={"tools/list": "send(id=request['id'], error={'code': 1, 'message': 'no list'})"})
    servers = {"notes": needing(machine.root / "disk"), "silent": silent, "dying": scripted_server()}
    config = write_file(machine.root / "own.toml", mcp_config(**servers))
    box = serve("--config", config)
    box.tools()
    assert box.call("dying__run", code="err('out of luck'); os._exit(3)").is_error
    wait_until(lambda: [it["state"] for it in box.status()["servers"]] == ["failed"] * 3, "three failures")
    box.close()

    enter(page, dashboard(), "test/servers")
    expect(card(page, "MCP servers").locator(".output")).to_contain_text(["not mounted", "no list", "out of luck"])
    expect(flags(page)).to_have_accessible_name("The servers notes, silent, dying failed")
    config.write_text(mcp_config(notes=needing(machine.root / "other disk"), silent=silent))
    expect(card(page, "MCP servers").locator(".badge")).to_have_text(["Failed", "Idle"])
    expect(flags(page)).to_have_accessible_name("The server silent failed")


def test_a_workspace_keeps_its_latest_hundred_failures(http):
    config = mcp_config(**{f"s{number}": {"command": "false", "location": "host"} for number in range(101)})
    first = http(config=config)
    Api(first)["test"].ask("tools/list")
    first.stop()
    states = [server["state"] for server in Api(http(config=config))["test"]("GET", "mcps")["mcps"]]
    assert sorted(states) == ["failed"] * 100 + ["idle"]


def test_the_project_of_inits_configuration_is_shown_but_for_what_is_hidden(page, cli, serve, dashboard, machine):
    project = machine.cwd
    for name in ["src/main.py", ".env", "keys/private"]:
        write_file(project / name, f"the text of {name}\n")
    (project / "code").symlink_to("src")
    (project / "peek").symlink_to(".env")
    (project / "outside").symlink_to(write_file(machine.home / "diary", "the text of a diary"))
    assert cli("init", env={"PATH": "/usr/bin"}).returncode == 0
    config = project / "napbox.toml"
    config.write_text(config.read_text().replace('project = "."', 'project = "."\nhide = [".env", "keys"]'))
    box, server = serve("--config", config), dashboard(cwd=machine.home)
    enter(page, server, "test/files")
    expect(card(page, "Files").locator(".entry > a")).to_have_text(["src", "code", "napbox.toml", "outside", "peek"])
    expect(card(page, "Files")).not_to_contain_text("entries")
    entry(page, "code").click()
    entry(page, "main.py").click()
    expect(page.get_by_label("Content")).to_have_text("the text of src/main.py")
    (project / "src/main.py").write_text("edited by the user\n")
    expect(page.get_by_label("Content")).to_have_text("edited by the user")
    with page.expect_download() as download:
        button(page, "Download main.py").click()
    assert Path(download.value.path()).read_text() == "edited by the user\n"

    operator = Operator(server)
    for name in [".env", "peek", "keys", "keys/private", "outside", "../home/diary"]:
        assert operator.tab("files", item=f"{project}/{name}")["refusal"]
        assert operator.client.get(f"{operator.path}/file", params={"path": f"{project}/{name}"}).is_client_error
    assert box.status()["wakes"] == 0
    box.sh(f"touch {box.status()['workdir']}/scratch")
    page.get_by_role("navigation", name="Places").get_by_text("Workdir").click()
    expect(entry(page, "scratch")).to_be_visible()


def test_every_entry_of_a_large_folder_can_be_reached(page, http):
    server = http()
    Api(server)["test"].sh("mkdir logs && ln -s logs latest && cd logs && seq -w 1 1200 | xargs touch")
    enter(page, server, "test/files/latest")
    names = card(page, "Files").locator(".entry > a")
    for first, count in [("0001", 500), ("0501", 500)]:
        expect(names.first).to_have_text(first)
        expect(names).to_have_count(count)
        entry(page, "Next page").click()
    expect(names).to_have_text([f"{number}" for number in range(1001, 1201)])
    expect(entry(page, "Next page")).to_have_count(0)
    page.get_by_label("Go to a name").fill("1199")
    page.keyboard.press("Enter")
    expect(names).to_have_text(["1199", "1200"])


def test_images_and_text_open_in_place_and_no_script_of_theirs_runs(page, http):
    server = http()
    files = {
        "chart.png": base64.b64decode(PIXEL),
        "logo.svg": f'<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7">{SCRIPT}</svg>'.encode(),
        "page.html": SCRIPT.encode(),
        "false.png": SCRIPT.encode(),
        "windows.txt": "grüße".encode("utf-16"),
        "long.log": b"a" * 249_999 + "é and the end".encode(),
        "program": b"\x7fELF\0\0",
    }
    for name, content in files.items():
        Api(server)["test"]("PUT", f"files/{name}", content=content)
    enter(page, server, "test/files")

    def look_at(name):
        page.get_by_role("navigation", name="Folder").get_by_text("Workdir").click()
        entry(page, name).click()
        return card(page, "Files")

    for name, width in [("chart.png", 1), ("logo.svg", 7)]:
        image = look_at(name).get_by_role("img", name=name)
        expect(image).to_have_js_property("naturalWidth", width)
        assert image.get_attribute("src").startswith("data:")
    for name, text in [("page.html", SCRIPT), ("false.png", SCRIPT), ("windows.txt", "grüße")]:
        expect(look_at(name).get_by_label("Content")).to_have_text(text)
    expect(look_at("long.log").locator(".hint")).to_contain_text("the first 250 kB")
    assert page.get_by_label("Content").text_content() == "a" * 249_999
    expect(look_at("program")).to_contain_text("neither text nor an image")
    assert page.title() != "ran" and page.evaluate("localStorage.ran") is None
    assert Api(server)["test"]("GET")["wakes"] == 0


@pytest.mark.parametrize("site", ["e2b"], indirect=True)
def test_a_remote_sandboxs_files_are_read_through_its_server_and_never_wake_it(site, page, serve, dashboard):
    box, server = serve(config=site.config(history={"enabled": False})), dashboard()
    box.sh("mkdir out && echo far away > out/note.txt && ln -s out link")
    enter(page, server, "test/files")
    entry(page, "link").click()
    entry(page, "note.txt").click()
    expect(page.get_by_label("Content")).to_have_text("far away")
    operator = Operator(server)
    operator.act("sleep")
    expect(card(page, "Files")).to_contain_text("wake it to see them")
    assert operator.client.get(f"{operator.path}/file", params={"path": "out/note.txt"}).status_code == 503
    assert (box.status()["state"], box.status()["wakes"]) == ("asleep", 1)


def test_skills_that_the_agent_no_longer_has_are_shown_with_the_cause(page, serve, dashboard, cli, machine):
    folder = machine.root / "skills"
    for name in ["fine", "garbled", "gutted", "deleted", "removed"]:
        write_skill(folder, name)
    write_skill(folder / "more", "fine")
    os.mkfifo(write_skill(folder, "unreadable") / "pipe")
    (folder / "unreadable/pipe").replace(folder / "unreadable/SKILL.md")
    box = serve("--skills", folder)
    box.sh("rm -r skills/deleted skills/gutted/SKILL.md; printf '\\0\\1' > skills/garbled/SKILL.md")
    box.sh("ln -s /nowhere skills/dangling")
    assert cli("skills", "remove", "removed", "--skills", folder).returncode == 0
    enter(page, dashboard(), "test/skills")
    expect(card(page, "Skills").locator("strong")).to_have_text(["fine"])
    rows = card(page, "Not available to the agent").locator(".row")
    expect(rows).to_have_count(7)
    for name, standing, cause in [
        ("garbled", "Broken", "SKILL.md"),
        ("gutted", "Broken", "has no SKILL.md"),
        ("dangling", "Broken", "leads nowhere"),
        ("deleted", "Deleted", "deleted in the sandbox"),
        ("removed", "Removed", "removed from this workspace"),
        ("fine", "Skipped", f"is taken by {folder}/fine"),
        ("unreadable", "Skipped", "file"),
    ]:
        row = rows.filter(has=page.locator("strong", has_text=name))
        expect(row.locator(".badge")).to_have_text(standing)
        expect(row.locator(".cause")).to_contain_text(cause)
