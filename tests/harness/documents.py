"""Small documents and images, written byte by byte."""

import json
import struct
import zlib
from collections.abc import Sequence
from typing import Any


def png(width: int, height: int, pixels: bytes | None = None, *, is_colour: bool = False) -> bytes:
    """Black, unless `pixels` gives the rows, each after its filter byte."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2 * is_colour, 0, 0, 0))
    rows = bytes((width + 1) * height) if pixels is None else pixels
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b"")


def png_size(data: bytes) -> tuple[int, int]:
    assert data.startswith(b"\x89PNG")
    return struct.unpack(">II", data[16:24])


def png_first_pixel(data: bytes) -> tuple[int, ...]:
    """Of a colour image. No filter changes the first pixel."""
    packed, at = b"", 8
    while at < len(data):
        (length,) = struct.unpack(">I", data[at : at + 4])
        packed += data[at + 8 : at + 8 + length] if data[at + 4 : at + 8] == b"IDAT" else b""
        at += length + 12
    return tuple(zlib.decompress(packed)[1:4])


def pdf(pages: Sequence[str | bytes], deflate: bool = False) -> bytes:
    """A text is shown on its page, and bytes are the page's drawing commands."""
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>".encode(),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    for page in pages:
        drawing = page if isinstance(page, bytes) else f"BT /F 12 Tf 72 700 Td ({page}) Tj ET".encode("cp1252")
        stream, coding = (zlib.compress(drawing), b"/Filter /FlateDecode") if deflate else (drawing, b"")
        layout = b"/MediaBox [0 0 612 792] /Resources << /Font << /F 3 0 R >> /XObject << /Self %d 0 R >> >>"
        number = len(objects) + 2
        objects.append(b"<< /Type /Page /Parent 2 0 R %s /Contents %d 0 R >>" % (layout % number, number))
        objects.append(b"<< /Length %d %s >>\nstream\n%s\nendstream" % (len(stream), coding, stream))
    data, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size = len(objects) + 1
    trailer = b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (size, len(data))
    return data + b"xref\n0 %d\n" % size + table + trailer


def notebook(*cells: dict[str, Any]) -> str:
    return json.dumps(
        {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=1, ensure_ascii=False
    )


def code_cell(source: str, *outputs: dict[str, Any]) -> dict[str, Any]:
    return {"cell_type": "code", "metadata": {}, "source": source.splitlines(keepends=True), "outputs": outputs}
