"""Runs in the sandbox, and evaluates the code of each `python` call in one lasting `__main__`.

It needs only the standard library of Python 3.6, hence the quoted annotations. `gateway/src/exec/interpreter.rs` starts
it and is the other end of its socket.
"""

import ast
import base64
import builtins
import contextlib
import importlib.util
import io
import itertools
import json
import linecache
import os
import signal
import site
import subprocess
import sys
import tokenize
import traceback
import types
from typing import Any

OWN_FILE = "<napbox>"
CALL_FILE = "<call "
MAX_SHOWN_CHARACTERS = 15000
MAX_IMAGES = 16
MAX_IMAGE_BYTES = 24 << 20
# From Python 3.8 on.
TOP_LEVEL_AWAIT = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
IS_COROUTINE = 0x80


class ToolError(Exception):
    """An MCP tool has failed, or could not be called."""


class Tools:
    """The MCP tools in the sandbox: `tools.NAME(argument=1)` or `tools["NAME"](...)` calls one, `tools()` lists all."""

    Error = ToolError

    def __init__(self) -> None:
        # The code may change the PATH.
        self._env = dict(os.environ)

    def __call__(self) -> Any:
        return self._ask(["tools"], "")

    def __dir__(self) -> "list[str]":
        return [tool["name"] for tool in self()]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Any:
        def call(*mapping: Any, **arguments: Any) -> Any:
            result = self._ask(["call", name, "-"], json.dumps(dict(*mapping, **arguments)))
            blocks = result.get("content", [])
            texts = [block["text"] for block in blocks if block.get("type") == "text"]
            if result.get("isError"):
                raise ToolError(name + ": " + "\n".join(texts))
            if result.get("structuredContent") is not None:
                return result["structuredContent"]
            return "\n".join(texts) if len(texts) == len(blocks) else blocks

        return call

    def __iter__(self) -> Any:
        return iter(dir(self))

    def __repr__(self) -> str:
        return "<the sandbox's MCP tools; tools() lists them>"

    def _ask(self, arguments: "list[str]", given: str) -> Any:
        pipe = subprocess.PIPE
        command = ["napbox-gateway", *arguments]
        done = subprocess.run(command, input=given.encode(), stdout=pipe, stderr=pipe, env=self._env)  # noqa: UP022
        if not done.stdout:
            raise ToolError(done.stderr.decode(errors="replace").strip())
        return json.loads(done.stdout)


class Images:
    """The pictures of one call. It is also the import hook that makes `pyplot.show` add to them."""

    def __init__(self) -> None:
        self.taken: list[bytes] = []
        self.left_out = 0
        self.is_finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "matplotlib.pyplot" or self.is_finding:
            return None
        self.is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_finding = False
        if spec and hasattr(spec.loader, "exec_module"):
            load = spec.loader.exec_module

            # A backend of our own would be lost at the first `matplotlib.use("Agg")`.
            def load_and_patch(module: Any) -> None:
                load(module)
                if module.__name__ == name:
                    module.show = lambda *arguments, **options: self.add_open_figures()

            spec.loader.exec_module = load_and_patch
        return spec

    def add_open_figures(self) -> None:
        """Closes them too, as a notebook does, so that the next plot begins a new figure."""
        pyplot: Any = sys.modules.get("matplotlib.pyplot")
        if hasattr(pyplot, "get_fignums"):
            try:
                for number in pyplot.get_fignums():
                    self.add(pyplot.figure(number))
            finally:
                pyplot.close("all")

    def add(self, value: Any) -> bool:
        """Whether `value` is a picture."""
        is_figure = isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))
        picture = None
        if is_figure:
            if "matplotlib.pyplot" in sys.modules:
                sys.modules["matplotlib.pyplot"].close(value)
            if not value.axes and len(value.get_children()) <= 1:
                return False
            buffer = io.BytesIO()
            if len(self.taken) < MAX_IMAGES:
                value.savefig(buffer, format="png", bbox_inches="tight")
            picture = buffer.getvalue()
        elif hasattr(type(value), "_repr_png_"):
            picture = value._repr_png_()
        if not isinstance(picture, bytes):
            return False
        if len(self.taken) < MAX_IMAGES and sum(map(len, self.taken)) + len(picture) <= MAX_IMAGE_BYTES:
            self.taken.append(picture)
        else:
            self.left_out += 1
        return True

    def move_to(self, answer: "dict[str, Any]") -> None:
        taken, self.taken = self.taken, []
        answer["images"] = [base64.b64encode(picture).decode() for picture in taken]
        if self.left_out:
            limits = f"{MAX_IMAGES} images and {MAX_IMAGE_BYTES >> 20} MiB"
            answer["notes"].append(f"A call shows at most {limits}, so {self.left_out} more are left out.")
        self.left_out = 0


def shown(text: str) -> str:
    """Its start and its end, without the lone surrogates that JSON cannot carry."""
    surplus, half = len(text) - MAX_SHOWN_CHARACTERS, MAX_SHOWN_CHARACTERS // 2
    if surplus > 0:
        text = f"{text[:half]}\n[... {surplus} characters left out ...]\n{text[-half:]}"
    return text.encode(errors="backslashreplace").decode()


