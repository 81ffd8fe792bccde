"""A command's request, and its outcome: whole, or as events."""

import base64
import codecs
import math
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ._http import Exchange
from ._parse import parse
from ._server import given
from .errors import Invalid, _from_answer


@dataclass(frozen=True, kw_only=True)
class Exit:
    """How a command ended. A failure or a timeout is a result, and not an error."""

    exit_code: int
    timed_out: bool
    checkpoint: str | None
    warning: str | None = None
    held: list[str] = field(default_factory=list)

    @property
    def notice(self) -> str:
        """What a model should read after the output, or nothing."""
        paths = ", ".join(self.held)
        return paths and f"\nnapbox undid the changes to these protected files, until the user approves them: {paths}\n"


@dataclass(frozen=True, kw_only=True)
class ExecResult(Exit):
    """In `stdout` and `stderr`, bytes that are not UTF-8 become U+FFFD."""

    stdout_bytes: bytes
    stderr_bytes: bytes

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class Output:
    """A piece of what a command wrote. A character that is split between pieces is in the `text` of the last."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str


def request(
    command: str | Sequence[str],
    cwd: str | None,
    env: Mapping[str, str] | None,
    stdin: str | bytes | None,
    timeout: float | None,
) -> dict[str, Any]:
    if timeout is not None and not 0 < timeout < math.inf:
        raise Invalid(f"`timeout` is {timeout}; give a positive number of seconds, or None for no limit")
    stdin = stdin.encode() if isinstance(stdin, str) else stdin
    return given(
        **{"command": command} if isinstance(command, str) else {"argv": list(command)},
        cwd=cwd,
        env=dict(env) if env else None,
        stdin_base64=base64.b64encode(stdin).decode() if stdin else None,
        timeout_ms=math.ceil(timeout * 1000) if timeout else None,
        encoding="base64",
    )


def whole(answer: dict[str, Any]) -> ExecResult:
    output = {f"{name}_bytes": base64.b64decode(answer[name]) for name in ("stdout", "stderr")}
    return parse(ExecResult, answer | output)


async def events(exchange: Exchange) -> AsyncGenerator[Output | Exit]:
    decoders: dict[Any, codecs.IncrementalDecoder] = {
        name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")
    }
    async for name, event in exchange.events():
        if name == "stdout" or name == "stderr":
            data = base64.b64decode(event["data"])
            yield Output("stdout" if name == "stdout" else "stderr", data, decoders[name].decode(data))
        elif name == "error":
            raise _from_answer(event["error"])
        elif name == "exit":
            for stream, decoder in decoders.items():
                if rest := decoder.decode(b"", final=True):
                    yield Output(stream, b"", rest)
            yield parse(Exit, event)
            return
    raise exchange.lost()
