"""The client without `await`: the same methods, over sockets that block."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ._client import AsyncNapbox, Client
from ._io import Blocking, finish
from ._workspace import AsyncWorkspace

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def run(self: Any, /, *arguments: P.args, **options: P.kwargs) -> T:
        return finish(method(self._coroutines, *arguments, **options))

    return run


def _blocking_stream(
    method: Callable[Concatenate[Any, P], AbstractAsyncContextManager[AsyncIterator[T]]],
) -> Callable[Concatenate[Any, P], AbstractContextManager[Iterator[T]]]:
    @contextmanager
    @functools.wraps(method)
    def run(self: Any, /, *arguments: P.args, **options: P.kwargs) -> Iterator[Iterator[T]]:
        opening = method(self._coroutines, *arguments, **options)
        items = finish(opening.__aenter__())
        try:
            yield _iterate(items)
        finally:
            finish(opening.__aexit__(None, None, None))

    return run


def _iterate(items: AsyncIterator[T]) -> Iterator[T]:
    async def next_item() -> T | None:
        return await anext(items, None)

    while (item := finish(next_item())) is not None:
        yield item


class Workspace:
    """From `Napbox.workspace`. Each method is that of `AsyncWorkspace`."""

    def __init__(self, coroutines: AsyncWorkspace) -> None:
        self._coroutines, self.id = coroutines, coroutines.id

    @property
    def mcp_url(self) -> str:
        return self._coroutines.mcp_url

    def fork(self, id: str, *, checkpoint: str | None = None, secrets: bool = False) -> "Workspace":
        return Workspace(finish(self._coroutines.fork(id, checkpoint=checkpoint, secrets=secrets)))

    configure = _blocking(AsyncWorkspace.configure)
    settings = _blocking(AsyncWorkspace.settings)
    status = _blocking(AsyncWorkspace.status)
    exists = _blocking(AsyncWorkspace.exists)
    wake = _blocking(AsyncWorkspace.wake)
    sleep = _blocking(AsyncWorkspace.sleep)
    reset = _blocking(AsyncWorkspace.reset)
    destroy = _blocking(AsyncWorkspace.destroy)
    exec = _blocking(AsyncWorkspace.exec)
    exec_stream = _blocking_stream(AsyncWorkspace.exec_stream)
    upload = _blocking(AsyncWorkspace.upload)
    download = _blocking(AsyncWorkspace.download)
    download_stream = _blocking_stream(AsyncWorkspace.download_stream)
    list_files = _blocking(AsyncWorkspace.list_files)
    delete_file = _blocking(AsyncWorkspace.delete_file)
    offload_context = _blocking(AsyncWorkspace.offload_context)
    offload_tool_result = _blocking(AsyncWorkspace.offload_tool_result)
    instructions = _blocking(AsyncWorkspace.instructions)
    tools = _blocking(AsyncWorkspace.tools)
    call = _blocking(AsyncWorkspace.call)
    skills = _blocking(AsyncWorkspace.skills)
    skill_file = _blocking(AsyncWorkspace.skill_file)
    add_skills = _blocking(AsyncWorkspace.add_skills)
    remove_skill = _blocking(AsyncWorkspace.remove_skill)
    servers = _blocking(AsyncWorkspace.servers)
    server_tools = _blocking(AsyncWorkspace.server_tools)
    add_server = _blocking(AsyncWorkspace.add_server)
    remove_server = _blocking(AsyncWorkspace.remove_server)
    checkpoints = _blocking(AsyncWorkspace.checkpoints)
    create_checkpoint = _blocking(AsyncWorkspace.create_checkpoint)
    diff = _blocking(AsyncWorkspace.diff)
    undo = _blocking(AsyncWorkspace.undo)
    restore = _blocking(AsyncWorkspace.restore)
    delete_checkpoint = _blocking(AsyncWorkspace.delete_checkpoint)
    delete_history = _blocking(AsyncWorkspace.delete_history)
    export = _blocking_stream(AsyncWorkspace.export)
    import_ = _blocking(AsyncWorkspace.import_)
    create_token = _blocking(AsyncWorkspace.create_token)
    revoke_token = _blocking(AsyncWorkspace.revoke_token)
    revoke_tokens = _blocking(AsyncWorkspace.revoke_tokens)
    link = _blocking(AsyncWorkspace.link)
    revoke_link = _blocking(AsyncWorkspace.revoke_link)
    revoke_links = _blocking(AsyncWorkspace.revoke_links)


class Napbox(Client):
    """The client that blocks. Any thread may use it. Each method is that of `AsyncNapbox`."""

    _io = Blocking()

    @functools.cached_property
    def _coroutines(self) -> AsyncNapbox:
        coroutines = AsyncNapbox.__new__(AsyncNapbox)
        coroutines._server = self._server
        return coroutines

    def workspace(self, id: str) -> Workspace:
        """It asks nothing of napbox."""
        return Workspace(self._coroutines.workspace(id))

    start = _blocking(AsyncNapbox.start)
    close = _blocking(AsyncNapbox.close)
    workspaces = _blocking(AsyncNapbox.workspaces)
    destroy_workspaces = _blocking(AsyncNapbox.destroy_workspaces)
    usage = _blocking(AsyncNapbox.usage)
    requests = _blocking(AsyncNapbox.requests)
    approve = _blocking(AsyncNapbox.approve)
    deny = _blocking(AsyncNapbox.deny)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
