"""Skills reach the sandbox on need, and from then on its copy is the truth."""

import os
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

from harness import PYTHON, Box, python_flags, write_skill
from harness.accounts import ACCOUNTS, machine_of

NEW_MANIFEST = "---\nname: new\ndescription: Made here.\n---\nNew body."
NEW_SKILL = f"mkdir -p skills/new && echo '{NEW_MANIFEST}' > skills/new/SKILL.md"


@pytest.fixture
def skills(tmp_path):
    for name in "abc":
        write_skill(
            tmp_path / "skills",
            name,
            f"About {name}.",
            f"Body of {name}.\n",
            files={"run.sh": f"#!/bin/sh\necho {name}\n"},
        )
    return tmp_path / "skills"


@pytest.fixture
def start(serve, backend, skills):
    return lambda *flags, **options: serve("--backend", backend, "--skills", skills, *flags, **options)


def present(box):
    """What the sandbox has, asked without naming the folder."""
    return box.sh("ls -A skil?s 2>/dev/null || true").split()


def catalogue(box):
    return {skill["name"]: skill["description"] for skill in box.call("skill").data["skills"]}


def test_only_opened_and_named_skills_arrive(start):
    box = start()
    catalogue(box)
    assert present(box) == []
    base = box.call("skill", name="a").text.split("Base folder: ")[1].split("\n")[0]
    assert present(box) == ["a"]
    assert box.sh(f"{base}/run.sh") == "a\n"
    assert box.sh("./run.sh", cwd="skills/b") == "b\n"
    box.sh(NEW_SKILL)
    assert present(box) == ["a", "b", "new"]
    assert box.status()["materialized_skills"] == ["a", "b"]
    assert box.sh("ls skills").split() == ["a", "b", "c", "new"]


def test_the_file_tools_see_the_same_skills_as_the_shell(start):
    box = start()
    assert not box.call("edit", file_path="skills/a/SKILL.md", old_string="Body", new_string="Text").is_error
    assert "Text of a." in box.call("read", file_path="skills/a/SKILL.md").text
    assert "run.sh" in box.call("grep", pattern="echo", path="skills/b").text
    assert present(box) == ["a", "b"]
    box.sh('echo scratch > "$HOME/note"; ln -s "$HOME/note" skills/a/note; rm skills/a/run.sh')
    assert "scratch" in box.call("read", file_path="skills/a/note").text
    assert box.call("read", file_path="skills/a/run.sh").is_error


def test_a_process_without_sources_takes_nothing_away(start, cli, backend):
    start().sh("ls skills/a")
    assert cli("exec", "--backend", backend, "--", "ls", "skills").stdout == "a\n"


def test_materialize_all_delivers_unasked(start):
    assert present(start(config='[skills]\nmaterialize = "all"')) == ["a", "b", "c"]


def test_the_siblings_that_a_skill_refers_to_come_with_it(start, skills):
    write_skill(skills, "top", body="See ../middle.", files={"x.md": "../top/x.md ../nothing"})
    write_skill(skills, "middle", files={"bin/go.sh": '#!/bin/sh\nexec "$(dirname "$0")/../../c/run.sh"\n'})
    box = start()
    box.call("skill", name="top")
    assert present(box) == ["c", "middle", "top"]
    assert box.sh("skills/middle/bin/go.sh") == "c\n"


def test_a_copy_has_modes_and_inner_links_but_nothing_from_outside(start, skills, tmp_path):
    skill = write_skill(
        skills, "d", files={"script": "#!/bin/sh\necho hi", "tool": "x", "data": "x", ".git/config": "x"}
    )
    (skill / "script").chmod(0o444)
    (skill / "tool").chmod(0o700)
    (skill / "empty").mkdir()
    (skill / "alias").symlink_to("data")
    (skill / "leak").symlink_to(skills / "a/run.sh")
    (skill / "SKILL.md").rename(tmp_path / "linked.md")
    (skill / "skill.md").symlink_to(tmp_path / "linked.md")
    box = start()
    assert box.sh("LC_ALL=C ls -AF skills/d").split() == ["SKILL.md", "alias@", "data", "empty/", "script*", "tool*"]
    (skill / "data").write_text("the copy counts as untouched")
    assert box.sh("cat skills/d/alias") == "the copy counts as untouched"


