"""Calls of `read`, `write` and `edit` that must succeed or fail. Each gives the text."""

from typing import Any

from .box import Box


def succeed(box: Box, tool: str, path: object, **arguments: Any) -> str:
    result = box.call(tool, file_path=str(path), **arguments)
    assert not result.is_error, result.text
    return result.text


def fail(box: Box, tool: str, path: object, **arguments: Any) -> str:
    result = box.call(tool, file_path=str(path), **arguments)
    assert result.is_error, result.text
    return result.text
