"""Reading a page of a file and editing one, with the results that deepagents' own sandboxes give."""

import base64
import codecs
import dataclasses
import io
import itertools
from collections.abc import Iterator
from typing import Any

from deepagents.backends.protocol import FileData, ReadResult
from deepagents.backends.sandbox import MAX_BINARY_BYTES, MAX_OUTPUT_BYTES, TRUNCATION_MSG
from deepagents.backends.utils import EMPTY_CONTENT_WARNING, _get_file_type

SNIFFED_BYTES = 8192


class Refused(Exception):
    """With words for the model."""


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = pieces, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._piece.readinto(buffer)):
            self._piece = io.BytesIO(next(self._pieces, b""))
            count = self._piece.readinto(buffer)
        return count


def read(path: str, pieces: Iterator[bytes], offset: int, limit: int) -> ReadResult:
    """It holds no more of the file than it returns."""
    start = b""
    while len(start) < SNIFFED_BYTES and (piece := next(pieces, b"")):
        start += piece
    file = io.BufferedReader(_Pieces(itertools.chain([start], pieces)))
    if not start:
        return _result(EMPTY_CONTENT_WARNING)
    if _get_file_type(path) == "text" and _is_utf8(start[:SNIFFED_BYTES]):
        return _page(io.TextIOWrapper(file, "utf-8", "replace"), max(offset, 0), limit)
    if len(content := file.read(MAX_BINARY_BYTES + 1)) > MAX_BINARY_BYTES:
        raise Refused(f"Binary file exceeds maximum preview size of {MAX_BINARY_BYTES} bytes")
    return _result(base64.b64encode(content).decode(), "base64")


def edit(content: bytes, old: str, new: str, replace_all: bool) -> tuple[bytes, int]:
    """Every other byte stays. The model reads CRLF as LF, so either matches."""
    if not old:
        raise Refused("old_string is empty")
    as_given = old.encode(), new.encode()
    with_lf = [text.replace(b"\r\n", b"\n") for text in as_given]
    for before, after in (as_given, [text.replace(b"\n", b"\r\n") for text in with_lf], with_lf):
        if (count := content.count(before)) > 1 and not replace_all:
            raise Refused(f"old_string appears multiple times ({count}); give more of its context, or set replace_all")
        if count:
            return content.replace(before, after), count
    raise Refused("old_string was not found")


def _page(file: io.TextIOWrapper, offset: int, limit: int) -> ReadResult:
    if limit <= 0:
        return _result("", no_lines_requested=True)
    passed = 0
    while passed < offset and (part := file.readline(MAX_OUTPUT_BYTES)):
        passed += part.endswith("\n")
    lines: list[str] = []
    room = MAX_OUTPUT_BYTES
    while len(lines) < limit and room and (line := file.readline(room)):
        lines.append(line)
        room -= len(line)
    if not lines:
        raise Refused(f"Line offset {offset} is past the end of the file")
    has_more = bool(file.read(1))
    # The next page starts with a line that was cut, unless that alone fills a page.
    if has_more and len(lines) > 1 and not lines[-1].endswith("\n"):
        lines.pop()
    text = "".join(lines).removesuffix("\n") + (TRUNCATION_MSG if has_more and not room else "")
    end = offset + len(lines)
    following, total = (end, None) if has_more else (None, end)
    return _result(text, start_line=offset + 1, end_line=end, next_offset=following, total_lines=total)


def _result(content: str, encoding: str = "utf-8", **window: Any) -> ReadResult:
    """Only deepagents 0.7 has the `window`."""
    known = {field.name: window[field.name] for field in dataclasses.fields(ReadResult) if field.name in window}
    return ReadResult(file_data=FileData(content=content, encoding=encoding), **known)


def _is_utf8(start: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return False
    return True
