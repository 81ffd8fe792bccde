"""A command that uses a known amount of processor time, however busy the machine is."""

from .servers import SYSTEM_PYTHON

# Seconds. /proc rounds a process's times down, so the command uses a little more.
BURNED = 0.3


def burn(then: str = "pass") -> str:
    """`then` is Python that runs afterwards."""
    return f"{SYSTEM_PYTHON} -Sc 'import os, time\nwhile time.process_time() < {BURNED + 0.05}: pass\n{then}'"
