"""The Docker backend, on the engine that `DOCKER_HOST` names."""

import statistics
import subprocess
import time
from functools import partial

from core import first_bash
from measure import Bench, seconds
from peer import Peer

# One conversation in so many runs code.
CODERS = 5


def on_docker(bench: Bench, image: str, conversations: int) -> None:
    flags = ["--backend=docker", f"--image={image}"]
    (pooled := bench.scratch / "pool.toml").write_text("pool.size = 1")

    def from_the_pool() -> float:
        with Peer(bench.serve(*flags, f"--config={pooled}"), bench.environment) as peer:
            while not docker(bench, "ps", "--quiet", "--filter=label=napbox.owner"):
                time.sleep(0.02)
            # The engine shows a container as running just before it answers the request to start it.
            time.sleep(0.1)
            return seconds(lambda: peer.call("bash", command="true"))

    run = bench.program("docker", "run", "--rm", image, "true")
    closed = bench.program("docker", "run", "--rm", "--network=none", image, "true")
    wake, ready, floor, closed_floor = bench.medians(
        partial(first_bash, bench, *flags), from_the_pool, run, closed, rounds=min(bench.rounds, 15)
    )
    bench.times("Docker: first `bash`", wake, "`docker run --rm IMAGE true`", floor, 1)
    bench.times("The same", wake, "with `--network=none`", closed_floor, None)
    bench.times("Docker: first `bash` from the pool", ready, "`docker run --rm IMAGE true`", floor, 1 / 10)
    with Peer(bench.serve(*flags), bench.environment) as peer:
        peer.call("bash", command="true")
        container = peer.call("workspace_status")["structuredContent"]["sandbox_id"]
        warm, through_docker, spawned = bench.medians(
            partial(seconds, partial(peer.call, "bash", command="true")),
            bench.program("docker", "exec", container, "true"),
            bench.program("bash", "-c", "true"),
        )
    bench.times("Docker: warm `bash`", warm, "`docker exec`", through_docker, 1 / 15)
    bench.times("The same", warm, "`bash -c true`", spawned, 2)
    if conversations:
        lazy_against_prewarm(bench, flags, conversations)


def lazy_against_prewarm(bench: Bench, flags: list[str], count: int) -> None:
    """Each conversation is a process that opens a skill, waits 0.3 s as for a model, may run a command, and leaves."""
    firsts: dict[str, list[float]] = {"lazy": [], "prewarm": []}
    started, awake = dict.fromkeys(firsts, 0.0), dict.fromkeys(firsts, 0.0)
    for number in range(count):
        for mode in firsts:
            began = time.perf_counter()
            command = bench.serve(*flags, bench.skills(20), *(["--prewarm"] if mode == "prewarm" else []))
            with Peer(command, bench.environment) as peer:
                peer.call("skill", name="skill-0")
                firsts[mode].append(1000 * (time.perf_counter() - began))
                time.sleep(0.3)
                woken = began if mode == "prewarm" else time.perf_counter()
                if number % CODERS == 0:
                    peer.call("bash", command="true")
                wakes = peer.call("workspace_status")["structuredContent"]["wakes"]
            started[mode] += wakes
            awake[mode] += wakes * (time.perf_counter() - woken)
    for name, index in [("p50", 9), ("p95", 18)]:
        lazy, eager = (statistics.quantiles(times, n=20)[index] for times in firsts.values())
        bench.times(f"{count:,} conversations: first response, {name}", lazy, "`--prewarm`", eager, None)
    for name, sums in {"sandboxes started": started, "sandbox-seconds": awake}.items():
        lazy, eager = sums["lazy"], sums["prewarm"]
        bench.row(f"The same: {name}", f"{lazy:.0f}", f"`--prewarm`, {eager:.0f}", lazy / eager, None)


def docker(bench: Bench, *arguments: str) -> bytes:
    return subprocess.run(["docker", *arguments], env=bench.environment, check=True, capture_output=True).stdout