def ends_with_semicolon(source: str) -> bool:
    """Comments do not count."""
    if ";" not in source:
        return False
    tokens = tokenize.generate_tokens(io.StringIO(source, None).readline)
    words = [token.string for token in tokens if token.string.strip() and token.type != tokenize.COMMENT]
    return words[-1:] == [";"]


def format_error(error: BaseException) -> str:
    """The traceback from the code's first frame on, without the driver's."""
    whole = traceback.TracebackException.from_exception(error)
    whole.stack[:] = itertools.dropwhile(lambda frame: not frame.filename.startswith(CALL_FILE), list(whole.stack))
    parts = [whole]
    while parts:
        part = parts.pop()
        part.stack[:] = [frame for frame in part.stack if frame.filename != OWN_FILE]
        parts += filter(None, [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or [])])
    return shown("".join(whole.format()).rstrip())


class Session:
    def __init__(self) -> None:
        # The code and its children get an empty input, and cannot read the socket by mistake.
        socket, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        self.requests = os.fdopen(socket, "rb")
        self.answers = os.fdopen(socket, "wb", closefd=False)
        self.pid = os.getpid()
        self.env: dict[str, str] | None = None
        self.loop: Any = None
        self.is_interruptible = False
        self.images = Images()
        # A real `__main__`, so that pickle and multiprocessing find what the code defines.
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(builtins).update(tools=Tools(), display=self.display)
        sys.meta_path.insert(0, self.images)
        sys.path.insert(0, "")
        sys.argv = [""]

    def serve(self) -> None:
        for number, line in enumerate(self.requests, 1):
            request = json.loads(line)
            answer: dict[str, Any] = {"notes": []}
            self.prepare(request["env"])
            self.attempt(answer, self.run, request["code"], f"{CALL_FILE}{number}>", answer)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            if os.getpid() != self.pid:
                # A child of `os.fork` has come to the end of the code.
                os._exit(int("error" in answer))
            self.attempt(answer, self.images.add_open_figures)
            self.images.move_to(answer)
            self.send({"Ended": answer})

    def send(self, message: object) -> None:
        self.answers.write(json.dumps(message).encode() + b"\n")
        self.answers.flush()

    def prepare(self, env: "dict[str, str]") -> None:
        """Follows what has changed outside since the last call, and mends what that call may have broken."""
        before, self.env = self.env or env, env
        for name in before.keys() - env.keys():
            os.environ.pop(name, None)
        os.environ.update(env.items() - before.items())
        signal.signal(signal.SIGINT, self.interrupt)
        # The built-in `exit` closes it.
        if getattr(sys.stdin, "closed", False):
            sys.stdin = io.StringIO()
        # A package may have been installed, perhaps as the first in the user's folder.
        with contextlib.suppress(Exception):
            folder = site.getusersitepackages()
            if site.ENABLE_USER_SITE and folder not in sys.path and os.path.isdir(folder):
                site.addsitedir(folder)
            importlib.invalidate_caches()

    def interrupt(self, *_: object) -> None:
        if self.is_interruptible:
            raise KeyboardInterrupt

    def attempt(self, answer: "dict[str, Any]", work: Any, *arguments: object) -> None:
        """Only within this does an interrupt raise, so that a late one cannot end the driver."""
        try:
            try:
                self.is_interruptible = True
                work(*arguments)
            finally:
                self.is_interruptible = False
        except BaseException as error:
            if isinstance(error, SystemExit):
                answer["notes"].append("An exit ends only this call's code; the variables are kept.")
                if error.code in (None, 0):
                    return
            if isinstance(error, EOFError) and "reading a line" in str(error):
                answer["notes"].append("Nobody can answer `input()` here; put the value in the code.")
            answer.setdefault("error", type(error).__name__)
            answer.setdefault("traceback", format_error(error))

    def run(self, source: str, name: str, answer: "dict[str, Any]") -> None:
        self.send("Begun")
        # For tracebacks and `inspect.getsource`.
        linecache.cache[name] = (len(source), None, io.StringIO(source + "\n", None).readlines(), name)
        tree: Any = compile(source, name, "exec", ast.PyCF_ONLY_AST | TOP_LEVEL_AWAIT)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        # Both parts are compiled first, so that nothing runs if either has a syntax error.
        statements = compile(tree, name, "exec", TOP_LEVEL_AWAIT)
        expression = compile(ast.Expression(last.value), name, "eval", TOP_LEVEL_AWAIT) if last else None
        self.evaluate(statements)
        value = self.evaluate(expression) if expression else None
        if value is not None and not ends_with_semicolon(source):
            vars(builtins)["_"] = value
            self.images.add(value)
            answer["value"] = shown(repr(value))

    def evaluate(self, code: types.CodeType) -> Any:
        value = eval(code, vars(self.main))
        if not code.co_flags & IS_COROUTINE:
            return value
        import asyncio

        # One loop for all calls, since clients and tasks are bound to theirs. It runs only for code that awaits, so
        # other code can still use `asyncio.run`.
        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            # Interrupted code would otherwise go on during a later call.
            if task.cancel():
                self.loop.run_until_complete(asyncio.wait([task]))

    def display(self, *values: object) -> None:
        """Shows pictures as images, and prints anything else."""
        for value in values:
            if not self.images.add(value):
                print(repr(value))


if __name__ == "__main__":
    Session().serve()
