"""napbox as a workspace of Pydantic AI. Files in the workdir and the project need no sandbox.

agent = Agent(model, capabilities=[NapboxWorkspace(AsyncNapbox())])
"""

import asyncio
import errno
import posixpath
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    Workspace,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from ._client import AsyncNapbox
from ._exec import Exit
from ._folders import Entry, Folders, TakesTheSandbox, as_os_errors, is_within, os_error
from ._workspace import AsyncWorkspace
from .errors import Conflict, Invalid, NotFound

__all__ = ["NapboxBackend", "NapboxWorkspace"]

PROVIDER = "napbox"
ID_PREFIX = "pydantic-ai-"
MAX_OUTPUT_BYTES = 10 << 20
MOVE = 'mkdir -p "${2%/*}/" && mv -f "$1" "$2"'
COPY = 'mkdir -p "${2%/*}/" && cp -RPp "$1" "$3" && mv -f "$3" "$2" || { rm -rf "$3"; exit 1; }'


@dataclass
class NapboxWorkspace(AbstractCapability[AgentDepsT]):
    """Gives each conversation a workspace of its own, which is made when a tool first uses it."""

    napbox: AsyncNapbox
    _: KW_ONLY
    owner: str | Callable[[RunContext[AgentDepsT]], str] | None = None

    def get_workspace(self, ctx: RunContext[AgentDepsT], *, ref: WorkspaceRef | None) -> "NapboxBackend | None":
        # A history may come from a browser, so it can name only a workspace whose id cannot be guessed.
        if ref and not (ref.provider == PROVIDER and ref.id.startswith(ID_PREFIX)):
            return None
        return NapboxBackend(self.napbox, ref, owner=self.owner(ctx) if callable(self.owner) else self.owner)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A client cannot be written in an agent's spec."""


class _Commands:
    """The part of the backend from which Pydantic AI derives what only the sandbox can tell of a path."""

    def __init__(self, backend: "NapboxBackend") -> None:
        self.working_dir, self.run, self.ref = backend.working_dir, backend.run, backend.ref


