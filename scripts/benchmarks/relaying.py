"""What a call to an MCP server costs through the sandbox, beside plain relays and other proxies."""

import json
import shlex
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from measure import ECHO, HERE, Bench, seconds
from peer import Peer
from web import TOKEN, WebPeer, free_port

IN_FLIGHT = 16


def echo_flags(bench: Bench) -> list[str]:
    """For the servers `a` and `b` in the sandbox."""
    entry = {"command": ECHO[0], "args": ECHO[1:]}
    (file := bench.scratch / "mcp.json").write_text(json.dumps({"mcpServers": {"a": entry, "b": entry}}))
    return [f"--mcp-config={file}", f"--read-only={HERE}"]


def two_relays(bench: Bench) -> list[str]:
    """As many hops as there are through the host and the gateway."""
    relay = ["socat", "-b", "262144", "STDIO"]
    (inner := bench.scratch / "relay").write_text(
        f"#!/bin/sh\nexec {shlex.join([*relay, f'EXEC:{shlex.join(ECHO)},pipes'])}\n"
    )
    inner.chmod(0o755)
    return [*relay, f"EXEC:{inner},pipes"]


def echo(peer: Peer | WebPeer, text: str = "hello") -> Callable[[], float]:
    name = next(tool["name"] for tool in peer.tools if tool["name"].endswith("echo"))
    return partial(seconds, partial(peer.call, name, text=text))


def on_stdio(bench: Bench, peers: Path | None) -> None:
    with ExitStack() as stack:
        commands = [bench.serve(*echo_flags(bench)), ECHO, two_relays(bench)]
        commands += [[str(peers / "fastmcp/bin/python"), str(HERE / "fastmcp_proxy.py"), *ECHO]] if peers else []
        quiet = bench.environment | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
        everyone = [stack.enter_context(Peer(command, quiet)) for command in commands]
        ours, direct, relays = everyone[:3]
        own, base, floor, *others = bench.medians(*map(echo, everyone), rounds=20 * bench.rounds)
        bench.times("Added time of a sandbox MCP call", own - base, "two `socat` relays", floor - base, 2)
        for other in others:
            bench.times("The same", own - base, "FastMCP", other - base, 1 / 8)

        count = 40 * bench.rounds
        own, floor = bench.medians(
            partial(seconds, partial(ours.flood, "a__echo", count, IN_FLIGHT)),
            partial(seconds, partial(relays.flood, "echo", count, IN_FLIGHT)),
            rounds=5,
        )
        rates(bench, f"Calls a second, {IN_FLIGHT} in flight", count, own, "two relays", floor, 2)

        large = [
            partial(seconds, partial(peer.call, name, text="x", times=2**20))
            for peer, name in [(ours, "a__echo"), (direct, "echo")]
        ]
        bench.compare("1 MiB result", large[0], "called directly", large[1], 1.5)
        small_calls_beside_a_large_one(bench, ours)


def on_http(bench: Bench, peers: Path) -> None:
    def napbox(*flags: str) -> WebPeer:
        port = free_port()
        return WebPeer(bench.serve(f"--http={port}", *flags), bench.environment | {"NAPBOX_TOKEN": TOKEN}, port)

    def proxy() -> WebPeer:
        port = free_port()
        flags = ["--host", "127.0.0.1", "--port", str(port), "--log-level", "ERROR"]
        return WebPeer([str(peers / "mcp-proxy/bin/mcp-proxy"), *flags, "--", *ECHO], bench.environment, port)

    def until_listed(start: Callable[[], WebPeer]) -> float:
        began = time.perf_counter()
        with start():
            return time.perf_counter() - began

    def on_stdio_until_listed() -> float:
        began = time.perf_counter()
        with Peer(bench.serve(bench.skills(100)), bench.environment):
            return time.perf_counter() - began

    own, other = bench.medians(on_stdio_until_listed, partial(until_listed, proxy), rounds=min(bench.rounds, 7))
    bench.times("Spawn to `tools/list`, 100 skills", own, "mcp-proxy", other, 1 / 75)
    with napbox(*echo_flags(bench)) as ours, proxy() as theirs, Peer(ECHO, bench.environment) as direct:
        own, other, base = bench.medians(echo(ours), echo(theirs), echo(direct), rounds=20 * bench.rounds)
        bench.times("Added time over HTTP", own - base, "mcp-proxy", other - base, 1 / 2)
        count = 20 * bench.rounds
        own, other = bench.medians(
            partial(seconds, partial(ours.flood, "a__echo", count, IN_FLIGHT)),
            partial(seconds, partial(theirs.flood, "echo", count, IN_FLIGHT)),
            rounds=5,
        )
        rates(bench, f"Calls a second over HTTP, {IN_FLIGHT} in flight", count, own, "mcp-proxy", other, 1 / 4)


def rates(bench: Bench, measure: str, count: int, own: float, name: str, other: float, limit: float) -> None:
    """The ratio is of the times, as in every row."""
    bench.row(measure, f"{1000 * count / own:,.0f}", f"{name}, {1000 * count / other:,.0f}", own / other, limit)


def small_calls_beside_a_large_one(bench: Bench, peer: Peer) -> None:
    """Calls one server over and over while another returns 16 MiB."""
    large = {"name": "b__echo", "arguments": {"text": "x", "times": 16 * 2**20}}
    small, whole = [], []
    for _ in range(min(bench.rounds, 9)):
        began = time.perf_counter()
        peer.send(id=2, method="tools/call", params=large)
        while not peer.set_aside:
            small.append(seconds(lambda: peer.call("a__echo", text="hello")))
        whole.append(time.perf_counter() - began)
        assert len(peer.set_aside.pop()) > 16 * 2**20
    slow = statistics.quantiles(small, n=100)[98] * 1000
    bench.times("Small call beside a 16 MiB one, p99", slow, "the large one", statistics.median(whole) * 1000, None)
