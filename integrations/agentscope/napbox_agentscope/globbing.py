"""AgentScope's glob patterns, over napbox's listings. Only `*`, `?` and `**` are special, and nothing is ignored."""

import fnmatch
import posixpath
import re
from datetime import UTC, datetime

from .backend import NapboxBackend
from .names import SKILLS_FOLDER

EVER = datetime.fromtimestamp(0, UTC)
# A listing of all that lies below the workdir leaves these out.
LISTED_APART = (SKILLS_FOLDER, ".napbox")


async def find(files: NapboxBackend, pattern: str, top: str) -> list[str]:
    """The files that match, from `top` on and newest first."""
    parts = [part for part in re.split(r"[\\/]", pattern) if part not in ("", ".")]
    found = await _search(files, parts, top) if parts else {}
    return [posixpath.relpath(path, top) for path in sorted(found, key=found.__getitem__, reverse=True)]


async def _search(files: NapboxBackend, parts: list[str], folder: str) -> dict[str, datetime]:
    if parts[0] == "**":
        return await _search_at_any_depth(files, parts, folder)
    entries = [entry for entry in await files.entries(folder) or [] if _fits(parts[0], files.basename(entry.path))]
    if len(parts) == 1:
        return {f"{folder}/{files.basename(entry.path)}": entry.modified for entry in entries if entry.type == "file"}
    names = {files.basename(entry.path) for entry in entries if entry.type == "folder"}
    if folder == files.workdir and _fits(parts[0], SKILLS_FOLDER):
        names.add(SKILLS_FOLDER)
    names |= {name for name in await _skills_in(files, folder) if _fits(parts[0], name)}
    found: dict[str, datetime] = {}
    for name in sorted(names):
        found |= await _search(files, parts[1:], posixpath.join(folder, name))
    return found


async def _search_at_any_depth(files: NapboxBackend, parts: list[str], folder: str) -> dict[str, datetime]:
    apart = LISTED_APART if folder == files.workdir else await _skills_in(files, folder)
    found = {}
    for inner in ("", *apart):
        start = posixpath.join(folder, inner)
        # A listing has its own spelling of a path that leads through links.
        spelled = await files.entries(start)
        prefix = posixpath.dirname(spelled[0].sandbox_path) if spelled else start
        for entry in await files.entries(start, since=EVER) or []:
            path = posixpath.join(inner, entry.sandbox_path.removeprefix(prefix).lstrip("/"))
            if (entry.type == "file" or parts[-1] == "**") and _matches(parts, path.split("/")):
                found[posixpath.join(folder, path)] = entry.modified
    return found


async def _skills_in(files: NapboxBackend, folder: str) -> list[str]:
    """The folders of skills, which are not there until something looks into them."""
    if folder != f"{files.workdir}/{SKILLS_FOLDER}":
        return []
    return [files.basename(skill.path) for skill in await files.box.skills()]


def _matches(parts: list[str], names: list[str]) -> bool:
    # Each way in which the parts so far can have used up names. Backtracking would let a pattern stall the app.
    used = {0}
    for number, part in enumerate(parts, 1):
        if part != "**":
            used = {count + 1 for count in used if count < len(names) and _fits(part, names[count])}
        elif used:
            used = set(range(min(used) + (number == len(parts)), len(names) + 1))
    return len(names) in used


def _fits(part: str, name: str) -> bool:
    return fnmatch.fnmatchcase(name, part.replace("[", "[[]"))
