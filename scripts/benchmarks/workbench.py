"""Two projects that run the same empty script: one holds nothing else, and one a data set."""

import json
from functools import partial
from pathlib import Path

from measure import MEGABYTE, Bench, seconds
from peer import Peer

FILES_IN_A_FOLDER = 200
FILE_BYTES = 50_000


def write_projects(scratch: Path, files: int) -> Path:
    """Makes the projects `empty` and `large`, and gives the configuration file that grants them."""
    projects, content = scratch / "projects", b"x" * FILE_BYTES
    for name in ["empty", "large"]:
        (projects / name).mkdir(parents=True)
        (projects / name / "main.sh").touch()
    (projects / "large/count.sh").write_text("find data -type f | wc -l; find data -type f -exec cat {} + | wc -c")
    for number in range(files):
        (folder := projects / "large/data" / str(number // FILES_IN_A_FOLDER)).mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_bytes(content)
    (config := scratch / "workbench.toml").write_text(f"workbench.projects_dir = {json.dumps(str(projects))}")
    return config


def run(peer: Peer, project: str, entry: str = "main.sh") -> str:
    result = peer.call("code_project_run", name=project, entry=entry)["structuredContent"]
    if result["exit_code"] != 0:
        raise RuntimeError(f"the run failed: {result}")
    return str(result["stdout"])


def check_that_all_is_seen(peer: Peer, files: int) -> None:
    if (seen := run(peer, "large", "count.sh").split()) != [str(files), str(files * FILE_BYTES)]:
        raise RuntimeError(f"the run saw {seen} files and bytes")


def projects(bench: Bench, files: int) -> None:
    with Peer(bench.serve(f"--config={write_projects(bench.scratch, files)}"), bench.environment) as peer:
        measure = f"Run in a project of {files * FILE_BYTES / MEGABYTE:,.0f} MB in {files:,} files"
        large, empty = (partial(seconds, partial(run, peer, name)) for name in ("large", "empty"))
        bench.compare(measure, large, "an empty project", empty, 1.2)
        check_that_all_is_seen(peer, files)
