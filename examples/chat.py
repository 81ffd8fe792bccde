"""A data-analysis chat. Each conversation has a workspace, and only those that run code cost a sandbox.

    python examples/chat.py [CONFIGURATION]

It needs the package `napbox` (docs/install.md), and starts a napbox of its own with chat.toml. The first run installs
pandas and matplotlib. The model is scripted, so that this runs without a key. A real one takes the place of `scripted`.
"""

import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from napbox import Exit, Napbox, Output, Workspace

HERE = Path(__file__).parent
Message: TypeAlias = dict[str, str]

# Beside the workspace's tools, the app has two of its own.
OWN_TOOLS = [
    {
        "name": "run_live",
        "description": "Runs a shell command while the user watches its output.",
        "inputSchema": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
    },
    {
        "name": "show_port",
        "description": "Shows the user the web app that listens on this port.",
        "inputSchema": {"type": "object", "properties": {"port": {"type": "integer"}}, "required": ["port"]},
    },
]


@dataclass
class ToolCall:
    name: str
    arguments: dict[str, Any]


# From the instructions, the tools and the messages so far: a call of a tool, or the words that end its turn.
Model: TypeAlias = Callable[[str, list[dict[str, Any]], list[Message]], ToolCall | str]


@dataclass
class Turn:
    """What it takes to answer a question again."""

    question: str
    messages_before: list[Message]
    checkpoint: str


@dataclass
class Conversation:
    workspace: Workspace
    messages: list[Message] = field(default_factory=list)

    def say(self, question: str, model: Model) -> Turn:
        print(f"user: {question}")
        turn = Turn(question, self.messages.copy(), self.workspace.create_checkpoint().id)
        began = self.workspace.list_files().as_of
        instructions, tools = self.workspace.instructions(), self.workspace.tools() + OWN_TOOLS
        self.messages.append({"role": "user", "content": question})
        while isinstance(step := model(instructions, tools, self.messages), ToolCall):
            self.messages.append({"role": "tool", "content": self.run(step)})
        self.messages.append({"role": "assistant", "content": step})
        print(f"model: {step}")
        for file in self.workspace.list_files(since=began).entries:
            if file.path.endswith(".png"):
                print(f"  chart: {self.workspace.link(file=file.path)}")
        return turn

    def run(self, call: ToolCall) -> str:
        if call.name == "run_live":
            return self.run_live(call.arguments["command"])
        if call.name == "show_port":
            print(f"  preview: {self.workspace.link(port=call.arguments['port'])}")
            return "The user has a link to it."
        result = self.workspace.call(call.name, call.arguments)
        print(f"  {call.name}: {'failed: ' + result.text if result.is_error else 'done'}")
        return result.text

    def run_live(self, command: str) -> str:
        output = ""
        with self.workspace.exec_stream(command, timeout=600) as events:
            for event in events:
                match event:
                    case Output(text=text):
                        print(text, end="", flush=True)
                        output += text
                    case Exit(exit_code=code):
                        output += f"[exit code {code}]"
        return output

    def regenerate(self, turn: Turn, model: Model) -> "Conversation":
        """Answers again in a fork, which has the files from before the turn. The first answer keeps its own."""
        fork = Conversation(self.workspace.fork(new_id(), checkpoint=turn.checkpoint), turn.messages_before.copy())
        fork.say(turn.question, model)
        return fork


def new_id() -> str:
    return f"chat-{uuid.uuid4()}"


def begin(napbox: Napbox, user: str) -> Conversation:
    workspace = napbox.workspace(new_id())
    workspace.configure(owner=user)
    return Conversation(workspace)


SALES = """month,region,total
1,north,40
1,south,25
2,north,65
2,south,30
3,north,90
3,south,20
"""
ANALYSIS = """import pandas
for region, sales in pandas.read_csv("sales.csv").groupby("region"):
    print(f"  {region}: {sales.total.sum()} in all, {sales.total.diff().mean():+.1f} a month", flush=True)
"""
LOAD = """import pandas
table = pandas.read_csv("sales.csv").pivot(index="month", columns="region", values="total")"""
UNTIL_IT_LISTENS = "until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.1; done"


def scripted(*steps: ToolCall | str) -> Model:
    script = iter(steps)
    return lambda instructions, tools, messages: next(script)


def analyst(kind_of_chart: str) -> Model:
    return scripted(
        ToolCall("write", {"file_path": "analysis.py", "content": ANALYSIS}),
        ToolCall("run_live", {"command": "python3 analysis.py"}),
        ToolCall("python", {"code": LOAD}),
        ToolCall("python", {"code": f"table.plot.{kind_of_chart}().figure.savefig('chart.png')"}),
        "The north grows, and the south does not.",
    )


def web_developer() -> Model:
    return scripted(
        ToolCall("write", {"file_path": "report.py", "content": (HERE / "chat_report.py").read_text()}),
        ToolCall("bash", {"command": "python3 report.py", "background": True}),
        ToolCall("bash", {"command": UNTIL_IT_LISTENS}),
        ToolCall("show_port", {"port": 8000}),
        "Here is a page that follows the chart.",
    )


def main(napbox: Napbox, ann: str, bob: str) -> None:
    reader = scripted(ToolCall("skill", {"name": "release-notes"}), "Group the changes by what users notice.")
    begin(napbox, ann).say("How do I write release notes?", reader)

    chat = begin(napbox, bob)
    sales = chat.workspace.upload("sales.csv", SALES)
    turn = chat.say(f"How are the sales in {sales.sandbox_path}?", analyst("bar"))
    print("The user asks for another answer.")
    chat = chat.regenerate(turn, analyst("line"))
    chat.say("Put that on a web page.", web_developer())
    wait("Open the preview, and then press Enter.")
    redraw = ToolCall("python", {"code": "table.plot.area(figsize=(9, 4)).figure.savefig('chart.png')"})
    chat.say("Make it wider, and stack the regions.", scripted(redraw, "The page has the new chart."))
    wait("Press Enter to delete the conversations, which ends their links.")

    for name, user in {"Ann": ann, "Bob": bob}.items():
        used = napbox.usage(owner=user).total
        print(f"{name}: {used.wakes} sandboxes, {used.cpu_seconds:.1f} CPU seconds, {used.bytes_stored} bytes")


def wait(prompt: str) -> None:
    print(prompt, flush=True)
    sys.stdin.readline()


if __name__ == "__main__":
    users = [f"user-{uuid.uuid4()}" for _ in range(2)]
    with Napbox(flags=["--config", sys.argv[1] if sys.argv[1:] else HERE / "chat.toml"]) as own:
        try:
            main(own, *users)
        finally:
            for owner in users:
                own.destroy_workspaces(owner=owner)
