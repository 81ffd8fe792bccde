"""Carries an edit over from the text that AgentScope shows to the bytes of the file.

That text has `\\n` for each kind of line end, and U+FFFD for what is not UTF-8. Both are *lossy*: writing them back
would change lines that the edit did not name.
"""

import difflib
import re
from collections import Counter
from collections.abc import Iterator

LOSSY = re.compile("([\n\ufffd])")
# The same, where each byte that is not UTF-8 is a surrogate.
LOSSY_IN_FILE = re.compile("\r\n?|[\n\ufffd]|([\udc80-\udcff]+)")
LINE_ENDS = (b"\n", b"\r\n", b"\r")


def shown(content: bytes) -> str:
    return content.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def replace(content: bytes, old: str, new: str) -> bytes:
    """Replaces each `old` of the shown text. What `new` has in common with it keeps its bytes too."""
    originals = list(_originals(content))
    line_ends = Counter(original for original in originals if original in LINE_ENDS)
    usual_end = max(line_ends, key=line_ends.__getitem__, default=b"\n")
    unused = iter(originals)

    def restored(pieces: list[str]) -> list[bytes]:
        return [next(unused) if LOSSY.fullmatch(piece) else piece.encode() for piece in pieces]

    before, after = _pieces(old), _pieces(new.replace("\r\n", "\n"))
    changes = difflib.SequenceMatcher(None, before, after).get_opcodes()
    first, *rest = shown(content).split(old)
    edited = restored(_pieces(first))
    for following in rest:
        match = restored(before)
        line_end = next((piece for piece in match if piece in LINE_ENDS), usual_end)
        for kind, start, end, new_start, new_end in changes:
            added = [line_end if piece == "\n" else piece.encode() for piece in after[new_start:new_end]]
            edited += match[start:end] if kind == "equal" else added
        edited += restored(_pieces(following))
    return b"".join(edited)


def _pieces(text: str) -> list[str]:
    return [piece for piece in LOSSY.split(text) if piece]


def _originals(content: bytes) -> Iterator[bytes]:
    """The bytes behind each lossy character, in order."""
    for found in LOSSY_IN_FILE.finditer(content.decode(errors="surrogateescape")):
        run, start = found[0].encode(errors="surrogateescape"), 0
        if not found[1]:
            yield run
        while found[1] and start < len(run):
            # One U+FFFD stands for up to three bytes.
            size = max(size for size in (1, 2, 3) if len(run[start : start + size].decode(errors="replace")) == 1)
            yield run[start : start + size]
            start += size
