"""Time and memory at ten times the usual number of skills, servers, tools, awake workspaces and files."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

from mcp_client import Client, result_of
from measure import Bench, echo, until_listed
from turns import seconds
from usage import children, line_of_descent, memory_of
from web import MODERN_META, MODERN_VERSION, Line, WebClient

# The limit where there is no fixed part, so that the ratio is ten at best: a fifth more, for noise.
LINEAR = 12
TURNS = 9
T = TypeVar("T")


def skills(bench: Bench) -> None:
    title, flags = "100 and 1,000 skills", [bench.skills(100), bench.skills(1000)]
    row = partial(compare, bench, title)
    row("spawn to `tools/list`", flags, lambda flag: until_listed(partial(bench.on_stdio, flag)))
    row("first `bash`", flags, bench.first_bash)
    with bench.on_stdio(flags[0]) as usual, bench.on_stdio(flags[1]) as tenfold:
        row("a search", [usual, tenfold], lambda client: seconds(client.call, "skill", query="task 42"))
        row("`tools/list` again", [usual, tenfold], lambda client: seconds(client.list_tools))
        bench.report.tenfold_size(
            f"{title}: the host", *(memory_of(it.process.pid).resident for it in (usual, tenfold))
        )


def catalogues(bench: Bench, title: str, *shapes: tuple[int, int]) -> None:
    """A shape is a number of servers, and the tools of each."""
    patient = bench.config({"workspace.discovery_timeout": "5m"})

    def start(shape: tuple[int, int], *flags: str) -> Client:
        return bench.on_stdio(patient, *bench.servers(*shape), *flags)

    def discover(shape: tuple[int, int]) -> float:
        with start(shape, bench.new_state()) as client:
            began, listed = time.perf_counter(), sum("__" in name for name in client.list_tools())
            if listed != shape[0] * shape[1]:
                raise RuntimeError(f"{listed} tools were listed for {title}")
            return time.perf_counter() - began

    def host_and_gateway(client: Client) -> int:
        host, *_, gateway = line_of_descent(client.process.pid, ["link"])
        return memory_of(host, gateway).resident

    row = partial(compare, bench, title)
    row("the first discovery", shapes, discover, LINEAR)
    with start(shapes[0], bench.new_state()) as usual, start(shapes[1], bench.new_state()) as tenfold:
        row("`tools/list` again", [usual, tenfold], lambda client: seconds(client.list_tools))
        row("a call", [usual, tenfold], echo)
        bench.report.tenfold_size(f"{title}: host and gateway", host_and_gateway(usual), host_and_gateway(tenfold))
    known = [[patient, *bench.servers(*shape)] for shape in shapes]
    row("spawn to `tools/list`, once known", known, lambda flags: until_listed(partial(bench.on_stdio, *flags)))


def awake_workspaces(bench: Bench) -> None:
    held: dict[int, int] = {}

    def wake(count: int) -> float:
        headers = {"MCP-Protocol-Version": MODERN_VERSION, "Mcp-Method": "tools/call", "Mcp-Name": "bash"}
        params = {"name": "bash", "arguments": {"command": "true"}, "_meta": MODERN_META}
        with bench.on_http() as server:
            began = time.perf_counter()
            for _ in range(count):
                path = f"/workspaces/w{next(bench.numbers)}/mcp"
                server.line.post(path, headers, id=1, method="tools/call", params=params)
                result_of(server.line.receive()[1])
            took, family = time.perf_counter() - began, [server.process.pid]
            for pid in family:
                family.extend(children(pid))
            held[count] = memory_of(*family).anonymous
            return took

    title = "6 and 60 awake workspaces"
    compare(bench, title, "waking them", [6, 60], wake, LINEAR)
    bench.report.tenfold_size(f"{title}: all processes, anonymous", held[6], held[60])


def listings(bench: Bench) -> None:
    """The larger folder has 200,000 files, unless the run is a short one."""
    counts = [20_000, 200_000] if bench.rounds >= TURNS else [200, 2000]

    def page_through(server: WebClient, workspace: str, top: str, count: int) -> float:
        began, query, listed = time.perf_counter(), "", 0
        with closing(Line(server.port)) as line:
            while query != "?cursor=":
                page = json.loads(line.get(f"/v1/workspaces/{workspace}/files/{top}{count}{query}"))
                query, listed = f"?cursor={page['next_cursor'] or ''}", listed + len(page["entries"])
        if listed != count:
            raise RuntimeError(f"{listed} of {count} files were listed")
        return time.perf_counter() - began

    with bench.on_http(bench.config({"history.enabled": False})) as server:
        workspace = server.request("tools/call", {"name": "workspace_status"})["structuredContent"]["id"]
        title = f"{counts[0]:,} and {counts[1]:,} files"
        for top, place in [("", "on the host"), ("/tmp/", "in the sandbox")]:
            for count in counts:
                fill = f"mkdir {top}{count} && cd {top}{count} && seq {count} | xargs touch"
                server.call("bash", command=fill, timeout_ms=600_000)
            compare(bench, title, f"every page, {place}", counts, partial(page_through, server, workspace, top), LINEAR)


def compare(
    bench: Bench, title: str, measure: str, both: Sequence[T], work: Callable[[T], float], limit: float = 10
) -> None:
    usual, tenfold = bench.medians(*(partial(work, one) for one in both), at_most=TURNS)
    bench.report.tenfold_time(f"{title}: {measure}", usual, tenfold, limit)


def tenfold(bench: Bench) -> None:
    skills(bench)
    catalogues(bench, "5 and 50 servers of 20 tools", (5, 20), (50, 20))
    catalogues(bench, "100 and 1,000 tools of one server", (1, 100), (1, 1000))
    awake_workspaces(bench)
    listings(bench)
