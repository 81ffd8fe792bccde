"""A command on a terminal in the sandbox, driven as a model does."""

from typing import Any

from .box import Box, ToolResult
from .support import PATIENCE, wait_until

ROWS = 40


class TerminalJob:
    def __init__(self, box: Box, command: str) -> None:
        self.box, self._scrolled, self.screen = box, [], ""
        self._take(box.call("bash", command=command, tty=True))

    @property
    def scrolled_and_screen(self) -> str:
        return "\n".join([*self._scrolled, self.screen])

    def act(self, **arguments: Any) -> None:
        self._take(self.box.call("job", arguments, job_id=self.state["job_id"]))

    def wait_for(self, text: str) -> None:
        def is_shown() -> bool:
            if text not in self.screen:
                assert self.state["running"], f"{text!r} never came in {self.screen!r}"
                self.act(action="output", timeout_ms=1000)
            return text in self.screen

        wait_until(is_shown, f"{text!r} on the screen")

    def type(self, text: str, answer: str) -> None:
        self.act(action="input", text=text)
        self.wait_for(answer)

    def finish(self) -> int:
        if self.state["running"]:
            self.act(action="wait", timeout_ms=PATIENCE * 1000)
        return self.state["exit_code"]

    def _take(self, result: ToolResult) -> None:
        assert not result.is_error and result.text.startswith(result.data["stdout"]), result.text
        self.state = result.data
        # A screen that has scrolled is full, but for the row of the cursor.
        lines = result.data["stdout"].split("\n")
        self._scrolled += lines[: 1 - ROWS]
        self.screen = "\n".join(lines[1 - ROWS :])
