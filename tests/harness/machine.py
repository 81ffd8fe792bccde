"""The programs under test and the scratch folders that they see as a user's machine."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .support import PATIENCE

CHECKOUT = Path(__file__).resolve().parents[2]
SOURCE_FOLDERS = sorted([*CHECKOUT.glob("*/src"), *CHECKOUT.glob("provisioner/*/src")])
# Data that is not part of the repository; a test that uses it must call `require_outside_data`.
SHARED = CHECKOUT.parent / "shared"
BINARY = Path(os.environ.get("NAPBOX_BINARY") or CHECKOUT / "target/debug/napbox").resolve()
# The tests' own Python, with `mcp` installed, and its programs: `mcp-server-time`, `uvx`.
VENV_BIN = Path(sys.prefix).resolve() / "bin"
PYTHON = VENV_BIN / "python"


def python_paths() -> list[Path]:
    """The folders that a sandbox must see in order to run `PYTHON` and the programs in `VENV_BIN`."""
    prefixes = {Path(sys.prefix).resolve(), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    return sorted(prefix for prefix in prefixes if not prefix.is_relative_to("/usr"))


def python_flags() -> list[str]:
    """`python_paths` as `--read-only` flags."""
    return [word for path in python_paths() for word in ("--read-only", str(path))]


def write_skill(
    folder: Path,
    name: str,
    description: str | None = None,
    body: str = "Follow these steps.\n",
    *,
    files: Mapping[str, str | bytes] | None = None,
    frontmatter: str = "",
) -> Path:
    """Makes `folder/name` a skill and returns it. Files that start with `#!` are executable."""
    quoted = json.dumps(description or f"The {name} skill.", ensure_ascii=False)
    header = "\n".join(["---", f"name: {name}", f"description: {quoted}", *frontmatter.splitlines(), "---"])
    for relative, content in {"SKILL.md": f"{header}\n{body}", **(files or {})}.items():
        path = folder / name / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(data)
        if data.startswith(b"#!"):
            path.chmod(0o755)
    return folder / name


class Machine:
    """A user with an empty home. Programs inherit nothing from the real one but `PATH`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root / "home"
        self.cwd = root / "cwd"
        self.state_dir = root / "state"
        self.user_config = self.home / ".config/napbox/napbox.toml"
        self.workspace_id = "test"
        self._numbers = itertools.count(1)
        for folder in (self.home, self.cwd, root / "harness"):
            folder.mkdir(parents=True)

    @property
    def workspace_dir(self) -> Path:
        return self.state_dir / "workspaces" / self.workspace_id

    def environment(self, changes: Mapping[str, object] | None = None) -> dict[str, str]:
        """The variables of a program started here. A change to `None` removes one."""
        variables = {
            "PATH": f"{VENV_BIN}:{os.environ['PATH']}",
            "HOME": self.home,
            "XDG_CONFIG_HOME": self.home / ".config",
            "XDG_STATE_HOME": self.home / ".local/state",
            "XDG_CACHE_HOME": self.home / ".cache",
            "NAPBOX_STATE_DIR": self.state_dir,
            "NAPBOX_WORKSPACE": self.workspace_id,
            # No test may reach an engine of the real machine.
            "DOCKER_HOST": f"unix://{self.root}/no-engine.sock",
            "NAPBOX_LOG": os.environ.get("NAPBOX_LOG"),
            **(changes or {}),
        }
        return {name: str(value) for name, value in variables.items() if value is not None}

    def scratch_file(self, suffix: str) -> Path:
        return self.root / "harness" / f"{next(self._numbers)}{suffix}"

    def command(self, *arguments: object, config: str | None = None) -> list[str]:
        """A napbox command line. `config` is TOML, whose relative paths start at `root`."""
        flags = []
        if config is not None:
            file = self.root / f"napbox-{next(self._numbers)}.toml"
            file.write_text(config)
            flags = ["--config", str(file)]
        return [str(BINARY), *flags, *map(str, arguments)]

    def run(
        self,
        *arguments: object,
        config: str | None = None,
        env: Mapping[str, object] | None = None,
        **options: Any,
    ) -> subprocess.CompletedProcess[Any]:
        """Runs napbox to its end. `options` go to `subprocess.run`; `text=False` gives bytes."""
        defaults = {"cwd": self.cwd, "text": True, "timeout": PATIENCE}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if "input" not in options:
            streams["stdin"] = subprocess.DEVNULL
        command = self.command(*arguments, config=config)
        return subprocess.run(command, env=self.environment(env), **defaults | streams | options)
