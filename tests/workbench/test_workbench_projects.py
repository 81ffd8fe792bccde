"""Projects and their files: whose they are, and what is refused. None of it starts a sandbox."""

import base64
import os

import pytest

from harness.rest import Api, succeeded
from harness.workbench import create, done, output, refused, workbench_config

ORIGINAL_TOOLS = "create list write read remove run deps_install lock lock_verify promote_tool".split()  # noqa: SIM905


@pytest.fixture
def box(serve):
    return serve(config=workbench_config(quota=1000, max_projects=3))


def test_the_tools_are_listed_once_there_is_a_folder_and_talk_leaves_no_trace(serve, machine):
    assert not [name for name in serve().tools() if name.startswith(("code_", "tool_foundry", "workbench"))]
    box = serve(config=workbench_config(timeout="2m", env={"KEY": "hush"}))
    assert {f"code_project_{name}" for name in ORIGINAL_TOOLS} | {"bash"} <= set(box.tools())
    assert done(box, "code_project.list")["projects"] == []
    status = box.call("workbench_status")
    assert status.data["posture"].items() >= {"timeout_seconds": 120, "network": "none", "approval": False}.items()
    assert "hush" not in status.text
    assert not (machine.root / "projects").exists() and not machine.state_dir.exists()


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ('toolsets = ["workbench"]', "set `projects_dir`"),
        ('workbench.network = "open"', "set `projects_dir`"),
        (workbench_config(projects_dir="."), "holds the state directory"),
        (workbench_config(projects_dir="cwd/p") + 'sandbox.project = "cwd"', "sandbox can write"),
        (workbench_config(devices=["home"]), "neither a character device"),
        (workbench_config(runtimes=["cobol"]), "python"),
        (workbench_config(memory="1KB"), "workbench.memory"),
    ],
)
def test_a_posture_that_cannot_hold_is_refused(cli, config, said):
    result = cli("serve", config=config)
    assert result.returncode == 2 and said in result.stderr, result.stderr


def test_files_are_written_read_listed_and_removed_with_everything_asleep(box, machine):
    folder = create(box, "demo", {"src/main.py": "print(1)", "a.txt": "a"})
    assert folder == machine.root / "projects/demo"
    (folder / "a.txt").chmod(0o750)
    with (folder / "a.txt").open() as reader:
        done(box, "code_project_write", name="demo", path="a.txt", content="new")
        assert reader.read() == "a", "the file was changed in place"
    assert (folder / "a.txt").stat().st_mode & 0o777 == 0o750
    binary = base64.b64encode(bytes(range(256))).decode()
    done(box, "code_project_write", name="demo", path="b.bin", content=binary, encoding="base64")
    assert done(box, "code_project_read", name="demo", path="b.bin")["base64"] == binary

    [listed] = done(box, "code_project_list")["projects"]
    assert (listed["name"], listed["files"]) == ("demo", ["a.txt", "b.bin", "src/main.py"])
    assert done(box, "code_project_list", name="demo", path=".")["files"] == listed["files"]
    page = done(box, "code_project_list", name="demo", offset=1, limit="1")
    assert (page["files"], page["file_count"], page["next_offset"]) == (["b.bin"], 3, 2)
    done(box, "code_project_remove", name="demo", path="src")
    assert sorted(os.listdir(folder)) == ["a.txt", "b.bin"]
    done(box, "code_project_remove", name="demo")
    assert not folder.exists() and not os.listdir(machine.root / "projects/.staging")
    assert (box.status()["wakes"], box.descendants()) == (0, [])


def test_pages_of_a_file_end_at_whole_characters(box):
    create(box, "demo", {"text": (text := "aé🌍" * 20)})
    pages, offset = [], 0
    while offset is not None:
        pages.append(done(box, "code_project_read", name="demo", path="text", offset=offset, max_bytes=11))
        offset = pages[-1]["next_offset"]
    assert "".join(page["text"] for page in pages) == text
    assert [page["truncated"] for page in pages] == [True] * (len(pages) - 1) + [False]


def test_names_and_paths_that_lead_elsewhere_are_refused(box, machine):
    create(box, "demo")
    for name in ["../demo", "..", ".owners", "a/b", "", "x" * 81]:
        assert "is not a project's name" in refused(box, "invalid_argument", "code_project_create", name=name)
    for path in ["../escaped", "a/../../escaped", str(machine.root / "escaped")]:
        said = refused(box, "invalid_argument", "code_project_write", name="demo", path=path, content="x")
        assert "leaves the project" in said
        assert "leaves the project" in refused(box, "invalid_argument", "code_project_run", name="demo", entry=path)
    assert not list(machine.root.rglob("escaped"))
    refused(box, "invalid_argument", "code_project_remove", name="demo", path="")
    assert "`file`" in refused(box, "invalid_argument", "code_project_remove", name="demo", file="a")
    refused(box, "not_found", "code_project_write", name="other", path="a", content="x")
    assert done(box, "code_project_list")["count"] == 1