def test_names_that_are_not_safe_get_folders_that_are(start, skills):
    names = ["../../up", "PDF Tools", "C++", "C#", "$(touch x)", "..", "数" * 150]
    for number, name in enumerate(names):
        skill = write_skill(skills, f"odd{number}", files={"id": str(number)})
        (skill / "SKILL.md").write_text(f'---\nname: "{name}"\ndescription: Odd.\n---\n')
    box = start()
    for number, name in enumerate(names):
        base = box.call("skill", name=name).text.split("Base folder: ")[1].split("\n")[0]
        assert base.split("/")[-2] == "skills" and box.sh(f"cat {base}/id") == str(number)
    assert set(names) < set(catalogue(box))


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_what_the_sandbox_does_shows_at_once_and_in_a_new_process(start, skills, ending):
    def check(box):
        assert "Edited of a." in box.call("skill", name="a").text
        assert "was deleted" in box.call("skill", name="b").text
        assert "New body." in box.call("skill", name="new").text
        assert catalogue(box) == {"a": "Edited a.", "c": "About c.", "new": "Made here."}

    box = start()
    box.sh(f"sed -i 's/About/Edited/; s/Body/Edited/' skills/a/SKILL.md && rm -r skills/b && {NEW_SKILL}")
    check(box)
    getattr(box, ending)()

    box = start()
    check(box)
    assert box.descendants() == []
    assert box.sh("ls skills").split() == ["a", "c", "new"]
    assert "About a." in (skills / "a/SKILL.md").read_text() and (skills / "b").exists()


def test_an_edit_that_keeps_size_and_time_is_noticed(start):
    box = start()
    box.sh("cp -p skills/a/SKILL.md old; sleep 0.1")
    assert catalogue(box)["a"] == "About a."
    box.sh("sed s/About/Round/ old 1<> skills/a/SKILL.md; touch -r old skills/a/SKILL.md")
    assert catalogue(box)["a"] == "Round a."


def test_a_changed_source_replaces_only_an_untouched_copy(start, skills):
    write_skill(skills, "gone")
    write_skill(skills, "kept")
    (skills / "a/helper.py").write_text("")
    box = start(*python_flags())
    box.sh(f"ls skills; cd skills/a && {PYTHON} -c 'import helper' && test -d __pycache__")
    box.sh("echo 'echo mine' >> skills/b/run.sh; rm -r skills/c; touch skills/kept/notes")
    for name in "abc":
        write_skill(skills, name, "Version two.", "Second body.", files={"run.sh": "#!/bin/sh\necho two\n"})
    shutil.rmtree(skills / "gone")
    shutil.rmtree(skills / "kept")

    assert catalogue(box) == {"a": "Version two.", "b": "About b.", "kept": "The kept skill."}
    assert box.call("read", file_path="skills/gone/SKILL.md").is_error
    assert box.sh("skil?s/a/run.sh; skil?s/b/run.sh") == "two\nb\nmine\n"
    assert present(box) == ["a", "b", "kept"]

    (skills / "a/run.sh").write_text("#!/bin/sh\necho three\n")
    assert "three" in box.call("skill", name="a", file="run.sh").text
    (skills / "a/run.sh").write_text("#!/bin/sh\necho four\n")
    assert box.sh("skills/a/run.sh") == "four\n"


def test_skills_copied_renamed_linked_or_broken_in_the_sandbox(start):
    box = start()
    box.sh("cp -r skills/a skills/twin; sed -i 's/name: b/name: renamed/' skills/b/SKILL.md; echo > skills/c/SKILL.md")
    box.sh(f'{NEW_SKILL}; mv skills/new repo; ln -s "$PWD/repo" skills/new')
    assert list(catalogue(box)) == ["a", "new", "renamed", "twin"]
    assert "/skills/twin\n" in box.call("skill", name="twin").text
    assert "/skills/b\n" in box.call("skill", name="renamed").text and box.call("skill", name="b").is_error
    assert "/skills/c: SKILL.md: it has no front matter" in box.call("skill").data["note"]
    assert "no front matter" in box.call("skill", name="c").text


def test_links_pipes_and_huge_files_in_the_workspace_neither_leak_nor_block(start, skills, tmp_path):
    private = write_skill(tmp_path / "private", "secret", "hunter2", "hunter2")
    box = start()
    box.sh(
        f"cd skills; ln -s {private} folder; mkdir file pipe; ln -s {private}/SKILL.md file/;"
        f"mkfifo pipe/SKILL.md a/pipe; ln -s {private}/SKILL.md a/leak; truncate -s 50G a/huge b/SKILL.md"
    )
    write_skill(skills, "a", "Version two.")
    assert catalogue(box) == {"a": "About a.", "b": "About b.", "c": "About c."}
    assert "Body of b." in box.call("skill", name="b").text
    for arguments in [{"name": name} for name in ("folder", "file", "pipe")] + [
        {"name": "a", "file": file} for file in ("leak", "pipe")
    ]:
        result = box.call("skill", arguments)
        assert result.is_error and "hunter2" not in result.text, arguments


