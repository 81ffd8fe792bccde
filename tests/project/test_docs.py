"""The manual, taken from its own text: the README's commands run, links lead somewhere, quoted messages are real."""

import json
import os
import re
import shlex
import subprocess
import tomllib

import pytest

from harness import BINARY, CHECKOUT, PATIENCE, SOURCE_FOLDERS, Box, write_skill
from harness.sandboxes import write_file
from harness.servers import mcp_config, scripted_server

README = CHECKOUT / "README.md"
SKILL = CHECKOUT / "skills/napbox"
PAGES = [README, CHECKOUT / "CONTRIBUTING.md", SKILL / "SKILL.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each link within the repository, as its file and its fragment."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    parts = [target.partition("#") for target in targets if "://" not in target]
    return [((page.parent / path).resolve() if path else page, fragment) for path, _, fragment in parts]


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def shell(script, cwd, env):
    return subprocess.run(["bash", "-ec", script], cwd=cwd, env=env, capture_output=True, text=True, timeout=PATIENCE)


@pytest.fixture
def installed(machine):
    """The variables of a user who has the build under test on the PATH, and no variable of napbox's."""
    folder = machine.home / ".cargo/bin"
    folder.mkdir(parents=True)
    (folder / "napbox").symlink_to(BINARY)
    return {"PATH": f"{folder}:/usr/bin:/bin", "NAPBOX_STATE_DIR": None, "NAPBOX_WORKSPACE": None}


def test_the_readme_leads_from_nothing_to_an_agent_at_work(machine, installed):
    install, set_up, _ = blocks(README, "sh")
    # A release build takes minutes, so this line is only checked, and the build under test stands for its result.
    *command, crate = shlex.split(install)
    assert command == ["cargo", "install", "--locked", "--path"]
    assert tomllib.loads((CHECKOUT / crate / "Cargo.toml").read_text())["package"]["name"] == "napbox"

    write_file(machine.cwd / "main.py")
    write_skill(machine.cwd / ".claude/skills", "greet", files={"hello.sh": "echo hello"})
    done = shell(set_up, machine.cwd, machine.environment(installed))
    assert done.returncode == 0, done.stderr
    assert "main.py" in done.stdout.splitlines()

    (entry,) = blocks(README, "json")
    entry = json.loads(entry.replace("/path/to/project", str(machine.cwd)))["mcpServers"]["napbox"]
    assert shlex.join([entry["command"], *entry["args"]]) in done.stdout, "init prints another entry"
    with Box(machine, [entry["command"], *entry["args"]], env=installed) as box:
        assert "hello.sh" in box.call("skill", name="greet").text
        assert box.status()["state"] == "asleep" and not box.descendants()
        assert box.sh(f"sh {box.status()['workdir']}/skills/greet/hello.sh > greeting") == ""
    assert (machine.cwd / "greeting").read_text() == "hello\n"


def test_the_readmes_two_scripts():
    demo, test = blocks(README, "sh")[-1].splitlines()
    # The variable spares the demo its build.
    shown = shell(demo, CHECKOUT, os.environ | {"NAPBOX_BINARY": str(BINARY)})
    assert shown.returncode == 0 and "asleep" in shown.stdout and "awake" in shown.stdout, shown.stderr
    # The other is what runs this test, and would never end if it were run from here.
    (script,) = shlex.split(test, comments=True)
    assert os.access(CHECKOUT / script, os.X_OK) and f"step {script}\n" in (CHECKOUT / ".ci/run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{file}#{fragment}"
        for file, fragment in links(page)
        if not file.exists() or (fragment and fragment not in anchors(file))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert set(CHECKOUT.glob("docs/*.md")) <= {file for file, _ in links(README)}


@pytest.mark.parametrize("page", [CHECKOUT / "docs/troubleshooting.md", SKILL / "SKILL.md"], ids=["docs", "skill"])
def test_quoted_messages_are_in_the_source(page):
    source = "".join(file.read_text() for folder in SOURCE_FOLDERS for file in folder.rglob("*.rs"))
    source = re.sub(r"\\\n\s*", "", re.sub(r"^\s*//.*", "", source, flags=re.MULTILINE))
    quotes = re.findall("“(.*?)”", page.read_text())
    assert quotes
    assert not [piece for quote in quotes for piece in quote.split(" … ") if piece not in source]


def test_the_example_test_of_the_contributing_page_passes(serve, backend):
    (example,) = blocks(CHECKOUT / "CONTRIBUTING.md", "python")
    defined = {}
    exec(example, {}, defined)
    (test,) = defined.values()
    test(serve, backend)


def test_the_operating_skill_is_flawless_and_its_configuration_loads(cli, machine):
    checked = cli("skills", "check", "--skills", SKILL)
    assert (checked.returncode, checked.stdout) == (0, "1 loaded, 0 with warnings, 0 skipped\n")
    write_file(machine.root / ".mcp.json", '{"mcpServers": {"time": {"command": "mcp-server-time"}}}')
    write_skill(machine.root / "skills", "greet")
    (machine.home / ".nvm").mkdir()
    (config,) = blocks(SKILL / "SKILL.md", "toml")
    listed = cli("mcp", "list", config=config)
    assert listed.returncode == 0 and listed.stdout.startswith("time"), listed.stderr


@pytest.fixture
def smoke_check(machine, installed):
    """Runs the skill's own command on a configuration, for a user whose workspace must survive it."""
    (command,) = blocks(SKILL / "SKILL.md", "sh")
    env = machine.environment({"PATH": installed["PATH"]})
    assert machine.run("exec", "--", "touch", "work").returncode == 0

    def run(config, more=""):
        write_file(machine.cwd / "napbox.toml", config)
        done = shell(command.replace("{baseDir}", shlex.quote(str(SKILL))).strip() + more, machine.cwd, env)
        assert [entry["id"] for entry in json.loads(machine.run("workspace", "list", "--json").stdout)] == ["test"]
        assert (machine.workspace_dir / "workdir/work").exists()
        return done

    return run


def test_the_smoke_check_passes(smoke_check, backend):
    done = smoke_check(mcp_config(sandbox={"backend": backend}, one=scripted_server(tools=["ping"])))
    assert done.returncode == 0, done.stderr
    assert [line[:4] for line in done.stdout.splitlines()] == ["ok: "] * 5


@pytest.mark.parametrize(
    ("config", "more", "said"),
    [
        ("[sandbox]\nnetwrok = 'open'", "", "did you mean `network`"),
        ("[sandbox]\nsetup = ['exit 3']", "", "FAILED: a sandbox starts"),
        ("[mcp.one]\ncommand = 'nowhere'", "", "`nowhere` was not found"),
        ("", " --workspace test", "leave out --workspace"),
    ],
    ids=["setting", "sandbox", "server", "own-workspace"],
)
def test_the_smoke_check_fails_with_the_cause(smoke_check, config, more, said):
    done = smoke_check(config, more)
    assert done.returncode == 1 and said in done.stderr, done.stderr
