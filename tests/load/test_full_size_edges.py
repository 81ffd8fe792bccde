"""Limits whose edge takes minutes to reach through the front door. Unit tests have their short forms."""

import tarfile
from pathlib import Path

import pytest

from harness import require_backend
from harness.edges import fill
from harness.rest import FULL_SIZE, Api
from harness.workbench import workbench_config

__test__ = FULL_SIZE
pytestmark = pytest.mark.timeout(3600)


@pytest.fixture
def chat(http, machine):
    require_backend("bubblewrap")
    (machine.root / "outside").mkdir()
    config = "history.enabled = false\n" + workbench_config()
    api = Api(http("--read-only", machine.root / "outside", config=config))
    api.client.timeout = None
    return api["test"]


def test_a_million_files_in_a_project_and_in_a_listing(chat, machine):
    def call(tool, **arguments):
        return chat.ask("tools/call", name=tool, arguments=arguments)["structuredContent"]

    project = Path(call("code_project_create", name="p")["path"])
    fill(project, 999_999)
    assert call("code_project_write", name="p", path="last", content="")["ok"]
    assert call("code_project_write", name="p", path="more", content="")["code"] == "quota_exceeded"

    chat("PUT", "files/a", content="")
    folder = project
    for place, path in (machine.root / "outside/many",) * 2, (machine.workspace_dir / "workdir/many", "many"):
        folder = folder.rename(place)
        assert not chat("GET", f"files/{path}")["incomplete"]
        (folder / "more").touch()
        assert chat("GET", f"files/{path}")["incomplete"]
        (folder / "more").unlink()
        chat("POST", "close")


def test_a_million_files_under_history(http, machine):
    require_backend("bubblewrap")
    # The project's own folder is the millionth.
    fill(machine.cwd, 999_999)
    api = Api(http("--project", machine.cwd))
    api.client.timeout = None
    api["test"]("PUT")
    assert api["test"]("POST", "checkpoints")["lacks"] == []
    (machine.cwd / "more").touch()
    assert "over 1000000 files" in api["test"].refusal("POST", "checkpoints")[1]
    ran = api["test"]("POST", "exec", json={"command": "echo ran | tee log"})
    assert (ran["stdout"], ran["checkpoint"]) == ("ran\n", None) and "cannot be undone" in ran["warning"]


def test_an_import_of_two_million_entries(chat):
    def folder(name):
        entry = tarfile.TarInfo(name)
        entry.type = tarfile.DIRTYPE
        return entry.tobuf(tarfile.GNU_FORMAT)

    # The archive's top may be named any number of times, and is never written.
    pieces = [folder(".") * 1000] * 2000 + [folder("past"), bytes(1024)]
    status, message = chat.refusal("POST", "import", content=iter(pieces))
    assert status == 413 and "`past/` is one too many" in message
