"""What a sandbox of the stand-in for Daytona's v2 API has: a network policy and a toolbox."""

import functools
import ipaddress
import uuid
from typing import Any

from .cell import Cell
from .peer import Refusal, Reply, Request

TIME = "2026-01-01T00:00:00Z"


class Policy:
    """A sandbox's network policy. A revision is in force from the third look at it."""

    def __init__(self, request: Any) -> None:
        self.revision, self.applied, self.applied_revision, self.failure = 0, None, None, None
        self.replace(request)

    def replace(self, request: Any) -> None:
        if request is not None:
            blocks, domains = request.get("allow_cidrs", []), request.get("allow_domains")
            try:
                blocks = [str(ipaddress.IPv4Network(block)) for block in blocks]
            except ValueError as error:
                raise Refusal(400, str(error)) from error
            if not request.get("block_all", domains is not None) and (blocks or domains is not None):
                raise Refusal(400, "an allow-list needs block_all")
            request = {"version": 2, "block_all": True, "allow_cidrs": blocks, "allow_domains": domains}
        self.desired, self.revision, self._looks = request, self.revision + 1, 0

    def look(self) -> Reply:
        self._looks += 1
        if self._looks > 2 and not self.failure:
            self.applied, self.applied_revision = self.desired, self.revision
        body = {"desired": self.desired, "desired_revision": self.revision, "error": self.failure}
        body |= {"applied": self.applied, "applied_revision": self.applied_revision}
        return Reply(200, body, {"etag": f'"{self.revision}"'})


class Toolbox:
    def __init__(self) -> None:
        self.lines_per_page = 1000
        self._logs: dict[str, list[str]] = {}

    def routes(self, cell: Cell) -> dict[str, Any]:
        return {
            "POST /toolbox/[^/]+/processes": functools.partial(self._start, cell),
            r"GET /toolbox/[^/]+/processes/(\w+)/logs": lambda it, id: Reply(200, self._page(id, it.query["cursor"])),
            "POST /toolbox/[^/]+/files/upload": functools.partial(self._upload, cell),
        }

    def _start(self, cell: Cell, request: Request) -> Reply:
        order, id = request.json, uuid.uuid4().hex
        killer = ["timeout", "-sKILL", str(order["timeoutMs"] / 1000)] if order.get("timeoutMs") else []
        news = cell.run([*killer, *(order.get("argv") or ["sh", "-c", order["shellCommand"]])])
        process = {"id": id, "kind": "exec", "cwd": cell.home, "createdAt": TIME, "truncatedHead": False}
        process |= {"stdin": order.get("stdin", "closed"), "keepLogs": order.get("keepLogs", "until_cleanup")}
        if "waitMs" not in request.query:
            return Reply(201, process | {"state": "running", "pid": next(filter(None, news))})
        *_, (code, output) = news
        self._logs[id] = output.splitlines(keepends=True)
        process |= {"state": "terminal", "reason": "exited", "exitCode": code}
        return Reply(201, process | ({"logs": self._page(id, "0")} if "logs" in request.query else {}))

    def _page(self, id: str, cursor: str) -> dict[str, Any]:
        lines, end = self._logs[id], int(cursor) + self.lines_per_page
        frames = [
            {"channel": "stdout", "cursor": str(number), "data": line, "timestamp": 0}
            for number, line in enumerate(lines[int(cursor) : end], int(cursor) + 1)
        ]
        return {"frames": frames, "nextCursor": str(end), "eof": end >= len(lines), "truncatedHead": False}

    def _upload(self, cell: Cell, request: Request) -> Reply:
        cell.write(request.query["path"], request.form["file"])
        return Reply(200)
