"""Adding skills to a workspace and removing them, from the command line and as an agent."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until, write_skill
from harness.archives import manifest, write_zip

MANAGE = 'toolsets = ["core", "manage"]\n'
MEDDLING = {
    "nothing": "true",
    "edited": "echo 'echo mine' > skills/a/run; touch skills/a/extra",
    "deleted": "rm -r skills/a",
    "broken": "echo nonsense > skills/a/SKILL.md",
    "a file": "rm -r skills/a; touch skills/a",
    "a link": "mv skills/a moved; ln -s ../moved skills/a",
    "locked": "mkdir skills/a/d; touch skills/a/d/f; chmod 0 skills/a/d skills/a; chmod 500 skills",
}


def version(tmp_path, word, name="a"):
    return write_skill(tmp_path / word, name, f"Version {word}.", files={"run": f"#!/bin/sh\necho {word}\n"})


def catalogue(box):
    return {skill["name"]: skill["description"] for skill in box.call("skill").data["skills"]}


def says(cli, *arguments):
    result = cli("skills", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def stored(machine):
    return list((machine.workspace_dir / "added-skills").iterdir())


def test_an_added_skill_is_a_copy_that_is_served_asleep_and_delivered_on_need(serve, cli, backend, tmp_path):
    box = serve("--backend", backend)
    assert says(cli, "add", version(tmp_path, "one") / "SKILL.md") == "Added a.\n"
    shutil.rmtree(tmp_path / "one")
    assert catalogue(box) == {"a": "Version one."}
    assert box.status()["wakes"] == 0
    assert box.sh("ls -d skil?s/* || true") == ""
    assert box.sh("skills/a/run") == "one\n"
    assert catalogue(serve()) == {"a": "Version one."}
    assert catalogue(serve("--workspace", "other")) == {}


def test_the_same_again_changes_nothing_and_a_new_version_replaces_the_old(cli, machine, tmp_path):
    says(cli, "add", version(tmp_path, "one"))
    before = stored(machine)
    assert says(cli, "add", tmp_path / "one") == "a is added already.\n"
    assert stored(machine) == before
    (tmp_path / "one/a/run").write_text("only the script changes")
    assert says(cli, "add", tmp_path / "one") == "Added a.\n"
    [folder] = stored(machine)
    assert (folder / "run").read_text() == "only the script changes"


@pytest.mark.parametrize("meddling", MEDDLING)
def test_an_explicit_change_beats_whatever_the_agent_did(serve, cli, tmp_path, meddling):
    box = serve("--skills", version(tmp_path, "seed"))
    for word in ["one", "one"]:
        box.sh(f"test -d skills/a && {MEDDLING[meddling]}")
        says(cli, "add", version(tmp_path, word))
        assert catalogue(box) == {"a": f"Version {word}."}
        assert box.sh("skills/a/run; ls skills/a") == f"{word}\nSKILL.md\nrun\n"
    box.sh(MEDDLING[meddling])
    assert says(cli, "remove", "a") == "Removed a.\n"
    assert catalogue(box) == {}
    assert box.sh("ls -A skills") == ""


def test_a_running_job_sees_a_change_without_another_operation(serve, cli, tmp_path):
    box = serve("--skills", version(tmp_path, "seed"))
    job = box.call("bash", command="until skills/a/run 2>&1 | grep one; do sleep 0.05; done", background=True)
    says(cli, "add", version(tmp_path, "one"))
    assert box.call("job", action="wait", job_id=job.data["job_id"]).data["exit_code"] == 0


def test_removing_lasts_and_is_safe_to_repeat(serve, cli, machine, tmp_path):
    seed = ["--skills", version(tmp_path, "seed")]
    assert "nothing was removed" in says(cli, "remove", "../x", *seed)
    assert not machine.workspace_dir.exists()
    box = serve(*seed)
    box.sh("cp -r skills/a skills/fork")
    assert says(cli, "remove", "a", *seed) == "Removed a.\n"
    assert "nothing was removed" in says(cli, "remove", "a", *seed)
    assert list(catalogue(serve(*seed))) == ["fork"]
    assert "was removed" in box.call("skill", name="a").text
    assert says(cli, "remove", "fork") == "Removed fork.\n"
    box.sh(f"mkdir skills/a && echo '{manifest('', 'a').content}' > skills/a/SKILL.md")
    assert catalogue(box) == {"a": "About a."}
    assert (tmp_path / "seed/a/run").exists()


def test_a_process_without_the_seeds_withdraws_none_of_them(serve, cli, tmp_path):
    serve("--skills", version(tmp_path, "seed")).sh("skills/a/run")
    says(cli, "add", version(tmp_path, "one", "b"))
    assert cli("exec", "--", "sh", "-c", "ls skills; skills/a/run").stdout == "a\nb\nseed\n"


def test_materialize_all_takes_in_what_another_process_adds(serve, cli, tmp_path):
    box = serve(config='[skills]\nmaterialize = "all"')
    for name in "ab":
        box.sh("true")
        says(cli, "add", version(tmp_path, "one", name))
        assert box.sh(f"skil?s/{name}/run") == "one\n"


def test_names_that_want_one_folder_stay_apart(serve, cli, tmp_path):
    says(cli, "add", version(tmp_path, "one", "C++"))
    says(cli, "add", version(tmp_path, "two", "C#"))
    says(cli, "add", version(tmp_path, "three", "C#"))
    assert catalogue(serve()) == {"C++": "Version one.", "C#": "Version three."}


def test_racing_processes_never_show_half_an_archive(serve, cli, machine, tmp_path):
    def archive(number):
        return write_zip(tmp_path / f"{number}.zip", [manifest(f"{name}/SKILL.md", name, number) for name in "abc"])

    box = serve()
    with ThreadPoolExecutor(4) as pool:
        adding = [pool.submit(says, cli, "add", archive(number)) for number in range(8)]
        while not all(add.done() for add in adding):
            assert list(catalogue(box)) in ([], ["a", "b", "c"])
    assert {add.result() for add in adding} == {"Added a.\nAdded b.\nAdded c.\n"}
    assert len({(folder / "SKILL.md").read_text()[-2] for folder in stored(machine)}) == 1
    assert len(stored(machine)) == 3


def test_a_missing_source_is_named(cli):
    result = cli("skills", "add", "nowhere/SKILL.md")
    assert (result.returncode, result.stderr) == (1, "napbox: cannot add nowhere/SKILL.md: it does not exist\n")


def test_listing_survives_a_closed_stderr(cli, tmp_path):
    (version(tmp_path, "one", "bad") / "SKILL.md").write_text("nonsense")
    reader, writer = os.pipe()
    os.close(reader)
    result = cli("skills", "list", "--json", "--skills", version(tmp_path, "one").parent, stderr=writer)
    os.close(writer)
    assert (result.returncode, len(json.loads(result.stdout))) == (0, 1)


@pytest.mark.parametrize("target", ["host/skills", "host/a.zip", "project/state/private"])
def test_the_sandbox_cannot_swap_a_skills_path_for_a_link(serve, tmp_path, target):
    write_skill(tmp_path / "host/skills", "private")
    write_skill(tmp_path / "project/state", "private")
    write_zip(tmp_path / "host/a.zip", [manifest("SKILL.md", "private")])
    project = tmp_path / "project"
    write_skill(project / "skills", "a")
    flags = ["--project", project, "--skills", project / "skills", "--state-dir", project / "state"]
    box = serve("--backend", "bubblewrap", *flags)
    assert list(catalogue(box)) == ["a"]
    box.sh(f"rm -r skil?s && ln -s {tmp_path / target} skil''ls")
    assert catalogue(box) == catalogue(serve(*flags)) == {}


def test_nor_a_folder_that_the_path_only_passes(serve, tmp_path):
    write_skill(tmp_path / "host/skills", "private")
    project = tmp_path / "project"
    write_skill(project / "skills", "a")
    (project / "sub").mkdir()
    flags = ["--project", project, "--skills", project / "sub/../skills"]
    serve(*flags).sh(f"rmdir sub && ln -s {tmp_path / 'host/skills'} sub")
    assert catalogue(serve(*flags)) == {}


def test_an_agent_adds_text_asleep_and_clients_are_told(serve):
    assert "add_skill" not in serve().tools()
    box = serve(config=MANAGE)
    assert box.call("add_skill", content=manifest("", "a").content).data["skills"][0]["changed"]
    wanted = {f"notifications/{feature}/list_changed" for feature in ["tools", "prompts", "resources"]}
    wait_until(lambda: {note.method for note in box.notifications} >= wanted, "the announcements")
    assert "About a." in box.tools()["skill"].description
    assert [box.call("remove_skill", name="a").data["removed"] for _ in range(2)] == [True, False]
    assert "no description" in box.call("add_skill", content="---\nname: b\n---\n").text
    assert "either" in box.call("add_skill").text
    assert box.status()["wakes"] == 0


def test_an_agent_adds_its_own_folder_or_archive(serve, backend, tmp_path):
    version(tmp_path, "project", "a")
    version(tmp_path, "project", "b")
    box = serve("--backend", backend, "--project", tmp_path / "project", config=MANAGE)
    workdir = box.status()["workdir"]
    box.sh(f"tar -czf {workdir}/b.tgz b && rm -r b")
    for path in ["a", "a/SKILL.md", f"{workdir}/b.tgz"]:
        assert not (result := box.call("add_skill", path=path)).is_error, result.text
    assert list(catalogue(box)) == ["a", "b"]


def test_an_agent_cannot_name_the_hosts_files(serve, backend, tmp_path):
    private = write_skill(tmp_path / "host", "private", files={"key": "hush"})
    subprocess.run(["tar", "-cf", "private.tar", "private"], cwd=private.parent, check=True)
    box = serve("--backend", backend, config=MANAGE)
    box.sh(f"ln -s {private} dir; ln -s {private}.tar tar; mkdir m; ln -s {private}/SKILL.md m; mkfifo pipe")
    for path in [private, f"{private}.tar", "../../../../host/private", "dir", "dir/SKILL.md", "tar", "m", "pipe"]:
        assert box.call("add_skill", path=str(path)).is_error, path
    box.sh(f"mkdir a; echo '{manifest('', 'a').content}' > a/SKILL.md; ln -s {private}/key a")
    assert "key is left out" in box.call("add_skill", path="a").text
    assert list(catalogue(box)) == ["a"]
    assert box.sh("ls skills/a") == "SKILL.md\n"
