"""A `[workbench]` table as an operator writes it, and short ways to call its tools."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .box import Box
from .machine import VENV_BIN, python_paths
from .node import require_node
from .servers import toml
from .support import require

# What a machine behind a company's mirror or proxy needs in order to download.
DOWNLOAD_VARIABLES = [
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "NO_PROXY",
    "NPM_CONFIG_REGISTRY",
    "UV_DEFAULT_INDEX",
]


def workbench_config(**posture: Any) -> str:
    """Projects lie in `projects`, at the root of the machine."""
    return toml({"workbench": {"projects_dir": "projects", **posture}})


def with_installers(more_toolchains: Sequence[Path] = (), **posture: Any) -> dict[str, Any]:
    """The options of `serve` with which the fence has uv and npm, and installs have the network."""
    require(shutil.which("uv", path=VENV_BIN), "needs uv")
    node = require_node()
    toolchains = [path for path in [*python_paths(), node.program.parents[1]] if not path.is_relative_to("/usr")]
    usual = {
        "install_network": "open",
        "read_only": [str(path) for path in [*toolchains, *more_toolchains]],
        "install_env": {name: os.environ[name] for name in DOWNLOAD_VARIABLES if name in os.environ},
    }
    return {"config": workbench_config(**usual | posture), "env": {"PATH": f"{VENV_BIN}:{node.search_path}"}}


def done(box: Box, tool: str, /, **arguments: Any) -> Any:
    """The structured result of a call that must not be refused."""
    result = box.call(tool, arguments)
    assert not result.is_error, result.text
    return result.data


def refused(box: Box, code: str, tool: str, /, **arguments: Any) -> str:
    """The text of a call that must be refused with this code."""
    result = box.call(tool, arguments)
    assert result.is_error and (result.data["ok"], result.data["code"]) == (False, code), result.text
    return result.text


def create(box: Box, name: str, files: Mapping[str, str] | None = None) -> Path:
    """Gives the project's folder."""
    listed = [{"path": path, "content": content} for path, content in (files or {}).items()]
    return Path(done(box, "code_project_create", name=name, files=listed)["path"])


def run(box: Box, name: str, entry: str, **arguments: Any) -> Any:
    return done(box, "code_project_run", name=name, entry=entry, **arguments)


def output(box: Box, name: str, entry: str, **arguments: Any) -> str:
    """The standard output of a run that must succeed."""
    result = run(box, name, entry, **arguments)
    assert result["exit_code"] == 0, result
    return result["stdout"]
