"""What a process has held at most, and when it has stopped working."""

import re
import time
from pathlib import Path

from .support import wait_until

MIB = 1 << 20


def peak_bytes(pid: int) -> int:
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def wait_until_idle(pid: int) -> None:
    """Until it has used no processor time for a second. On a busy machine that may be early, so assert only bounds."""
    last = [-1, 0.0]

    def is_idle() -> bool:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        if (ticks := int(fields[11]) + int(fields[12])) != last[0]:
            last[:] = ticks, time.monotonic()
        return time.monotonic() - last[1] > 1

    wait_until(is_idle, "the process to have nothing to do", timeout=150)
