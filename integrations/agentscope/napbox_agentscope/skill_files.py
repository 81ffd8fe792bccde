"""A skill's files on their way from a folder or an archive into the one archive that napbox is sent."""

import codecs
import io
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import frontmatter

MANIFEST = "SKILL.md"
# napbox's limits for one archive.
MAX_BYTES = 256 << 20
MAX_FILES = 20_000
FRONT_MATTER = re.compile(r"^---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


class BadSkill(ValueError, RuntimeError):
    """AgentScope raises the one for a bad skill, and the other for a bad archive."""


@dataclass(frozen=True)
class File:
    # For a link, its target.
    content: bytes
    mode: int = 0o644


@dataclass(frozen=True)
class Manifest:
    name: str
    description: str
    body: str

    @classmethod
    def parse(cls, content: bytes) -> "Manifest":
        """It also takes what people save by mistake, such as another encoding or a colon without quotes."""
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            is_utf_16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = content.decode("utf-16" if is_utf_16 else "cp1252", errors="replace")
        text = text.replace("\r\n", "\n")
        if not (found := FRONT_MATTER.search(text)):
            return cls("", "", text.strip())
        try:
            fields = frontmatter.parse(found[0])[0]
        except Exception:
            fields = dict(re.findall(r"^(\w+):[ \t]*(.*\S)", found[1], re.MULTILINE))
        return cls(str(fields.get("name") or ""), str(fields.get("description") or ""), text[found.end() :].strip())


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    files: Mapping[str, File]


def from_folder(path: str) -> list[Bundle]:
    try:
        folder = Path(path).expanduser()
        if not folder.is_dir():
            raise BadSkill("it is not a folder")
        return _bundles(_walk(folder), MAX_BYTES)
    except (BadSkill, OSError) as error:
        raise BadSkill(f"cannot add the skill {path}: {error}") from error


def from_archive(archive: IO[bytes], max_bytes: int) -> list[Bundle]:
    """The content tells the format."""
    archive.seek(0)
    is_zip = archive.read(2) == b"PK"
    archive.seek(0)
    try:
        return _bundles(_unzip(archive) if is_zip else _untar(archive), min(max_bytes, MAX_BYTES))
    except (RuntimeError, OSError, EOFError, KeyError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise BadSkill(f"cannot add the archive: {error}") from error


def pack(files: Mapping[str, File]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, file in files.items():
            entry = tarfile.TarInfo(path)
            entry.mode = 0o755 if file.mode & 0o100 else 0o644
            if stat.S_ISLNK(file.mode):
                entry.type, entry.linkname = tarfile.SYMTYPE, os.fsdecode(file.content)
            else:
                entry.size = len(file.content)
            archive.addfile(entry, io.BytesIO(file.content))
    return packed.getvalue()


# Each file's path, mode and content. `None` stands for a folder, which counts towards the limit.
Source = Iterator[tuple[str, int, IO[bytes] | None]]


def _walk(top: Path) -> Source:
    """Follows links, as AgentScope's copy does."""
    for folder, inner, names in os.walk(top, followlinks=True):
        inner[:] = [name for name in inner if name != ".git"]
        yield folder, 0, None
        for path in (Path(folder, name) for name in names):
            if path.is_file():
                with path.open("rb") as content:
                    yield path.relative_to(top).as_posix(), path.stat().st_mode, content


def _unzip(packed: IO[bytes]) -> Source:
    with zipfile.ZipFile(packed) as archive:
        for entry in archive.infolist():
            name = entry.filename.replace("\\", "/")
            yield name, entry.external_attr >> 16, None if name.endswith("/") else archive.open(entry)


def _untar(packed: IO[bytes]) -> Source:
    with tarfile.open(fileobj=packed) as archive:
        for entry in archive:
            if entry.issym():
                yield entry.name, stat.S_IFLNK, io.BytesIO(os.fsencode(entry.linkname))
            else:
                yield entry.name, stat.S_IMODE(entry.mode), archive.extractfile(entry)


def _bundles(source: Source, max_bytes: int) -> list[Bundle]:
    files, room = {}, max_bytes
    for count, (name, mode, content) in enumerate(source):
        if count >= MAX_FILES:
            raise BadSkill(f"it has more than {MAX_FILES} files and folders")
        if content is None:
            continue
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts:
            raise BadSkill(f"its entry {name!r} leads out of it")
        path = path.with_name(MANIFEST) if path.name.lower() == MANIFEST.lower() else path
        files[path] = File(content.read(room + 1), mode)
        if (room := room - len(files[path].content)) < 0:
            raise BadSkill(f"it holds more than {max_bytes} bytes")

    tops = {path.parent for path in files if path.name == MANIFEST}
    skills: dict[PurePosixPath, dict[str, File]] = {}
    for path, file in sorted(files.items()):
        if top := next((folder for folder in reversed(path.parents) if folder in tops), None):
            skills.setdefault(top, {})[path.relative_to(top).as_posix()] = file
    bundles = [Bundle(Manifest.parse(own[MANIFEST].content), own) for own in skills.values()]
    if not bundles or not all(bundle.manifest.name and bundle.manifest.description for bundle in bundles):
        raise BadSkill(f"it needs a {MANIFEST} whose front matter has a `name` and a `description`")
    return bundles
