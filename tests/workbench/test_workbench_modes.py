"""Folders whose rights a run has taken away, which only matters to a user who is not root."""

import os

import pytest

from harness.accounts import ACCOUNTS, machine_of
from harness.workbench import create, done, workbench_config


@pytest.fixture(params=ACCOUNTS)
def machine(request):
    yield from machine_of(request.param)


@pytest.mark.parametrize("mode", [0o555, 0o000], ids=oct)
def test_a_folder_or_a_project_is_removed_whatever_its_mode(serve, mode):
    box = serve(config=workbench_config())
    folder = create(box, "demo", {"main.py": "", "cache/module": ""})
    (folder / "cache").chmod(mode)
    done(box, "code_project_remove", name="demo", path="cache")
    assert os.listdir(folder) == ["main.py"]
    folder.chmod(mode)
    done(box, "code_project_remove", name="demo")
    assert not folder.exists()
