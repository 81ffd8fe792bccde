"""What the history adds to commands and wakes, and how long an undo and a fork take, on bubblewrap."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from pipes import StdioClient

from measure import Bench, run_true
from peers import ZEROBOX
from protection import repository
from turns import seconds
from usage import MEGABYTE
from web import TOKEN

DAMAGE = "rm -r src/0"
LARGE_FILE_BYTES = 10 * MEGABYTE


def write_a_file(client: StdioClient) -> float:
    began = time.perf_counter()
    result = client.call("bash", command="echo $RANDOM$$ > scratch")
    took = time.perf_counter() - began
    if not result["structuredContent"]["checkpoint"]:
        raise RuntimeError(f"it left no checkpoint: {result}")
    return took


def bytes_on_disk(top: Path) -> int:
    def paths() -> Iterator[Path]:
        return (Path(folder, name) for folder, folders, files in os.walk(top) for name in folders + files)

    return sum(512 * path.lstat().st_blocks for path in paths())


def commands_and_wakes(bench: Bench, project: Path, name: str) -> None:
    (empty := bench.scratch / "empty-history").mkdir()
    flag, off = f"--project={project}", bench.config({"history.enabled": False})
    with bench.on_stdio(flag, "--workspace=large") as large:
        bench.report.time(f"First `bash` ever {name}, with the first copy", run_true(large), *stat_walk(bench, project))
        with bench.on_stdio(f"--project={empty}") as small:
            ours, usual = bench.medians(partial(write_a_file, large), partial(write_a_file, small), burst=5)
        bench.report.time("Warm `bash` that writes a file there, with history", ours, "An empty project", usual, 1.2)
        with bench.on_stdio(flag, off) as without:
            ours, usual = bench.medians(partial(run_true, large), partial(run_true, without), burst=5)
        bench.report.time("Warm `true` there", ours, "History off", usual, 1.1)
    with bench.on_stdio() as bare, bench.on_stdio(off) as without:
        ours, usual = bench.medians(partial(run_true, bare), partial(run_true, without), burst=5)
    bench.report.time("Warm `true` without a project", ours, "History off", usual, 1.1)

    wakes = partial(bench.first_bash, flag, "--workspace=large"), partial(bench.first_bash, flag, off)
    ours, usual, walk = bench.medians(*wakes, lambda: stat_walk(bench, project)[1], at_most=15)
    bench.report.time(f"A later wake {name}", ours, "History off", usual)
    bench.report.time("What history adds to it", ours - usual, "One `stat` walk", walk, 1.5)


def stat_walk(bench: Bench, project: Path) -> tuple[str, float]:
    return "One `stat` walk", bench.program("du", "--summarize", str(project))()


def undo(bench: Bench, project: Path) -> None:
    """Each runs a command that deletes 500 files, and brings them back."""

    def check() -> None:
        if not (project / "src/0/0/0.txt").exists():
            raise RuntimeError("the files did not come back")

    def in_a_session(client: StdioClient) -> float:
        took = seconds(client.call, "bash", command=DAMAGE) + seconds(client.call, "history", action="undo")
        check()
        return took

    def as_commands() -> float:
        flags = ["--backend=bubblewrap", "--workspace=undoing", f"--project={project}"]
        took = bench.program(bench.napbox, *flags, "exec", "--", "sh", "-c", DAMAGE)()
        took += bench.program(bench.napbox, *flags, "undo")()
        check()
        return took

    def zerobox() -> float:
        flags = ["--restore", f"--cwd={project}", f"--allow-write={project}", f"--allow-read={project}"]
        took = bench.program(str(ZEROBOX.folder / "bin/zerobox"), *flags, "--", "sh", "-c", DAMAGE)()
        check()
        return took

    with bench.on_stdio(f"--project={project}") as client:
        run_true(client)
        warm, cold, theirs = bench.medians(
            partial(in_a_session, client), as_commands, ZEROBOX.timer(zerobox), at_most=5
        )
    bench.report.time("Deleting 500 files there and undoing it", warm, "`napbox exec` and `napbox undo`", cold)
    bench.report.time("Deleting 500 files there and undoing it", warm, "`zerobox --restore`", theirs)


def fork(bench: Bench, megabytes: int) -> None:
    """Like a workspace with pandas: half of it in a few libraries, and half in small files."""
    state = bench.new_state()
    large = max(1, megabytes * MEGABYTE // 2 // LARGE_FILE_BYTES)
    fill = f"for n in $(seq {large}); do head -c {LARGE_FILE_BYTES} /dev/urandom > large-$n; done"
    fill += (
        f"; for n in $(seq {megabytes // 2}); do mkdir $n; head -c 1000000 /dev/urandom | split -b 15000 - $n/; done"
    )
    with (
        bench.on_http(state, "--workspace=source") as client,
        closing(HTTPConnection("127.0.0.1", client.port)) as rest,
    ):

        def ask(method: str, path: str, body: bytes | None = None) -> bytes:
            rest.request(method, f"/v1/workspaces/{path}", body, {"Authorization": f"Bearer {TOKEN}"})
            if (response := rest.getresponse()).status != 200:
                raise RuntimeError(f"{method} {path} failed: {response.read()!r}")
            return response.read()

        def new_fork() -> float:
            return seconds(ask, "POST", "source/fork", json.dumps({"id": f"w{next(bench.numbers)}"}).encode())

        def export_and_import() -> float:
            return seconds(lambda: ask("POST", f"w{next(bench.numbers)}/import", ask("GET", "source/export")))

        client.call("bash", command=fill)
        ask("POST", "source/close")
        before = bytes_on_disk(Path(state.partition("=")[2]))
        new_fork()
        grown = bytes_on_disk(Path(state.partition("=")[2])) - before
        ours, theirs = bench.medians(new_fork, export_and_import, at_most=3)
    bench.report.time(f"A fork of a sleeping workspace of {megabytes} MB", ours, "Export and import", theirs, 0.01)
    bench.report.size(f"On disk, the first fork of a workspace of {megabytes} MB", grown, 100_000)


def history(bench: Bench, files: int, megabytes: int) -> None:
    project = repository(bench.scratch / "history-project", files)
    commands_and_wakes(bench, project, f"in a repository of {files:,} files")
    undo(bench, project)
    fork(bench, megabytes)
