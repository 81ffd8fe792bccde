"""Archives as Python's own writers make them, with whatever entries a test wants."""

import io
import stat
import tarfile
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Entry:
    """A file, unless `kind` is another of `tarfile`'s types. A link's `content` is its target."""

    name: str
    content: str | bytes = ""
    mode: int = 0o644
    kind: bytes = tarfile.REGTYPE

    @property
    def data(self) -> bytes:
        return self.content.encode() if isinstance(self.content, str) else self.content


def link(name: str, target: object) -> Entry:
    return Entry(name, str(target), 0o777, tarfile.SYMTYPE)


def manifest(path: str, name: str, body: str = "Steps.") -> Entry:
    return Entry(path, f"---\nname: {name}\ndescription: About {name}.\n---\n{body}\n")


def write_tar(path: Path, entries: list[Entry], mode: str = "w", **options: object) -> Path:
    with tarfile.open(path, mode, **options) as archive:
        for entry in entries:
            info = tarfile.TarInfo(entry.name)
            info.type, info.mode = entry.kind, entry.mode
            if info.isreg():
                info.size = len(entry.data)
            else:
                info.linkname = entry.content
            archive.addfile(info, io.BytesIO(entry.data))
    return path


def write_zip(path: Path, entries: list[Entry], method: int = zipfile.ZIP_DEFLATED) -> Path:
    kinds = {tarfile.SYMTYPE: stat.S_IFLNK, tarfile.CHRTYPE: stat.S_IFCHR, tarfile.FIFOTYPE: stat.S_IFIFO}
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(path, "w") as archive:
        for entry in entries:
            info = zipfile.ZipInfo(entry.name)
            info.external_attr = (kinds.get(entry.kind, stat.S_IFREG) | entry.mode) << 16
            archive.writestr(info, entry.data, method)
    return path
