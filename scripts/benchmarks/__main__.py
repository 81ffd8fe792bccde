"""Measures napbox and its floors in turns, in one run, and prints medians and ratios. `scripts/bench` runs it."""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import workbench
from peer import Peer
from sleepers import peak_bytes_with_sleepers

HERE = Path(__file__).resolve().parent
# Outside the virtual environment, whose start-up would flatter us.
PYTHON = "/usr/bin/python3" if os.path.exists("/usr/bin/python3") else os.path.realpath(sys.executable)
ECHO = [PYTHON, str(HERE / "echo_server.py")]
BARE_BWRAP = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "/bin/true"]
MEGABYTE = 1_000_000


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

    def row(self, measure: str, ours: str, floor: str, ratio: float, limit: float | None) -> None:
        verdict = "" if limit is None else f"at most {limit:g}: {'met' if ratio <= limit else 'MISSED'}"
        self.missed += [measure] if limit is not None and ratio > limit else []
        print(f"| {measure} | {ours} | {floor} | {ratio:.2f} | {verdict} |", flush=True)

    def compare(
        self, measure: str, ours: Callable[[], float], floor_name: str, floor: Callable[[], float], limit: float | None
    ) -> None:
        turns = [(ours(), floor()) for _ in range(self.rounds + 1)][1:]
        our_median, floor_median = (statistics.median(column) * 1000 for column in zip(*turns, strict=True))
        self.row(
            measure, f"{our_median:.2f} ms", f"{floor_name}, {floor_median:.2f} ms", our_median / floor_median, limit
        )

    def start_up(self) -> None:
        def until_listed(command: list[str]) -> float:
            began = time.perf_counter()
            with Peer(command, self.environment):
                return time.perf_counter() - began

        write_skills(skills := self.scratch / "skills", 100)
        self.compare(
            "Spawn to `tools/list`, 100 skills",
            lambda: until_listed(self.serve(f"--skills={skills}")),
            "Python echo server",
            lambda: until_listed(ECHO),
            limit=1,
        )

    def commands(self) -> None:
        def first_bash() -> float:
            with Peer(self.serve(), self.environment) as peer:
                return seconds(lambda: peer.call("bash", command="true"))

        def run(program: str, *arguments: str) -> Callable[[], float]:
            command = [shutil.which(program) or program, *arguments]
            return lambda: seconds(lambda: subprocess.run(command, check=True, env=self.environment))

        self.compare(
            "First `bash` of a new workspace", first_bash, "`bwrap … true`", run("bwrap", *BARE_BWRAP), limit=4
        )
        with Peer(self.serve(), self.environment) as peer:
            self.compare(
                "Warm `bash`",
                lambda: seconds(lambda: peer.call("bash", command="true")),
                "`bash -c true`",
                run("bash", "-c", "true"),
                limit=None,
            )

    def servers(self) -> None:
        entry = {"command": ECHO[0], "args": ECHO[1:]}
        (file := self.scratch / "mcp.json").write_text(json.dumps({"mcpServers": {"a": entry, "b": entry}}))
        command = self.serve(f"--mcp-config={file}", f"--read-only={HERE}")
        with Peer(command, self.environment) as peer, Peer(ECHO, self.environment) as direct:
            for size, text in [("small", "hello"), ("1 MiB each way", "x" * 2**20)]:
                self.compare(
                    f"Sandbox MCP call, {size}",
                    partial(seconds, partial(peer.call, "a__echo", text=text)),
                    "called directly",
                    partial(seconds, partial(direct.call, "echo", text=text)),
                    limit=None,
                )
            self.small_calls_beside_a_large_one(peer)

    def small_calls_beside_a_large_one(self, peer: Peer) -> None:
        """Calls one server over and over while another returns 16 MiB."""
        large = {"name": "b__echo", "arguments": {"text": "x", "times": 16 * 2**20}}
        small, whole = [], []
        for _ in range(min(self.rounds, 9)):
            began = time.perf_counter()
            peer.send(id=2, method="tools/call", params=large)
            while not peer.set_aside:
                small.append(seconds(lambda: peer.call("a__echo", text="hello")))
            whole.append(time.perf_counter() - began)
            assert len(peer.set_aside.pop()) > 16 * 2**20
        slow, total = statistics.quantiles(small, n=100)[98] * 1000, statistics.median(whole) * 1000
        self.row(
            "Small call beside a 16 MiB one, p99",
            f"{slow:.2f} ms",
            f"the large one, {total:.0f} ms",
            slow / total,
            None,
        )

    def sleepers(self, count: int) -> None:
        write_skills(skills := self.scratch / "sleepers-skills", 20)
        for era in ["legacy", "modern"]:
            command = self.serve(f"--skills={skills}", f"--state-dir={self.scratch}/{era}")
            size = peak_bytes_with_sleepers(command, self.environment, count, era)
            measure = f"Peak memory, {count:,} workspaces asleep, {era} HTTP clients"
            self.row(measure, f"{size / MEGABYTE:.1f} MB", "150 MB", size / (150 * MEGABYTE), limit=1)

    def projects(self, files: int) -> None:
        config = workbench.write_projects(self.scratch, files)
        with Peer(self.serve(f"--config={config}"), self.environment) as peer:
            self.compare(
                f"Run in a project of {files * workbench.FILE_BYTES / MEGABYTE:,.0f} MB in {files:,} files",
                partial(seconds, partial(workbench.run, peer, "large")),
                "an empty project",
                partial(seconds, partial(workbench.run, peer, "empty")),
                limit=1.2,
            )
            workbench.check_that_all_is_seen(peer, files)

    def gateway(self) -> None:
        file = self.scratch / "napbox-gateway"
        subprocess.run(
            [self.napbox, "gateway", "--output", file], check=True, env=self.environment, capture_output=True
        )
        with Peer(self.serve(f"--mcp-config={self.scratch}/mcp.json", f"--read-only={HERE}"), self.environment) as peer:
            peer.call("bash", command="head -c 200000000 /dev/zero | tr '\\0' x; echo needle > haystack")
            peer.call("grep", pattern="needle")
            peer.call("a__echo", text="hello")
            resident = peer.gateway_peak_bytes()
        for measure, size in [("on disk", file.stat().st_size), ("peak memory after commands and calls", resident)]:
            self.row(f"Gateway, {measure}", f"{size / MEGABYTE:.1f} MB", "8 MB", size / (8 * MEGABYTE), limit=1)
        linkage = subprocess.run(["ldd", file], capture_output=True, text=True, check=False)
        verdict = (linkage.stdout + linkage.stderr).strip()
        print(f"\n`ldd napbox-gateway`: {verdict}")
        self.missed += [] if verdict in ("statically linked", "not a dynamic executable") else ["a static gateway"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("napbox", type=lambda path: str(Path(path).resolve()), help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=51, help="turns for each measure, after one to warm up")
    parser.add_argument("--sleepers", type=int, default=10_000, help="workspaces for the measure of memory")
    parser.add_argument("--project-files", type=int, default=20_000, help="files of 50 KB in the large project")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, medians of {options.rounds} turns\n")
    print("| Measure | napbox | Beside | Ratio | Target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="napbox-bench-") as scratch:
        bench = Bench(options.napbox, Path(scratch), options.rounds)
        bench.start_up()
        bench.commands()
        bench.servers()
        bench.sleepers(options.sleepers)
        bench.projects(options.project_files)
        bench.gateway()
    if bench.missed:
        sys.exit(f"Missed: {'; '.join(bench.missed)}")


main()
