"""A napbox as a whole: its life, and what concerns all its workspaces."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import ClassVar, Self

from . import results
from ._io import Asyncio, Io
from ._parse import parse
from ._process import Word
from ._server import Server, given, segment
from ._workspace import AsyncWorkspace


class Client:
    """What `Napbox` and `AsyncNapbox` have alike."""

    _io: ClassVar[Io]

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        flags: Sequence[Word] = (),
        env: Mapping[str, str] | None = None,
        program: Word | None = None,
    ) -> None:
        """Uses the napbox at `url`. Without one, the first call starts `napbox serve` with `flags` and `env`."""
        self._server = Server.choose(self._io, url, token, flags, env, program)

    @property
    def url(self) -> str:
        return self._server.url

    @property
    def token(self) -> str | None:
        return self._server.token

    @property
    def pid(self) -> int | None:
        """Of the client's own napbox, while that runs."""
        return self._server.own.pid if self._server.own else None


class AsyncNapbox(Client):
    """The client for asyncio. Any task of any event loop may use it."""

    _io = Asyncio()

    def workspace(self, id: str) -> AsyncWorkspace:
        """It asks nothing of napbox."""
        return AsyncWorkspace(self._server, id)

    async def start(self) -> None:
        """Starts the client's own napbox now, also after `close`."""
        if own := self._server.own:
            await self._server.io.run(lambda: own.start(reopen=True))

    async def close(self) -> None:
        """Stops the client's own napbox, and its sandboxes. Workspaces stay."""
        if own := self._server.own:
            await self._server.io.run(own.close)

    async def workspaces(
        self, *, owner: str | None = None, labels: Mapping[str, str] | None = None, state: results.State | None = None
    ) -> list[results.WorkspaceSummary]:
        pairs = [f"{name}={value}" for name, value in (labels or {}).items()]
        found = await self._server.ask_all("/v1/workspaces", "workspaces", given(owner=owner, label=pairs, state=state))
        return [parse(results.WorkspaceSummary, summary) for summary in found]

    async def destroy_workspaces(self, *, owner: str) -> list[str]:
        """Destroys all of one owner's, and gives their ids."""
        return list((await self._server.ask("DELETE", "/v1/workspaces", query={"owner": owner}))["workspaces"])

    async def usage(
        self,
        *,
        owner: str | None = None,
        workspace: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> results.UsageReport:
        """What workspaces have used, also destroyed ones."""
        times = {name: time.astimezone().isoformat() for name, time in given(since=since, until=until).items()}
        query = given(owner=owner, workspace=workspace, limit=10_000) | times
        report = page = await self._server.ask("GET", "/v1/usage", query=query)
        while cursor := page["next_cursor"]:
            page = await self._server.ask("GET", "/v1/usage", query=query | {"cursor": cursor})
            report["usage"] += page["usage"]
        return parse(results.UsageReport, report)

    async def requests(self, *, workspace: str | None = None) -> list[results.Request]:
        """What waits for the operator."""
        answer = await self._server.ask("GET", "/v1/requests", query=given(workspace=workspace))
        return [parse(results.Request, request) for request in answer["requests"]]

    async def approve(self, request: str, *, always: bool = False) -> results.Request:
        route = f"/v1/requests/{segment(request)}/approve"
        return parse(results.Request, await self._server.ask("POST", route, {"always": always}))

    async def deny(self, request: str) -> results.Request:
        return parse(results.Request, await self._server.ask("POST", f"/v1/requests/{segment(request)}/deny"))

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
