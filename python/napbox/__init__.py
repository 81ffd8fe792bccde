"""The Python client of napbox. It needs only the standard library.

from napbox import Napbox

with Napbox(flags=["--skills", "./skills"]) as napbox:
    print(napbox.workspace("chat-42").exec("echo hello").stdout)
"""

import sys

# The wheel also installs on an older Python, for the sake of the command.
if sys.version_info < (3, 11):  # noqa: UP036
    raise ImportError("napbox's client needs Python 3.11 or later; the `napbox` command needs no Python")

from ._blocking import Napbox, Workspace
from ._client import AsyncNapbox
from ._exec import ExecResult, Exit, Output
from ._tools import ToolResult
from ._workspace import AsyncWorkspace
from .errors import (
    Conflict,
    ConnectionLost,
    Forbidden,
    Invalid,
    NapboxError,
    NotFound,
    TooLarge,
    Unauthorized,
    Unavailable,
    Unreachable,
)

__all__ = [
    "AsyncNapbox",
    "AsyncWorkspace",
    "Conflict",
    "ConnectionLost",
    "ExecResult",
    "Exit",
    "Forbidden",
    "Invalid",
    "Napbox",
    "NapboxError",
    "NotFound",
    "Output",
    "TooLarge",
    "ToolResult",
    "Unauthorized",
    "Unavailable",
    "Unreachable",
    "Workspace",
]
