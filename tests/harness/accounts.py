"""Runs napbox as another user, so that tests started by root also cover those who are not root."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .machine import BINARY, Machine

ACCOUNTS = ["root", "unprivileged"] if os.getuid() == 0 else ["own"]

_NOBODY = 65534
_BECOME_NOBODY = (
    f"import os, sys; os.setgroups([]); os.setgid({_NOBODY}); os.setuid({_NOBODY}); os.execv(sys.argv[1], sys.argv[1:])"
)


class UnprivilegedMachine(Machine):
    """Before each program starts, everything under `root` is given to its user."""

    def command(self, *arguments: object, config: str | None = None) -> list[str]:
        _, *words = super().command(*arguments, config=config)
        program = self.root / "harness/napbox"
        if not program.exists():
            shutil.copy(BINARY, program)
        for path in [self.root, *self.root.rglob("*")]:
            os.lchown(path, _NOBODY, _NOBODY)
        return [sys.executable, "-ISc", _BECOME_NOBODY, str(program), *words]


def machine_of(account: str) -> Iterator[Machine]:
    """The body of a `machine` fixture. Its folder is reachable by anyone, and short enough for a socket's path."""
    with tempfile.TemporaryDirectory(prefix="napbox-") as folder:
        yield (UnprivilegedMachine if account == "unprivileged" else Machine)(Path(folder).resolve())
