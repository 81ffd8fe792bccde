"""The backend. deepagents would derive its file methods from commands, which wake the sandbox."""

import errno
import functools
import posixpath
import threading
from contextlib import suppress

import deepagents
from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import (
    BackendProtocol,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileInfo,
    FileUploadResponse,
    LsResult,
    ReadResult,
    WriteResult,
)
from deepagents.backends.sandbox import BaseSandbox

from .._blocking import Workspace
from .._exec import Exit
from .._folders import Folders, TakesTheSandbox, as_os_errors
from .._io import Asyncio, Blocking, finish
from .._workspace import AsyncWorkspace
from ..errors import Conflict, Invalid, NapboxError
from . import _text

MAX_OUTPUT_CHARACTERS = 1 << 20
MAX_EDITED_BYTES = 64 << 20
# From 0.7 on, `write` replaces a file.
WRITE_REPLACES = not deepagents.__version__.startswith("0.6.")
FILE_ERRORS = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


class NapboxSandbox(BaseSandbox):
    """`timeout` is in seconds, for a command that names none. `glob`, `grep` and `delete` are commands."""

    def __init__(self, workspace: Workspace | AsyncWorkspace, *, timeout: int | None = 600) -> None:
        coroutines = workspace._coroutines if isinstance(workspace, Workspace) else workspace
        self._awaiting, self._blocking = coroutines._over(Asyncio()), coroutines._over(Blocking())
        self.workspace = Workspace(self._blocking)
        self._timeout = timeout
        # A model's calls run in parallel, and two edits of one file must not lose one.
        self._changing = threading.Lock()

    @property
    def id(self) -> str:
        return self.workspace.id

    @property
    def workdir(self) -> str:
        """The skills are in its folder `skills`."""
        return self._folders.workdir

    def with_offloads(self) -> CompositeBackend:
        """Keeps large results and old messages in the workdir. deepagents would write them to the sandbox's root."""
        return CompositeBackend(self, {}, artifacts_root=posixpath.join(self.workdir, ".deepagents"))

    @functools.cached_property
    def _folders(self) -> Folders:
        if not self.workspace.exists():
            self.workspace.configure()
        return finish(Folders.of(self._blocking))

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return finish(self._execute(self._blocking, command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await self._execute(self._awaiting, command, timeout)

    async def _execute(self, workspace: AsyncWorkspace, command: str, timeout: int | None) -> ExecuteResponse:
        timeout = (self._timeout if timeout is None else timeout) or None
        texts, room = [], MAX_OUTPUT_CHARACTERS
        try:
            async with workspace.exec_stream(command, timeout=timeout) as events:
                while not isinstance(event := await anext(events), Exit):
                    if room > 0:
                        texts.append(event.text[:room])
                    room -= len(event.text)
        except (Invalid, Conflict) as error:
            return ExecuteResponse("".join([*texts, f"\nError: {error}"]).lstrip("\n"), truncated=room < 0)
        texts += [event.notice, f"\nThe command was killed after {timeout} seconds." if event.timed_out else ""]
        return ExecuteResponse("".join(texts), event.exit_code, truncated=room < 0)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not posixpath.isabs(path):
            return FileUploadResponse(path, "invalid_path")
        try:
            self.workspace.upload(path, content)
        except NapboxError as error:
            return FileUploadResponse(path, _code_of(error))
        return FileUploadResponse(path)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _download(self, path: str) -> FileDownloadResponse:
        if not posixpath.isabs(path):
            return FileDownloadResponse(path, error="invalid_path")
        whole = self._absolute(path)
        skill, name = posixpath.split(whole)
        if name == "SKILL.md" and posixpath.dirname(skill) == posixpath.join(self.workdir, "skills"):
            # deepagents asks for each when a conversation starts, and a download would copy the whole skill.
            with suppress(NapboxError):
                return FileDownloadResponse(path, self.workspace.skill_file(posixpath.basename(skill), name))
        try:
            return FileDownloadResponse(path, self.workspace.download(whole))
        except NapboxError as error:
            return FileDownloadResponse(path, error=_code_of(error))

    def ls(self, path: str) -> LsResult:
        try:
            entries = finish(self._folders.list(self._absolute(path)))
        except OSError as error:
            return LsResult(f"Path '{path}': {_words(error)}")
        except Invalid:
            # napbox follows no link out of the workdir, but the sandbox may have the target.
            return super().ls(path)
        return LsResult(
            entries=[
                FileInfo(path=posixpath.join(path, entry.name), is_dir=entry.type == "folder", size=entry.size)
                for entry in entries
            ]
        )

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        try:
            with as_os_errors(file_path), self.workspace.download_stream(self._absolute(file_path)) as pieces:
                return _text.read(file_path, pieces, offset, limit)
        except (OSError, _text.Refused) as error:
            return ReadResult(f"File '{file_path}': {_words(error)}")
        except Invalid:
            return super().read(file_path, offset, limit)

    def write(self, file_path: str, content: str) -> WriteResult:
        path = self._absolute(file_path)
        try:
            with self._changing, as_os_errors(path):
                if not WRITE_REPLACES and self._exists(path):
                    raise _text.Refused("it already exists; edit it, or choose another name")
                self.workspace.upload(path, content)
        except (OSError, Invalid, _text.Refused) as error:
            return WriteResult(f"Cannot write '{file_path}': {_words(error)}")
        return WriteResult(path=file_path)

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        path = self._absolute(file_path)
        with self._changing:
            try:
                with as_os_errors(path):
                    if finish(self._folders.require(path)).size > MAX_EDITED_BYTES:
                        raise _text.Refused(f"it is over {MAX_EDITED_BYTES} bytes; change it with a command")
                    content, count = _text.edit(self.workspace.download(path), old_string, new_string, replace_all)
                    self.workspace.upload(path, content)
            except TakesTheSandbox:
                return super().edit(file_path, old_string, new_string, replace_all)
            except (OSError, Invalid, _text.Refused) as error:
                return EditResult(f"Cannot edit '{file_path}': {_words(error)}")
        return EditResult(path=file_path, occurrences=count)

    # These run the methods above in a thread, where `BaseSandbox` has commands.
    als = BackendProtocol.als
    aread = BackendProtocol.aread
    awrite = BackendProtocol.awrite
    aedit = BackendProtocol.aedit

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._folders.start, path))

    def _exists(self, path: str) -> bool:
        parent, name = posixpath.split(path)
        try:
            return any(entry.name == name for entry in finish(self._folders.list(parent)))
        except FileNotFoundError:
            return False


def _code_of(error: NapboxError) -> str:
    """An error that is not about this file is raised."""
    if error.errno is None and not isinstance(error, Invalid | Conflict):
        raise error
    return FILE_ERRORS.get(error.errno or 0, str(error))


def _words(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "not found"
    return str(error.__cause__ or error)
