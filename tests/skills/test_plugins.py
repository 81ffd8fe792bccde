"""Claude Code's plugins, and folders that skills share."""

import json
import tomllib

import pytest

from harness import write_skill
from harness.sandboxes import succeeds, write_file


def plugin(root, name, **skills):
    write_file(root / ".claude-plugin/plugin.json", json.dumps({"name": name}))
    for skill, body in skills.items():
        write_skill(root / "skills", skill, body=body)
    return root


def names(box):
    return [skill["name"] for skill in box.call("skill").data["skills"]]


@pytest.fixture
def plugins(machine):
    """Three versions of one plugin."""
    folder = machine.home / ".claude/plugins"
    for version in ("1.2.0", "1.9.0", "1.10.0"):
        plugin(folder / "cache/market/mail" / version, "mail", send=f"Version {version}.")
    return folder


def record(plugins, *installs):
    listed = [{**install, "installPath": str(plugins / "cache/market/mail" / version)} for version, install in installs]
    return json.dumps({"version": 2, "plugins": {"mail@market": listed}}, indent=1)


def test_init_finds_the_installed_version_alone(serve, cli, machine, plugins):
    plugin(plugins / "marketplaces/market/plugins/pager", "pager", page="Not installed.")
    write_file(plugins / "installed_plugins.json", record(plugins, ("1.2.0", {"scope": "user"})))
    assert cli("init").returncode == 0
    assert tomllib.loads((machine.cwd / "napbox.toml").read_text())["skills"]["paths"] == ["~/.claude/plugins"]
    box = serve("--config", "napbox.toml")
    assert names(box) == ["send"]
    for name in ("send", "mail:send", "/Mail:Send"):
        assert "Version 1.2.0." in box.call("skill", name=name).text

    of_project = {"scope": "project", "projectPath": str(machine.cwd)}
    of_another = {"scope": "project", "projectPath": str(plugins)}
    updated = record(plugins, ("1.2.0", {"scope": "user"}), ("1.10.0", of_another), ("1.9.0", of_project))
    (plugins / "installed_plugins.json").write_bytes(updated.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "Version 1.9.0." in box.call("skill", name="send").text
    write_file(machine.home / ".claude/settings.json", '{"enabledPlugins": {"mail@market": false}}')
    assert names(box) == []


def test_without_a_record_the_highest_version_counts(serve, cli, plugins):
    assert "Version 1.10.0." in serve("--skills", plugins).call("skill", name="send").text
    assert cli("skills", "check", "--skills", plugins).returncode == 0


@pytest.mark.parametrize(
    "name", ["installed_plugins.json", "../settings.json", "cache/market/mail/1.2.0/.claude-plugin/plugin.json"]
)
def test_a_broken_file_is_named_and_turns_no_plugin_on(serve, cli, plugins, name):
    write_file(plugins / "installed_plugins.json", record(plugins, ("1.2.0", {"scope": "user"})))
    write_file(plugins / name, '{"enabledPlugins": {"mail@market": false,}}')
    checked = cli("skills", "check", "--skills", plugins)
    assert checked.returncode == 1 and f"{name.removeprefix('../')}: it is not plain JSON" in checked.stdout
    assert names(serve("--skills", plugins)) == []


def test_two_plugins_with_one_skill_name_are_both_reached(serve, machine):
    for name in ("mail", "pager"):
        plugin(machine.root / "market" / name, name, setup=f"Sets up {name}.")
    box = serve("--skills", machine.root / "market")
    assert names(box) == ["mail:setup", "pager:setup"]
    assert "mail:setup, pager:setup" in box.call("skill", name="setup").text
    for name in ("mail", "pager"):
        text = box.call("skill", name=f"{name}:setup").text
        assert f"Sets up {name}." in box.sh(f"cat {text.split('Base folder: ')[1].split()[0]}/SKILL.md")
    assert names(box) == ["mail:setup", "pager:setup"]


@pytest.mark.parametrize("site", ["bubblewrap", "local", "docker-volume"], indirect=True)
def test_a_plugins_root_is_read_asleep_and_delivered_when_it_is_used(site, serve, machine):
    root = plugin(machine.root / "plugin", "tally", count='RUN "${CLAUDE_PLUGIN_ROOT}/scripts/count.sh"\n')
    script = write_file(root / "scripts/count.sh", '#!/bin/sh\ncat "$(dirname "$0")/../data/total"')
    write_file(root / "data/total", "7")
    write_file(root / ".env", "KEY=hunter2")
    box = serve("--skills", root, config=site.config())
    command = box.call("skill", name="count").text.split("RUN ")[1].splitlines()[0]
    assert "data/total" in box.call("read", file_path=command.strip('"')).text and box.status()["wakes"] == 0
    assert not succeeds(box, "find . -name total | grep .")
    assert box.sh(command) == "7" and names(box) == ["count"]
    assert not succeeds(box, "grep -r hunter2 skills")
    script.write_text("#!/bin/sh\necho updated")
    assert box.sh(command) == "updated\n"


def test_a_folder_beside_skills_is_shared_by_a_link_and_by_its_name(serve, backend, machine):
    skills = machine.root / "skills"
    review = write_skill(skills, "review", body="Follow style.md and ../_common/tone.md.")
    for path in (
        "_common/style.md",
        "_common/tone.md",
        "templates/letter.md",
        "templates/.keep",
        "private/key",
        ".env",
    ):
        write_file(skills / path, f"{path}\n")
    write_file(machine.root / "key", "hunter2")
    links = {"style.md": "../_common/style.md", "forms": "../templates", "out": "../../key", "env": "../.env"}
    for name, target in links.items():
        (review / name).symlink_to(target)
    box = serve("--backend", backend, "--skills", skills)
    for file in ("style.md", "../_common/tone.md", "forms/letter.md"):
        assert not box.call("skill", name="review", file=file).is_error
    for file in ("out", "env", "../private/key"):
        assert box.call("skill", name="review", file=file).is_error
    assert box.status()["wakes"] == 0

    shown = box.sh("cd skills/review; cat style.md ../_common/tone.md forms/letter.md")
    assert shown == "_common/style.md\n_common/tone.md\ntemplates/letter.md\n"
    box.sh("echo ../private/key >> skills/review/SKILL.md")
    assert not succeeds(box, "cat skills/private/key || cat skills/review/out || cat skills/review/env")
    assert box.sh("ls skills").split() == ["_common", "review"]


def test_a_clone_reaches_none_of_its_neighbours_and_no_skill_reaches_a_clone(serve, machine):
    folder = machine.root / "src"
    for name, neighbour in [("cloned", "notes"), ("unpacked", "app")]:
        write_file(folder / neighbour / "key", "hunter2")
        (write_skill(folder, name, body=f"See ../{neighbour}/key") / "link").symlink_to(f"../{neighbour}")
    for name in ("cloned", "app"):
        (folder / name / ".git").mkdir()
    box = serve("--skills", folder)
    assert box.sh("ls skills").split() == ["cloned", "unpacked"] and not succeeds(box, "grep -R hunter2 skills")


@pytest.mark.parametrize("flags", [[], ["--project", "."]], ids=["cloned", "writable"])
def test_a_record_cannot_lead_out_of_its_folder(serve, machine, flags):
    plugin(machine.root / "private", "private", secret="Not for this agent.")
    installs = {"a@b": [{"installPath": f"{machine.cwd}/skills/../../private"}]}
    write_file(machine.cwd / "skills/installed_plugins.json", json.dumps({"plugins": installs}))
    assert names(serve("--skills", "skills", *flags)) == []