def test_nothing_is_delivered_through_a_link_in_place_of_the_skills_folder(start, tmp_path):
    (tmp_path / "outside").mkdir()
    box = start()
    box.sh(f"ln -s {tmp_path}/outside skil''ls")
    refused = box.call("bash", command="skills/a/run.sh")
    assert refused.is_error and 'cannot deliver the skill "a"' in refused.text
    box.sh("rm skills")
    assert box.sh("skills/a/run.sh") == "a\n"
    assert os.listdir(tmp_path / "outside") == []


def test_a_skill_that_is_too_large_stops_no_other(start, skills):
    with (skills / "a/weights").open("wb") as file:
        file.truncate(1 << 30)
    box = start()
    assert "too large" in box.call("skill", name="a").text
    assert box.sh("ls skills").split() == ["b", "c"]
    assert "256 MiB" in box.call("bash", command="skills/a/run.sh").text


def test_two_processes_and_many_calls_deliver_whole_skills(start, skills):
    write_skill(skills, "big", files={f"f/{number}": "x" for number in range(300)})
    boxes = [start(), start()]
    calls = [
        box.start("bash", command="echo >> skills/big/log; ls skills/big/f | wc -l") for box in boxes for _ in range(6)
    ]
    assert [call.result().data["stdout"].strip() for call in calls] == ["300"] * 12
    assert boxes[0].sh("wc -l < skills/big/log").strip() == "12"


def test_a_crash_in_mid_delivery_is_no_deletion(start, machine):
    box = start()
    box.sh("ls skills/a skills/b")
    box.close()
    # As a crash leaves things: `a` before its rename, `b` after.
    with closing(sqlite3.connect(machine.state_dir / "napbox.db")) as database, database:
        assert database.execute("UPDATE skill_deliveries SET intended = delivered, delivered = NULL").rowcount == 2
    shutil.rmtree(machine.workspace_dir / "workdir/skills/a")

    box = start()
    assert list(catalogue(box)) == ["a", "b", "c"]
    assert present(box) == ["a", "b"]
    box.sh("rm -r skil?s/b")
    assert list(catalogue(box)) == ["a", "c"]


def test_workspaces_share_sources_but_not_edits(start):
    start().sh("rm -r skills/a")
    assert start("--workspace", "other").sh("skills/a/run.sh") == "a\n"


def test_a_source_that_holds_the_state_directory_does_not_share_what_workspaces_make(start, machine):
    start().sh(NEW_SKILL)
    assert list(catalogue(start("--workspace", "other", "--skills", machine.root))) == ["a", "b", "c"]


def test_a_copy_that_was_made_read_only_is_kept(start, skills):
    box = start()
    box.sh("chmod a-w skills/a")
    write_skill(skills, "a", "Version two.")
    assert catalogue(box)["a"] == "About a."
    box.sh("chmod u+w skills/a")
    assert catalogue(box)["a"] == "Version two."


@pytest.mark.parametrize("account", ACCOUNTS)
def test_a_cache_that_is_hard_to_remove_stops_no_later_delivery(backend, account):
    with contextmanager(machine_of)(account) as machine:
        skills = machine.root / "skills"
        write_skill(skills, "a", files={"version": "one\n"})
        write_skill(skills, "b", files={"version": "other\n"})
        with Box(machine, machine.command("serve", "--backend", backend, "--skills", skills)) as box:
            box.sh("cd skills/a; mkdir __pycache__; touch __pycache__/file; chmod a-w __pycache__")
            (skills / "a/version").write_text("two\n")
            assert box.sh("cat skills/a/version") == "two\n"
            assert box.sh("cat skills/b/version") == "other\n"


def test_a_relative_path_to_a_skill_from_a_project_gets_a_hint(serve, machine, tmp_path):
    box = serve("--project", machine.cwd, "--skills", write_skill(tmp_path / "skills", "greet"))
    assert (
        f"skills lie in {box.status()['workdir']}/skills" in box.call("bash", command="cat skills/greet/SKILL.md").text
    )