def test_what_a_run_has_planted_is_never_followed(box, machine):
    (outside := machine.home / "secret.txt").write_text("secret")
    folder = create(box, "demo", {"plant.sh": 'ln -s "$1" file; ln -s "$2" folder; mkfifo pipe'})
    output(box, "demo", "plant.sh", argv=[str(outside), str(machine.home)])
    for path in ["file", "folder/secret.txt"]:
        assert "symlink" in refused(box, "symlink", "code_project_read", name="demo", path=path)
        refused(box, "symlink", "code_project_write", name="demo", path=path, content="x")
        refused(box, "symlink", "code_project_export", name="demo", path=path, workspace_path="out")
        refused(box, "symlink", "code_project_run", name="demo", entry=path)
    refused(box, "symlink", "code_project_list", name="demo", path="folder")
    refused(box, "symlink", "code_project_remove", name="demo", path="folder/secret.txt")
    refused(box, "invalid_argument", "code_project_read", name="demo", path="pipe")
    assert done(box, "code_project_export", name="demo", workspace_path="out")["skipped"] == ["file", "folder", "pipe"]
    done(box, "code_project_remove", name="demo", path="folder")
    assert not (folder / "folder").is_symlink()
    done(box, "code_project_remove", name="demo")
    assert outside.read_text() == "secret"


def test_a_refused_create_leaves_nothing(box, machine):
    good = {"path": "good", "content": "x"}
    bad = {"path": "bad", "content": "!", "encoding": "base64"}
    refused(box, "invalid_argument", "code_project_create", name="demo", files=[good, bad])
    assert not (machine.root / "projects/demo").exists()
    folder = create(box, "demo", {"taken/file": "kept"})
    refused(box, "already_exists", "code_project_create", name="demo", files=[good])
    clash = {"path": "taken", "content": ""}
    refused(box, "invalid_argument", "code_project_create", name="demo", files=[good, clash], overwrite=True)
    assert os.listdir(folder) == ["taken"]
    done(box, "code_project_create", name="demo", files=[good], overwrite=True)
    assert sorted(os.listdir(folder)) == ["good", "taken"]


def test_a_full_quota_refuses_and_loses_nothing(box):
    folder = create(box, "demo", {"a": "x" * 600, "b": "old"})
    said = refused(box, "quota_exceeded", "code_project_write", name="demo", path="b", content="x" * 401)
    assert "1001 bytes" in said and "workbench.quota" in said
    assert (folder / "b").read_text() == "old"
    done(box, "code_project_write", name="demo", path="b", content="x" * 400)
    refused(box, "quota_exceeded", "code_project_create", name="big", files=[{"path": "a", "content": "x" * 1001}])
    create(box, "second")
    create(box, "third")
    assert "max_projects" in refused(box, "quota_exceeded", "code_project_create", name="fourth")


def test_files_move_between_workspace_and_project(serve):
    box = serve(config=workbench_config(quota="3MB"))
    box.sh("mkdir -p data/deep && head -c 2000000 /dev/urandom > data/deep/big && echo hi > data/a && ln -s a data/l")
    folder = create(box, "demo")
    moved = done(box, "code_project_import", name="demo", workspace_path="data", path="in")
    assert (moved["files"], moved["bytes"], moved["skipped"]) == (2, 2_000_003, ["data/l"])
    done(box, "code_project_import", name="demo", workspace_path="data/a")
    assert (folder / "a").read_text() == "hi\n"
    refused(box, "quota_exceeded", "code_project_import", name="demo", workspace_path="data", path="again")
    refused(box, "not_found", "code_project_import", name="demo", workspace_path="missing")
    assert sorted(os.listdir(folder)) == ["a", "in"]
    done(box, "code_project_import", name="demo", workspace_path="data/a", path="new/")
    assert (folder / "new/a").read_text() == "hi\n"
    done(box, "code_project_export", name="demo", path="in", workspace_path="back")
    done(box, "code_project_export", name="demo", path="a", workspace_path="one/")
    box.sh("cmp data/deep/big back/deep/big && cmp data/a one/a")


def test_projects_are_the_operators_on_stdio_and_the_owners_over_http(serve, http):
    create(serve(config=workbench_config()), "operators")
    server = http(config=workbench_config())
    api = Api(server)
    for workspace, owner in [("first", "../ada"), ("second", "../ada"), ("third", "alone")]:
        succeeded(api[workspace].send("PUT", json={"owner": owner}))
    first, second, third, alone = (
        server.at(f"/workspaces/{name}/mcp", server.token).connect() for name in ["first", "second", "third", "alone"]
    )
    create(first, "adas", {"main.sh": "echo hers"})
    create(alone, "its-own")
    run_id = done(first, "code_project_run", name="adas", entry="main.sh")["run_id"]
    first.close()
    assert api["first"].send("DELETE").is_success

    def names(box):
        return [project["name"] for project in done(box, "code_project_list")["projects"]]

    assert [names(second), names(third), names(alone)] == [["adas"], [], ["its-own"]]
    assert done(second, "code_run_info", run_id=run_id)["stdout"] == "hers\n"
    refused(third, "not_found", "code_run_info", run_id=run_id)
    assert names(serve("--workspace", "another", config=workbench_config())) == ["operators"]
