"""Start-up, commands, skills, search and memory, on bubblewrap."""

import os
import subprocess
import time
from functools import partial
from pathlib import Path

from measure import ECHO, MEGABYTE, Bench, seconds
from peer import Peer, peak_bytes, resident_bytes
from relaying import echo_flags
from sleepers import peak_bytes_with_sleepers

BARE_BWRAP = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "/bin/true"]


def until_listed(bench: Bench, command: list[str]) -> float:
    began = time.perf_counter()
    with Peer(command, bench.environment):
        return time.perf_counter() - began


def first_bash(bench: Bench, *flags: str) -> float:
    with Peer(bench.serve(*flags), bench.environment) as peer:
        return seconds(lambda: peer.call("bash", command="true"))


def start_up(bench: Bench) -> None:
    usual, tenfold = bench.skills(100), bench.skills(1000)
    ours, large, echo = bench.medians(
        lambda: until_listed(bench, bench.serve(usual)),
        lambda: until_listed(bench, bench.serve(tenfold)),
        lambda: until_listed(bench, ECHO),
    )
    bench.times("Spawn to `tools/list`, 100 skills", ours, "Python echo server", echo, 1)
    bench.times("Spawn to `tools/list`, 1,000 skills", large, "100 skills", ours, 5)


def commands(bench: Bench) -> None:
    floor = bench.program("bwrap", *BARE_BWRAP)
    bench.compare("First `bash` of a new workspace", partial(first_bash, bench), "`bwrap … true`", floor, 2)
    with Peer(bench.serve(), bench.environment) as peer:
        warm = partial(seconds, partial(peer.call, "bash", command="true"))
        bench.compare("Warm `bash`", warm, "`bash -c true`", bench.program("bash", "-c", "true"), 1.5)


def skills(bench: Bench) -> None:
    with Peer(bench.serve(bench.skills(1000)), bench.environment) as peer:
        read = partial(seconds, partial(peer.call, "skill", name="skill-500"))
        for state in ["asleep", "awake"]:
            ours, ping = bench.medians(
                read, partial(seconds, partial(peer.request, "ping", {})), rounds=10 * bench.rounds
            )
            bench.times(f"`skill` read, {state}, 1,000 skills", ours, "`ping`", ping, 3)
            peer.call("bash", command="true")


def search(bench: Bench) -> None:
    """The sources of the crates that napbox is built from."""
    tree = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo") / "registry/src"
    pattern = r"fn \w+_nonblocking"
    with Peer(bench.serve(f"--read-only={tree}"), bench.environment) as peer:
        ours = partial(seconds, partial(peer.call, "grep", pattern=pattern, path=str(tree), head_limit=1000))
        medians = bench.medians(
            ours, bench.program("rg", "--hidden", "-l", pattern, str(tree)), rounds=min(bench.rounds, 9)
        )
    bench.times("`grep` in a large source tree", medians[0], "`rg`", medians[1], 1.3)


def memory(bench: Bench) -> None:
    file = bench.scratch / "napbox-gateway"
    subprocess.run([bench.napbox, "gateway", "--output", file], check=True, env=bench.environment, capture_output=True)
    linkage = subprocess.run(["ldd", file], capture_output=True, text=True, check=False)
    verdict = (linkage.stdout + linkage.stderr).strip()
    bench.missed += [] if verdict in ("statically linked", "not a dynamic executable") else ["a static gateway"]
    bench.size(f"Gateway on disk (`ldd`: {verdict})", file.stat().st_size, 8 * MEGABYTE)
    with Peer(bench.serve(*echo_flags(bench), bench.skills(100)), bench.environment) as peer:
        peer.call("a__echo", text="hello")
        peer.call("bash", command="echo needle > haystack")
        host, gateway = peer.process.pid, peer.gateway_pid()
        idle = resident_bytes(host) + resident_bytes(gateway)
        bench.size("Idle memory, host", resident_bytes(host), 15 * MEGABYTE)
        bench.size("Idle memory, gateway", resident_bytes(gateway), 5 * MEGABYTE)
        peer.call("bash", command="head -c 200000000 /dev/zero | tr '\\0' x")
        bench.size("Growth of both with 200 MB of output", peak_bytes(host) + peak_bytes(gateway) - idle, 20 * MEGABYTE)
        peer.call("grep", pattern="needle")
        bench.size("Gateway's peak after that and a search", peak_bytes(gateway), 8 * MEGABYTE)


def sleepers(bench: Bench, count: int) -> None:
    for era in ["legacy", "modern"]:
        few, many = (
            peak_bytes_with_sleepers(
                bench.serve(bench.skills(20), f"--state-dir={bench.scratch}/{era}-{size}"), bench.environment, size, era
            )
            for size in (1, count)
        )
        bench.size(f"Peak memory, {count:,} workspaces asleep, {era} HTTP clients", many, 150 * MEGABYTE)
        bench.size("The same for each further workspace", (many - few) / count, 8000)
