"""AgentScope's tools, with their names, arguments and permission checks. The sandbox needs no Python for them."""

import copy
from collections.abc import AsyncGenerator
from typing import Any

from agentscope.message import TextBlock, ToolResultState
from agentscope.state import AgentState
from agentscope.tool import Bash, Edit, Glob, Grep, ToolChunk

from . import globbing, splice
from .backend import NapboxBackend

MAX_TIMEOUT_MS = 600_000
DEFAULT_HEAD_LIMIT = 250


class NapboxBash(Bash):
    """napbox's `bash`, which bounds a command's output before it reaches this process."""

    description = (
        "Runs a shell command in the sandbox. Each call is a new shell in the workspace's folder: `cd` and variables "
        "do not carry over, while files do. Long output shows its start and end, and is kept in a file. To read, "
        "change and find files, prefer the tools that are made for it."
    )

    def __init__(self, backend: NapboxBackend) -> None:
        super().__init__(cwd=backend.workdir, backend=backend)
        self._box = backend.box

    async def call(  # type: ignore[override]  # As in `Bash`, a generator takes the place of `ToolBase`'s coroutine.
        self, command: str, description: str = "", timeout: int = 120_000
    ) -> AsyncGenerator[ToolChunk, None]:
        timeout_ms = max(1, min(timeout, MAX_TIMEOUT_MS))
        result = await self._box.call("bash", {"command": command, "cwd": self._cwd, "timeout_ms": timeout_ms})
        report = result.structured
        if result.is_error or report["exit_code"] != 0:
            yield _chunk(result.text, failed=True)
        else:
            yield _chunk("\n".join(filter(None, [report["stdout"], report["stderr"], *report.get("notes", [])])))


class NapboxEdit(Edit):
    """AgentScope's own, but for the bytes that it writes."""

    def __init__(self, backend: NapboxBackend) -> None:
        super().__init__(backend=backend)
        self._files = backend

    async def call(
        self,
        file_path: str,
        old_string: str,
        new_string: str,
        replace_all: bool = False,
        _agent_state: AgentState | None = None,
    ) -> ToolChunk:
        editor = copy.copy(self)
        editor._backend = _Splicing(self._files, old_string, new_string)
        return await Edit.call(editor, file_path, old_string, new_string, replace_all, _agent_state)


class _Splicing(NapboxBackend):
    def __init__(self, files: NapboxBackend, old: str, new: str) -> None:
        super().__init__(files.box, files.workdir)
        self._old, self._new = old, new

    async def write_file(self, path: str, data: bytes) -> None:
        content = await self.read_file(path)
        if splice.shown(content).replace(self._old, self._new) != data.decode():
            raise OSError(f"{path} has changed since it was read; read it again")
        await super().write_file(path, splice.replace(content, self._old, self._new))


class NapboxGlob(Glob):
    def __init__(self, backend: NapboxBackend) -> None:
        super().__init__(backend=backend)
        self._files = backend

    async def call(
        self, pattern: str, path: str | None = None, head_limit: int | None = None, offset: int = 0
    ) -> ToolChunk:
        files, top = self._files, path or self._files.workdir
        if min(head_limit or 0, offset) < 0 or not await files.is_dir(top):
            # It has the words for these mistakes.
            return await super().call(pattern, path, head_limit, offset)
        found = await globbing.find(files, pattern, files.abspath(top, cwd=files.workdir))
        if not found:
            return _chunk(f"No files found matching pattern: {pattern}")
        limit = DEFAULT_HEAD_LIMIT if head_limit is None else head_limit or len(found)
        text = "\n".join(files.join_path(top, name) for name in found[offset : offset + limit])
        if len(found) > offset + limit:
            text += f"\n\n[Showing results with pagination = limit: {limit}{f', offset: {offset}' if offset else ''}]"
        return _chunk(text)


class NapboxGrep(Grep):
    """AgentScope's own where the sandbox has ripgrep, and napbox's `grep` elsewhere."""

    def __init__(self, backend: NapboxBackend) -> None:
        super().__init__(backend=backend)
        self._files = backend

    async def call(self, *positional: Any, **arguments: Any) -> ToolChunk:
        try:
            return await super().call(*positional, **arguments)
        except _NoRipgrep:
            return await self._search(**dict(zip(("pattern", "path"), positional, strict=False)), **arguments)

    async def _run_ripgrep(self, args: list[str], search_path: str, timeout: int = 30) -> list[str]:
        try:
            return await super()._run_ripgrep(args, search_path, timeout)
        except RuntimeError as error:
            if "(code 127)" in str(error).partition(":")[0]:
                raise _NoRipgrep from error
            raise

    async def _search(self, path: str | None = None, glob: str | None = None, **arguments: Any) -> ToolChunk:
        # Both spellings are in AgentScope's schema, and napbox takes one at a time.
        arguments["case_insensitive"] = arguments.pop("i", False) or arguments.get("case_insensitive", False)
        if (context := arguments.get("context", arguments.get("-C"))) is not None:
            arguments = {key: value for key, value in arguments.items() if key not in ("-A", "-B", "-C")}
            arguments["context"] = context
        # The results are absolute if the path is, and `Read` takes no other.
        arguments |= {
            "path": self._files.abspath(path or ".", cwd=self._files.workdir),
            "glob": ",".join((glob or "").split()),
        }
        result = await self._files.box.call("grep", {"output_mode": "files_with_matches"} | arguments)
        return _chunk(result.text, failed=result.is_error)


class _NoRipgrep(Exception):
    pass


def _chunk(text: str, *, failed: bool = False) -> ToolChunk:
    state = ToolResultState.ERROR if failed else ToolResultState.SUCCESS
    return ToolChunk(content=[TextBlock(text=text)], state=state, is_last=True)
