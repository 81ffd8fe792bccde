"""`context_files` in the instructions."""

import pytest

CONFIG = '[workspace]\ncontext_files = ["MEMORY.md", "notes/missing.md"]\n'


@pytest.fixture
def project(machine):
    folder = machine.root / "app"
    folder.mkdir()
    return folder


def test_what_the_agent_wrote_is_in_the_next_instructions_asleep(serve, backend, era):
    first = serve("--backend", backend, config=CONFIG, era=era)
    assert "MEMORY.md" not in first.instructions
    for memory in ("Likes tea.", "Likes jam."):
        first.sh(f"echo {memory} > MEMORY.md")
        later = serve("--backend", backend, config=CONFIG, era=era)
        status = later.status()
        assert later.instructions.endswith(f"## {status['workdir']}/MEMORY.md\n{memory}")
        assert status["wakes"] == 0 and "missing.md" not in later.instructions


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_alike_however_it_was_saved(serve, project, encoding):
    (project / "MEMORY.md").write_bytes("Café\r\nau lait\r\n".encode(encoding))
    assert serve("--project", project, config=CONFIG).instructions.endswith(f"## {project}/MEMORY.md\nCafé\nau lait")


def test_the_projects_file_comes_before_the_workdirs(serve, project):
    box = serve("--project", project, config=CONFIG)
    workdir = box.status()["workdir"]
    box.sh(f"echo shared > MEMORY.md; echo own > {workdir}/MEMORY.md")
    expected = f"## {project}/MEMORY.md\nshared\n\n## {workdir}/MEMORY.md\nown"
    assert serve("--project", project, config=CONFIG).instructions.endswith(expected)


def test_a_long_file_is_cut_and_says_so(serve, project):
    (project / "MEMORY.md").write_text("é" * 500_000)
    instructions = serve("--project", project, config=CONFIG).instructions
    assert instructions.count("é") == 16 * 1024
    assert "1000000 bytes" in instructions


def test_a_link_is_followed_within_the_workspace_alone(serve, machine, project):
    (machine.root / "key").write_text("secret")
    (project / "AGENTS.md").write_text("Be brief.")
    box = serve("--project", project, config=CONFIG)
    for plant, shown in [
        ("ln -s AGENTS.md", True),
        ("ln -s ../key", False),
        (f"ln -s {machine.root}/key", False),
        ("mkfifo", False),
        ("truncate -s 100G", False),
    ]:
        box.sh(f"rm -f MEMORY.md; {plant} MEMORY.md")
        instructions = serve("--project", project, config=CONFIG).instructions
        assert ("MEMORY.md" in instructions, "Be brief." in instructions) == (shown, shown), plant
    (project / "MEMORY.md").unlink()


@pytest.mark.parametrize(
    "line",
    [
        'context_files = ["../key"]',
        'context_files = ["/notes.md"]',
        'context_files = [""]',
        'max_upload_size = "lots"',
        'max_upload_size = "-1MB"',
        "max_result_size = 10",
    ],
)
def test_a_wrong_setting_is_refused_by_name(cli, line):
    done = cli("serve", config=f"[workspace]\n{line}\n")
    assert done.returncode == 2
    assert line.split()[0] in done.stderr and "must" in done.stderr
