"""Tells whether any process has opened a folder, as a walk must."""

import ctypes
import os
from pathlib import Path
from typing import Self

IN_OPEN = 0x20


class Openings:
    def __init__(self, folder: Path) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        self.events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        assert libc.inotify_add_watch(self.events, bytes(folder), IN_OPEN) >= 0, os.strerror(ctypes.get_errno())

    def happened(self) -> bool:
        """Whether it, or anything directly in it, was opened since this was last asked."""
        try:
            return bool(os.read(self.events, 1 << 20))
        except BlockingIOError:
            return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.events)