class NapboxBackend:
    """The existing workspace that `ref` names, which must have this `owner` if one is given. Or else a new one."""

    def __init__(self, napbox: AsyncNapbox, ref: WorkspaceRef | None = None, *, owner: str | None = None) -> None:
        if ref and ref.provider != PROVIDER:
            raise ValueError(f"{ref} is no workspace of napbox")
        self.workspace: AsyncWorkspace = napbox.workspace(ref.id if ref else ID_PREFIX + uuid.uuid4().hex)
        self._ref, self._owner = ref, owner
        self._is_owner_checked = owner is None or ref is None
        self._shell = Workspace(_Commands(self))

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._ref

    async def working_dir(self) -> str:
        return (await self._attach()).start

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a string needs `shell=True`, and a list of words `shell=False`")
        await self._attach()
        texts: dict[str, list[str]] = {"stdout": [], "stderr": []}
        size = 0

        def text(stream: str) -> str:
            return "".join(texts[stream])

        try:
            async with self.workspace.exec_stream(command, env=env, timeout=timeout) as events:
                while not isinstance(event := await anext(events), Exit):
                    if (size := size + len(event.data)) > MAX_OUTPUT_BYTES:
                        why = f"the command wrote over {MAX_OUTPUT_BYTES} bytes and was killed; send them to a file"
                        raise WorkspaceOutputLimitError(
                            why, limit=MAX_OUTPUT_BYTES, stdout=text("stdout"), stderr=text("stderr")
                        )
                    texts[event.stream].append(event.text)
        except (Conflict, NotFound) as error:
            # Any other error would have a durable engine run the command again.
            raise WorkspaceUnavailableError(str(error)) from error
        texts["stderr"].append(event.notice)
        if event.timed_out:
            why = f"the command was killed after {timeout} seconds"
            raise WorkspaceTimeoutError(why, stdout=text("stdout"), stderr=text("stderr"))
        return CommandResult(exit_code=event.exit_code, stdout=text("stdout"), stderr=text("stderr"))

    async def read_bytes(self, path: str) -> bytes:
        await self._attach()
        try:
            with as_os_errors(path):
                return await self.workspace.download(path)
        except Invalid as error:
            # napbox follows no link out of the workdir, but the sandbox may have the target.
            if (real := await self.realpath(path)) != path:
                return await self.read_bytes(real)
            raise OSError(errno.EINVAL, str(error), path) from error

    async def write_bytes(self, path: str, data: bytes) -> None:
        try:
            if (found := await (await self._attach()).find(path)) and found.type == "folder":
                raise os_error(errno.EISDIR, path)
        except TakesTheSandbox:
            # An upload would replace a link.
            path = await self._shell.realpath(path)
        with as_os_errors(path):
            await self.workspace.upload(path, data)

    async def stat(self, path: str) -> FileEntry:
        try:
            return _file_entry(path, await (await self._attach()).require(path))
        except TakesTheSandbox:
            return await self._shell.stat(path)

    async def exists(self, path: str) -> bool:
        try:
            return await (await self._attach()).find(path) is not None
        except NotADirectoryError:
            return False
        except TakesTheSandbox:
            return await self._shell.exists(path)

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        try:
            entries = await (await self._attach()).list(path)
        except Invalid:
            return await self._shell.list_dir(path)
        if any(entry.type == "link" for entry in entries):
            return await self._shell.list_dir(path)
        return [_file_entry(posixpath.join(path, entry.name), entry) for entry in entries]

    async def make_dir(self, path: str) -> None:
        try:
            found = await (await self._attach()).find(path)
        except TakesTheSandbox:
            return await self._shell.make_dir(path)
        if found and found.type != "folder":
            raise os_error(errno.EEXIST, path)
        if not found:
            # An upload makes its folders, and unlike `mkdir` needs no sandbox.
            with as_os_errors(path):
                await self.workspace.delete_file((await self.workspace.upload(_temporary_in(path), b"")).path)

    async def remove(self, path: str) -> None:
        start = await self.working_dir()
        parent, name = posixpath.split(path)
        if is_within(start, path) or is_within(start, path := posixpath.join(await self.realpath(parent), name)):
            raise ValueError(f"cannot remove {path}: the working directory is in it")
        with as_os_errors(path):
            if not await self.workspace.delete_file(path):
                raise os_error(errno.ENOENT, path)

    async def realpath(self, path: str) -> str:
        try:
            await (await self._attach()).find(path)
        except (TakesTheSandbox, OSError):
            return await self._shell.realpath(path)
        return path

    async def move(self, src: str, dst: str) -> None:
        await self._script(MOVE, src, dst)

    async def copy(self, src: str, dst: str) -> None:
        await self._script(COPY, src, dst, _temporary_in(posixpath.dirname(dst)))

    async def _script(self, script: str, *paths: str) -> None:
        if (done := await self.run(["sh", "-c", script, "sh", *paths], env={"LC_ALL": "C"})).exit_code:
            raise (PermissionError if "Permission denied" in done.stderr else OSError)(done.stderr.strip())

    async def _attach(self) -> Folders:
        """Every operation starts here, since napbox would by default make a destroyed workspace again."""
        if not self._ref:
            await asyncio.shield(self._create())
        try:
            if not self._is_owner_checked and (await self.workspace.settings()).owner != self._owner:
                raise WorkspaceUnavailableError(f"the workspace `{self.workspace.id}` has another owner")
            self._is_owner_checked = True
            return await Folders.of(self.workspace)
        except NotFound as error:
            raise WorkspaceUnavailableError(f"the workspace `{self.workspace.id}` no longer exists") from error

    async def _create(self) -> None:
        """The id is chosen already, so concurrent first uses make the same workspace."""
        await self.workspace.configure(owner=self._owner)
        self._ref = WorkspaceRef(provider=PROVIDER, id=self.workspace.id)


def _file_entry(path: str, entry: Entry) -> FileEntry:
    size = entry.size if entry.type == "file" else None
    return FileEntry(name=entry.name, path=path, is_dir=entry.type == "folder", size=size)


def _temporary_in(folder: str) -> str:
    return posixpath.join(folder, f".napbox-{uuid.uuid4().hex}")
