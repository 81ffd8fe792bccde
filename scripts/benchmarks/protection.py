"""What protecting a project's files adds to commands, on bubblewrap. History, which has its own rows, is off."""

import subprocess
from functools import partial
from pathlib import Path
from pipes import StdioClient

from measure import Bench, run_true
from turns import seconds

FILES_IN_A_FOLDER = 7


def repository(folder: Path, files: int) -> Path:
    """With the protected files that most projects have."""
    for number in range(files):
        inner = folder / f"src/{number // 500}/{number // FILES_IN_A_FOLDER}"
        inner.mkdir(parents=True, exist_ok=True)
        (inner / f"{number}.txt").write_text(f"{number}\n")
    for name in [".pre-commit-config.yaml", ".mcp.json", ".vscode/settings.json", ".claude/settings.json"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}\n")
    git = ["git", "-C", str(folder), "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    for arguments in [["init"], ["add", "."], ["commit", "--message=All"]]:
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return folder


def write_a_file(client: StdioClient) -> float:
    return seconds(client.call, "bash", command="echo x > scratch")


def large_project(bench: Bench, files: int) -> None:
    (empty := bench.scratch / "empty-project").mkdir()
    flags = [f"--project={folder}" for folder in [repository(bench.scratch / "large-project", files), empty]]
    name = f"in a repository of {files:,} files"
    off = bench.config({"history.enabled": False})
    with bench.on_stdio(flags[0], off) as large, bench.on_stdio(flags[1], off) as small, bench.on_stdio(off) as bare:
        ours, usual, floor = bench.medians(*(partial(run_true, client) for client in [large, small, bare]), burst=5)
        bench.report.time(f"Warm `bash` {name}", ours, "An empty project", usual, 1.15)
        bench.report.time(f"Warm `bash` {name}", ours, "No project", floor)
        ours, usual = bench.medians(partial(write_a_file, large), partial(write_a_file, small), burst=5)
        bench.report.time("Warm `bash` that writes a file there", ours, "An empty project", usual, 1.15)
    ours, usual = bench.medians(*(partial(bench.first_bash, flag, off) for flag in flags), at_most=15)
    bench.report.time("First `bash` there, with the wake", ours, "An empty project", usual)
