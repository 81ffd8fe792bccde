"""A plain folder as the project, and a server on it."""

import pytest


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def box(serve, backend, project):
    return serve("--backend", backend, "--project", project)
