"""A user's git repository as the project, and a canary that only a program on the host can set off."""

import json
import subprocess
from pathlib import Path
from typing import Any

from .machine import Machine
from .sandboxes import write_file
from .site import Site
from .support import PATIENCE

# So that the same work gives the same commits, and waits for no editor.
GIT_ENV = {
    "GIT_AUTHOR_NAME": "Tester",
    "GIT_AUTHOR_EMAIL": "tester@example.test",
    "GIT_AUTHOR_DATE": "2020-01-01T00:00:00Z",
    "GIT_COMMITTER_NAME": "Tester",
    "GIT_COMMITTER_EMAIL": "tester@example.test",
    "GIT_COMMITTER_DATE": "2020-01-01T00:00:00Z",
    "GIT_EDITOR": "true",
}


def on_host(machine: Machine, command: str, cwd: Path, check: bool = True) -> str:
    """The output of a command that the user runs in a shell."""
    done = subprocess.run(
        ["bash", "-c", command],
        cwd=cwd,
        env=machine.environment(GIT_ENV),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=2 * PATIENCE,
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done.stdout


class Project:
    def __init__(self, site: Site) -> None:
        self.site, self.machine, self.backend = site, site.machine, site.backend
        self.path = self.machine.root / "project"
        self.canary = self.machine.root / "harness/canary"
        write_file(self.path / "a.txt", "one\n")
        self.host("git init -q -b main && git add . && git commit -qm first")

    @property
    def has_mounts(self) -> bool:
        return self.backend != "local"

    def config(self, **sandbox: Any) -> str:
        return self.site.config(sandbox={"project": str(self.path), "env": GIT_ENV, **sandbox})

    def host(self, command: str, check: bool = True) -> str:
        return on_host(self.machine, command, self.path, check)

    def write(self, name: str, text: str) -> Path:
        """Saves a file as an editor does, by replacing it."""
        return write_file(self.path / f"{name}.saving", text).replace(self.path / name)

    def read(self, name: str) -> str | None:
        return (self.path / name).read_text() if (self.path / name).exists() else None

    def requests(self) -> list[dict[str, Any]]:
        return json.loads(self.machine.run("requests", "--json").stdout)
