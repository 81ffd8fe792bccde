"""For tests of a limit at its edge: the comparison, and cheap ways to reach a large one."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
# Fewer than the names that ext4 allows one file.
NAMES_OF_A_FILE = 50_000


def assert_edge(attempt: Callable[[int], Any], limit: int, said: str) -> None:
    assert said not in json.dumps(attempt(limit))
    assert said in json.dumps(attempt(limit + 1))


def text(size: int) -> str:
    """A string whose JSON has this size."""
    return "x" * (size - 2)


def padded(template: Any, size: int) -> bytes:
    """Its JSON, with its one `@` grown until that has this size."""
    short = json.dumps(template).encode()
    return short.replace(b"@", b"x" * (size - len(short) + 1))


def resize(file: Path, size: int) -> Path:
    """Makes the file if it is missing. What is added takes no disk."""
    file.touch()
    os.truncate(file, size)
    return file


def fill(folder: Path, count: int) -> None:
    """Makes empty files that are named by their numbers, as hard links."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        if number % NAMES_OF_A_FILE == 0:
            (original := folder / str(number)).touch()
        else:
            os.link(original, f"{folder}/{number}")
