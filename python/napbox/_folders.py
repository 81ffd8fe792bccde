"""What the frameworks' adapters need of a file system, made of listings, so that it wakes nothing in the workdir."""

import errno
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ._workspace import AsyncWorkspace
from .errors import Invalid, NapboxError


class TakesTheSandbox(Exception):
    """The path lies outside the workdir and the project, or leads through a link."""


@dataclass(frozen=True)
class Entry:
    """`path` has the links above it resolved."""

    path: str
    type: str
    size: int = 0

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


@contextmanager
def as_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except NapboxError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"{os.strerror(error.errno)} ({error})", path) from error


@dataclass(frozen=True)
class Folders:
    """Paths are absolute."""

    workspace: AsyncWorkspace
    workdir: str
    # Where commands start: the project, or else the workdir.
    start: str

    @classmethod
    async def of(cls, workspace: AsyncWorkspace) -> "Folders":
        status = await workspace.status()
        # Some vendors choose the workdir, and a fault in the configuration is best told by a failed wake.
        status = status if status.workdir else await workspace.wake()
        assert status.workdir
        return cls(workspace, status.workdir, status.project or status.workdir)

    async def list(self, path: str) -> list[Entry]:
        """Every skill is in `skills`, although napbox copies one there only when it is first used."""
        skills = posixpath.join(self.workdir, "skills")
        path = posixpath.normpath(path)
        offered = [skill.path for skill in await self.workspace.skills()] if path in (self.workdir, skills) else []
        names = {posixpath.relpath(skill, path).partition("/")[0] for skill in offered if is_within(skill, path)}
        entries = {name: Entry(posixpath.join(path, name), "folder") for name in names}
        try:
            with as_os_errors(path):
                listing = await self.workspace.list_files(path)
        except FileNotFoundError:
            if path != skills:
                raise
        else:
            found = [Entry(info.sandbox_path, info.type, info.size) for info in listing.entries]
            entries |= {entry.name: entry for entry in found}
        return [entries[name] for name in sorted(entries)]

    async def find(self, path: str) -> Entry | None:
        """What is at a path that needs no sandbox to resolve it."""
        if path in (self.workdir, self.start):
            return Entry(path, "folder")
        if path != posixpath.normpath(path) or not (is_within(path, self.workdir) or is_within(path, self.start)):
            raise TakesTheSandbox
        parent, name = posixpath.split(path)
        try:
            siblings = await self.list(parent)
        except FileNotFoundError:
            siblings = []
        except Invalid:
            raise TakesTheSandbox from None
        if not siblings:
            # Nothing shows whether a link led here.
            await self.find(parent)
            return None
        found = next((entry for entry in siblings if entry.name == name), None)
        if posixpath.dirname(siblings[0].path) != parent or (found and found.type == "link"):
            raise TakesTheSandbox
        return found

    async def require(self, path: str) -> Entry:
        if found := await self.find(path):
            return found
        raise os_error(errno.ENOENT, path)
