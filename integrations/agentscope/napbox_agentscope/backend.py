"""AgentScope's files and processes. What lies in the workdir, a mount or the project needs no wake."""

import base64
import errno
import os
import posixpath
import re
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Literal

from agentscope.tool import BackendBase, DirEntry, ExecResult

from napbox import AsyncWorkspace, Conflict, Invalid, NotFound, TooLarge
from napbox.results import FileInfo

CHUNK_BYTES = 1 << 20
# How AgentScope's service starts to ask for the branch of the folder that a user looks at.
GIT_STATUS = ["git", "--no-optional-locks", "status"]


def _os_error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


class NapboxBackend(BackendBase):
    """Relative paths start at the workdir. Where napbox's file routes refuse a path, a command does the work."""

    def __init__(self, box: AsyncWorkspace, workdir: str) -> None:
        self.box, self.workdir = box, workdir

    async def getcwd(self) -> str:
        return self.workdir

    async def exec_shell(
        self, command: list[str], *, cwd: str | None = None, timeout: float | None = None
    ) -> ExecResult:
        cwd = self._absolute(cwd or ".")
        if command[: len(GIT_STATUS)] == GIT_STATUS and await self._is_in_no_repository(cwd):
            return ExecResult(128, b"", b"fatal: not a git repository\n")
        try:
            result = await self.box.exec(command, cwd=cwd, timeout=None if timeout is None else max(timeout, 0.001))
        except TooLarge:
            raise
        except Invalid as refusal:
            return ExecResult(127, b"", str(refusal).encode())
        if result.timed_out:
            return ExecResult(-1, b"", b"timed out")
        return ExecResult(result.exit_code, result.stdout_bytes, result.stderr_bytes)

    async def read_file(self, path: str) -> bytes:
        return b"".join([chunk async for chunk in self.read_stream(path)])

    async def read_stream(self, path: str, chunk_size: int = CHUNK_BYTES) -> AsyncIterator[bytes]:
        try:
            async with self.box.download_stream(self._absolute(path)) as pieces:
                async for piece in pieces:
                    for start in range(0, len(piece), chunk_size):
                        yield piece[start : start + chunk_size]
            return
        except NotFound as error:
            raise _os_error(errno.ENOENT, path) from error
        except Conflict as error:
            raise OSError(str(error)) from error
        except Invalid as refusal:
            if refusal.status is None:
                raise _os_error(errno.EISDIR, path) from refusal
        result = await self.exec_shell(["cat", "--", path])
        if not result.ok():
            if not await self.file_exists(path):
                raise _os_error(errno.ENOENT, path)
            raise OSError(result.stderr.decode(errors="replace").strip())
        for start in range(0, len(result.stdout), chunk_size):
            yield result.stdout[start : start + chunk_size]

    async def write_file(self, path: str, data: bytes) -> None:
        path, listed = self._absolute(path), await self._listed(path)
        # An upload would replace a link, where a write is to go through it.
        if not listed or listed.type != "link":
            try:
                await self.box.upload(path, data)
                return
            except (Conflict, TooLarge) as error:
                raise OSError(str(error)) from error
            except Invalid:
                pass
        arguments = {"file_path": path, "content": base64.b64encode(data).decode(), "encoding": "base64"}
        if (result := await self.box.call("write", arguments)).is_error:
            raise OSError(result.text)

    async def delete_path(self, path: str) -> None:
        # These would become the path of a whole folder, which `rm` refuses to take from them.
        if not path or posixpath.basename(path.rstrip("/")) in (".", ".."):
            return
        try:
            await self.box.delete_file(self._absolute(path))
        except Invalid:
            await super().delete_path(self._absolute(path))

    async def file_exists(self, path: str) -> bool:
        kind = await self._kind(path)
        return kind != "absent" if kind else await super().file_exists(path)

    async def is_dir(self, path: str) -> bool:
        kind = await self._kind(path)
        return kind == "folder" if kind else await super().is_dir(path)

    async def stat(self, path: str) -> DirEntry | None:
        # Asked first, since this delivers a skill that the path leads into.
        if (kind := await self._kind(path)) == "absent":
            return None
        if kind is None:
            return await super().stat(path)
        # The folder above the workdir or the project is the sandbox's alone.
        is_below_workdir = self._absolute(path).startswith(f"{self.workdir}/")
        listed = await self._listed(path) if kind == "file" or is_below_workdir else None
        return await self._dir_entry(listed) if listed else DirEntry(self.basename(path), kind == "folder")

    async def stat_mtime(self, path: str) -> float | None:
        if await self._kind(path) == "absent":
            return None
        if (listed := await self._listed(path)) and listed.type != "link":
            return listed.modified.timestamp()
        # AgentScope's own has whole seconds, so `Edit` would overwrite a change made in the second of the `Read`.
        seconds = re.match(rb"\d+\.\d*", (await self.exec_shell(["date", "-r", path, "+%s.%N"])).stdout)
        return float(seconds[0]) if seconds else None

    async def scandir(self, path: str) -> list[DirEntry]:
        entries = await self.entries(path)
        return await super().scandir(path) if entries is None else [await self._dir_entry(entry) for entry in entries]

    async def list_dir(self, path: str, *, recursive: bool = False) -> list[str]:
        entries = await self.entries(path)
        if entries is None:
            return await super().list_dir(path, recursive=recursive)
        found = []
        for entry in entries:
            name = self.basename(entry.path)
            if not recursive:
                found.append(name)
            elif entry.type == "folder":
                found += await self.list_dir(self.join_path(path, name), recursive=True)
            elif entry.type == "file":
                found.append(self.join_path(path, name))
        return found

    async def entries(self, folder: str, *, since: datetime | None = None) -> list[FileInfo] | None:
        """napbox's listing of a folder, or `None` if only a command can give one."""
        try:
            return (await self.box.list_files(self._absolute(folder), since=since)).entries
        except (NotFound, Conflict):
            return []
        except Invalid as refusal:
            return [] if refusal.status is None else None

    def _absolute(self, path: str) -> str:
        return self.abspath(path, cwd=self.workdir)

    async def _kind(self, path: str) -> Literal["file", "folder", "absent"] | None:
        """What a path leads to, or `None` if only a command can tell."""
        try:
            async with self.box.download_stream(self._absolute(path)):
                return "file"
        except NotFound:
            return "absent"
        except Conflict:
            return None
        except Invalid as refusal:
            # napbox answered with a listing, and the client refused that.
            return "folder" if refusal.status is None else None

    async def _listed(self, path: str) -> FileInfo | None:
        """A path's entry in its folder. Only a listing has times and shows links."""
        folder, name = posixpath.split(self._absolute(path))
        return next((entry for entry in await self.entries(folder) or [] if self.basename(entry.path) == name), None)

    async def _dir_entry(self, listed: FileInfo) -> DirEntry:
        is_dir = listed.type == "folder" or listed.type == "link" and await self._kind(listed.sandbox_path) == "folder"
        size = listed.size if listed.type == "file" else None
        return DirEntry(self.basename(listed.path), is_dir, size, listed.modified.timestamp())

    async def _is_in_no_repository(self, folder: str) -> bool:
        while folder.startswith(f"{self.workdir}/") or folder == self.workdir:
            if await self._kind(f"{folder}/.git") != "absent":
                return False
            if folder == self.workdir:
                return True
            folder = posixpath.dirname(folder)
        return False
