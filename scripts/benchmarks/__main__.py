"""Measures napbox, its floors and its peers in turns, in one run, and prints medians and ratios."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import containers
import core
import relaying
import workbench
from measure import HERE, Bench

CHECKOUT = HERE.parents[1]
PEERS = {"fastmcp": "4.2.10", "mcp-proxy": "0.13.0"}
PARTS = ["start", "commands", "skills", "search", "memory", "relay", "peers", "sleepers", "projects", "docker"]


def install_peers() -> Path:
    """Gives the folder in which each has an environment of its own, since their needs clash."""
    uv, folder = Path(sys.prefix) / "bin/uv", CHECKOUT / "target/peers"
    for name, version in PEERS.items():
        subprocess.run(
            [uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder / name], check=True
        )
        install = ["pip", "install", "--quiet", "--compile-bytecode", f"--python={folder / name}", f"{name}=={version}"]
        subprocess.run([uv, *install], check=True)
    return folder


def on_docker(bench: Bench, image: str | None, conversations: int) -> None:
    """Without an image it starts the tests' engine, and leaves it as it found it."""
    if image:
        bench.environment |= {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}
        return containers.on_docker(bench, image, conversations)
    if os.geteuid() != 0:
        return print("| Docker | not run: give --image, or run as root | | | |")
    rig, folder = CHECKOUT / "scripts/rigs/docker", bench.scratch / "rigs"
    subprocess.run([rig, "up", folder], check=True, stdout=sys.stderr)
    try:
        bench.environment["DOCKER_HOST"] = f"unix://{folder}/docker/docker.sock"
        containers.on_docker(bench, "napbox-test/debian", conversations)
    finally:
        subprocess.run([rig, "down", folder], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("napbox", type=lambda path: str(Path(path).resolve()), help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--rounds", type=int, default=51, help="turns for each measure, after one to warm up")
    parser.add_argument("--sleepers", type=int, default=10_000, help="workspaces for the measure of memory")
    parser.add_argument("--project-files", type=int, default=20_000, help="files of 50 KB in the large project")
    parser.add_argument("--conversations", type=int, default=100, help="for lazy against --prewarm, on Docker")
    parser.add_argument("--image", help="an image with bash, on your own Docker engine")
    options = parser.parse_args()
    peers = install_peers() if "peers" in options.only else None
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, medians of {options.rounds} turns\n")
    print("| Measure | napbox | Beside | Ratio | Target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="napbox-bench-") as scratch:
        bench = Bench(options.napbox, Path(scratch), options.rounds)
        parts: dict[str, Callable[[], None]] = {
            "start": lambda: core.start_up(bench),
            "commands": lambda: core.commands(bench),
            "skills": lambda: core.skills(bench),
            "search": lambda: core.search(bench),
            "memory": lambda: core.memory(bench),
            "relay": lambda: relaying.on_stdio(bench, peers),
            "peers": lambda: relaying.on_http(bench, peers) if peers else None,
            "sleepers": lambda: core.sleepers(bench, options.sleepers),
            "projects": lambda: workbench.projects(bench, options.project_files),
            "docker": lambda: on_docker(bench, options.image, options.conversations),
        }
        for name in options.only:
            parts[name]()
    if bench.missed:
        sys.exit(f"Missed: {'; '.join(bench.missed)}")


main()
