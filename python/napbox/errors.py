"""How a call fails: a class for each code that an app is likely to handle."""

import errno
from typing import Any


class NapboxError(RuntimeError):
    """`code` is the REST API's, and `status` that of the HTTP response, if there was one.

    For a file, `errno` says how the same would fail on a local one, as in `errno.EACCES`.
    """

    code = "internal"

    def __init__(
        self, message: str, code: str | None = None, status: int | None = None, errno: int | None = None
    ) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.status, self.errno = status, errno


class Invalid(NapboxError, ValueError):
    """The input is wrong."""

    code = "invalid"


class TooLarge(Invalid):
    """The input or the output is over a limit."""

    code = "too_large"


class Unauthorized(NapboxError):
    """The token is missing, wrong or expired."""

    code = "unauthorized"


class Forbidden(NapboxError):
    """The token lacks the right."""

    code = "forbidden"


class NotFound(NapboxError):
    """There is no such workspace, file or checkpoint."""

    code = "not_found"


class Conflict(NapboxError):
    """Something is in the way, or a reset, a destroy or a lost sandbox overtook the call."""

    code = "conflict"


class Unavailable(NapboxError):
    """There is no sandbox now. A later call may get one."""

    code = "unavailable"


class Unreachable(NapboxError):
    """napbox did not start, or is not at its address. Nothing was done."""

    code = "unreachable"


class ConnectionLost(NapboxError):
    """The answer broke off, so the outcome is unknown."""

    code = "connection_lost"


_CLASSES: dict[str, type[NapboxError]] = {
    kind.code: kind for kind in (Invalid, TooLarge, Unauthorized, Forbidden, NotFound, Conflict, Unavailable)
} | {"unsupported_media_type": Invalid}
_CODES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 413: "too_large", 503: "unavailable"}
_INVALID_RPC = {-32600, -32601, -32602, -32020}


def _from_answer(error: Any, status: int | None = None) -> NapboxError:
    """From the `error` of a REST failure, or of a JSON-RPC one, whose code is a number."""
    code = error["code"]
    if isinstance(code, int):
        code = _CODES.get(status or 0) or ("invalid" if code in _INVALID_RPC else "internal")
    return _CLASSES.get(code, NapboxError)(error["message"], code, status, getattr(errno, error.get("errno", ""), None))
