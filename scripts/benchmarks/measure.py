"""What every benchmark shares: turns, medians and the table's rows."""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Outside the virtual environment, whose start-up would flatter us.
PYTHON = "/usr/bin/python3" if os.path.exists("/usr/bin/python3") else os.path.realpath(sys.executable)
ECHO = [PYTHON, str(HERE / "echo_server.py")]
MEGABYTE = 1_000_000

Timer = Callable[[], float]


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def write_skills(folder: Path, count: int) -> None:
    """Each about the size of a typical published skill."""
    for number in range(count):
        (skill := folder / f"skill-{number}").mkdir(parents=True)
        description = f"Handles task {number}. " + "Use it when the user asks for this kind of work. " * 4
        body = "Follow these steps with care, and check the result.\n" * 140
        (skill / "SKILL.md").write_text(f"---\nname: skill-{number}\ndescription: {description}\n---\n{body}")


class Bench:
    def __init__(self, napbox: str, scratch: Path, rounds: int) -> None:
        self.napbox, self.scratch, self.rounds = napbox, scratch, rounds
        self.environment = {"HOME": str(scratch), "PATH": os.environ["PATH"]}
        self.workspaces = itertools.count()
        self.missed: list[str] = []

    def serve(self, *flags: str) -> list[str]:
        """The command for a workspace that has never woken."""
        return [self.napbox, "serve", "--backend=bubblewrap", f"--workspace=w{next(self.workspaces)}", *flags]

    def skills(self, count: int) -> str:
        """The flag for a folder of so many."""
        if not (folder := self.scratch / f"skills-{count}").exists():
            write_skills(folder, count)
        return f"--skills={folder}"

    def program(self, name: str, *arguments: str) -> Timer:
        command = [shutil.which(name) or name, *arguments]
        return lambda: seconds(
            lambda: subprocess.run(command, check=True, env=self.environment, stdout=subprocess.DEVNULL)
        )

    def medians(self, *timers: Timer, rounds: int | None = None) -> list[float]:
        """In milliseconds. The timers take turns, and the first turn only warms up."""
        turns = [[timer() for timer in timers] for _ in range((rounds or self.rounds) + 1)][1:]
        return [statistics.median(column) * 1000 for column in zip(*turns, strict=True)]

    def row(self, measure: str, ours: str, floor: str, ratio: float, limit: float | None) -> None:
        verdict = "" if limit is None else f"at most {limit:.3g}: {'met' if ratio <= limit else 'MISSED'}"
        self.missed += [measure] if limit is not None and ratio > limit else []
        print(f"| {measure} | {ours} | {floor} | {ratio:.3g} | {verdict} |", flush=True)

    def times(self, measure: str, ours: float, floor_name: str, floor: float, limit: float | None) -> None:
        self.row(measure, f"{ours:.3g} ms", f"{floor_name}, {floor:.4g} ms", ours / floor, limit)

    def size(self, measure: str, size: float, limit: float) -> None:
        unit, name = (MEGABYTE, "MB") if limit >= MEGABYTE else (1000, "KB")
        self.row(measure, f"{size / unit:.1f} {name}", f"{limit / unit:g} {name}", size / limit, 1)

    def compare(self, measure: str, ours: Timer, floor_name: str, floor: Timer, limit: float | None) -> None:
        our_median, floor_median = self.medians(ours, floor)
        self.times(measure, our_median, floor_name, floor_median, limit)
