"""Fills one HTTP server with workspaces that only talk."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any

from mcp_client import HELLO, VERSION
from measure import Bench
from usage import memory_of
from web import MODERN_META, MODERN_VERSION, Line

AT_ONCE = 8
# These pay for what all workspaces share.
FIRST = 200
# The highest `http.max_sessions`.
MOST_SESSIONS = 1_000_000


def converse(line: Line, numbers: Iterable[int], is_modern: bool) -> Iterator[None]:
    """For each workspace, opens a skill. It yields while an answer is due."""

    def ask(method: str, params: dict[str, Any], expected: bytes) -> Iterator[None]:
        if is_modern:
            params["_meta"] = MODERN_META
            headers.update({"Mcp-Method": method, **({"Mcp-Name": params["name"]} if "name" in params else {})})
        line.post(path, headers, method=method, params=params, **({"id": method} if expected else {}))
        yield
        received, body = line.receive()
        if expected not in body:
            raise RuntimeError(f"{method} failed: {body!r}")
        if session := received.get(b"mcp-session-id"):
            headers.update({"Mcp-Session-Id": session.decode(), "MCP-Protocol-Version": VERSION})

    for number in numbers:
        path, headers = f"/workspaces/chat-{number}/mcp", {"MCP-Protocol-Version": MODERN_VERSION} if is_modern else {}
        if not is_modern:
            yield from ask("initialize", HELLO, b"serverInfo")
            yield from ask("notifications/initialized", {}, b"")
        yield from ask("tools/call", {"name": "skill", "arguments": {"name": "skill-0"}}, b"Follow these steps")


def fill(port: int, numbers: range, is_modern: bool) -> float:
    began, unused = time.perf_counter(), iter(numbers)
    with ExitStack() as stack:
        talks = [converse(stack.enter_context(closing(Line(port))), unused, is_modern) for _ in range(AT_ONCE)]
        while talks:
            talks = [talk for talk in talks if next(talk, False) is None]
    return time.perf_counter() - began


def check_that_all_sleep(port: int, count: int) -> None:
    with closing(Line(port)) as line:
        metrics = dict(text.rsplit(" ", 1) for text in line.get("/metrics").decode().splitlines())
    # The server's own workspace may be on record too.
    known, asleep = int(metrics["napbox_workspaces"]), int(metrics["napbox_workspaces_never_woken"])
    if not count <= asleep == known:
        raise RuntimeError(f"of {count} workspaces, {known} are there and {asleep} asleep")


def bytes_for_each(bench: Bench, count: int, is_modern: bool) -> float:
    # At the default limit old sessions would be ended, and their memory go uncounted. The room is ample, since
    # workspaces are counted more often near their limit.
    room = 2 * (FIRST + count)
    config = bench.config({"pool.max_workspaces": room, "http.max_sessions": min(room, MOST_SESSIONS)})
    with bench.on_http(bench.skills(20), config, bench.new_state()) as server:
        fill(server.port, range(-FIRST, 0), is_modern)
        before = memory_of(server.process.pid).anonymous
        fill(server.port, range(count), is_modern)
        check_that_all_sleep(server.port, FIRST + count)
        return (memory_of(server.process.pid).anonymous - before) / count


def sleepers(bench: Bench, count: int) -> None:
    bench.report.size(f"A sleeping workspace among {count:,}", bytes_for_each(bench, count, is_modern=True), 500)
    bench.report.size("One whose session stays open", bytes_for_each(bench, max(count // 10, 1), is_modern=False))
