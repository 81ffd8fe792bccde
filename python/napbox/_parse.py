"""JSON as the dataclasses of `results`."""

import dataclasses
import functools
from datetime import datetime
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")

_fields = functools.cache(get_type_hints)


def parse(kind: type[T], answer: Any) -> T:
    """A field that a newer napbox adds is passed over."""
    known = _fields(kind)  # type: ignore[arg-type]
    return kind(**{name: _convert(known[name], value) for name, value in answer.items() if name in known})


def _convert(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if get_origin(kind) is list:
        return [_convert(get_args(kind)[0], item) for item in value]
    if datetime in (kind, *get_args(kind)):
        return datetime.fromisoformat(value)
    return parse(kind, value) if isinstance(kind, type) and dataclasses.is_dataclass(kind) else value
