"""Configuration that puts the servers of `tests/fixtures` behind napbox.

box = serve(config=mcp_config(one=full_server(era="modern"), two=scripted_server(location="host")))
"""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from .machine import CHECKOUT
from .support import PATIENCE, require

FIXTURES = CHECKOUT / "tests/fixtures"
# Every sandbox sees this one, unlike the tests' own.
SYSTEM_PYTHON = "/usr/bin/python3"


def full_server(*flags: str, era: str = "both", **keys: Any) -> dict[str, Any]:
    """An `[mcp.NAME]` table, with `keys` added."""
    return _python_server("full_server", ["--era", era, *flags]) | keys


def scripted_server(
    *, tools: Sequence[str] = (), on: Mapping[str, str] | None = None, at_start: str = "", **keys: Any
) -> dict[str, Any]:
    """An `[mcp.NAME]` table, with `keys` added. `on` gives the code that handles a method."""
    flags = [f"--at-start={at_start}", *(f"--tool={name}" for name in tools)]
    for method, code in (on or {}).items():
        flags += ["--on", method, code]
    return _python_server("scripted_server.py", flags) | keys


def _python_server(name: str, flags: list[str]) -> dict[str, Any]:
    require(os.path.exists(SYSTEM_PYTHON), f"needs {SYSTEM_PYTHON}")
    return {"command": SYSTEM_PYTHON, "args": ["-B", str(FIXTURES / name), *flags]}


def command_of(server: Mapping[str, Any]) -> list[str]:
    """The command line that starts a server without napbox."""
    return [server["command"], *server["args"]]


def mcp_config(
    *, workspace: Mapping[str, Any] | None = None, sandbox: Mapping[str, Any] | None = None, **servers: Any
) -> str:
    """TOML for these servers. Unless `workspace` says otherwise, the first list waits for all of them."""
    tables = {
        "workspace": {"discovery_timeout": f"{PATIENCE / 2:.0f}s", **(workspace or {})},
        "sandbox": {"read_only": [str(FIXTURES)], **(sandbox or {})},
        "mcp": servers,
    }
    return toml(tables)


def toml(tables: Mapping[str, Any]) -> str:
    return "".join(f"{name} = {_toml(table)}\n" for name, table in tables.items())


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
