"""Trees as they are on the disk, and the history tool."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from .box import Box

# By path: the mode, and a file's bytes, a link's target or None.
Tree = dict[str, tuple[int, bytes | str | None]]


def tree_of(top: Path) -> Tree:
    tree: Tree = {}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            tree[str(path.relative_to(top))] = (mode, content)
    return tree


def bytes_in(top: Path) -> int:
    total = 0
    for path in (Path(folder, name) for folder, _, files in os.walk(top) for name in files):
        # A collection may be under way.
        with suppress(FileNotFoundError):
            total += path.lstat().st_size
    return total


def is_stored(top: Path, content: bytes) -> bool:
    return any(content in path.read_bytes() for path in top.rglob("*") if path.is_file())


def change(box: Box, command: str) -> str:
    """The checkpoint of a command that must succeed and change something."""
    result = box.call("bash", command=command)
    assert result.data["exit_code"] == 0 and result.data["checkpoint"], result.text
    return result.data["checkpoint"]


def act(box: Box, action: str, checkpoint: str | None = None, **more: Any) -> Any:
    """The structured result of an action that must succeed."""
    result = box.call("history", action=action, id=checkpoint, **more)
    assert not result.is_error, result.text
    return result.data


def checkpoints(box: Box) -> list[dict[str, Any]]:
    return act(box, "list")["checkpoints"]
