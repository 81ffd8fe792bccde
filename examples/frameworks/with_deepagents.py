# /// script
# requires-python = ">=3.11"
# dependencies = ["deepagents==0.6.12", "napbox"]
#
# [tool.uv.sources]
# napbox = { path = "../.." }
# ///
"""napbox under deepagents: uv run examples/frameworks/with_deepagents.py

The model is scripted, so that this runs without a key. For a real one, give `create_deep_agent` its name.
"""

import tempfile
from pathlib import Path
from typing import Any, Self

from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langsmith import tracing_context

from napbox import Napbox
from napbox.deepagents import NapboxSandbox

SKILLS = Path(__file__).resolve().parents[1] / "skills"
COUNT = "echo the cat saw the dog | sh skills/word-count/scripts/top-words.sh 1"
QUESTIONS = ["Can you count words?", "Which is the most frequent in 'the cat saw the dog'?"]


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self


def main(napbox: Napbox) -> None:
    sandbox = NapboxSandbox(napbox.workspace("chat-42"))
    skills = f"{sandbox.workdir}/skills"
    script = [
        AIMessage("", tool_calls=[{"name": "ls", "args": {"path": f"{skills}/word-count"}, "id": "1"}]),
        AIMessage("Yes, with the word-count skill."),
        AIMessage("", tool_calls=[{"name": "execute", "args": {"command": COUNT}, "id": "2"}]),
        AIMessage("It is 'the'."),
    ]
    agent = create_deep_agent(ScriptedModel(messages=iter(script)), backend=sandbox.with_offloads(), skills=[skills])

    for question in QUESTIONS:
        print(f"user: {question}")
        messages = agent.invoke({"messages": [HumanMessage(question)]})["messages"]
        for message in messages:
            if isinstance(message, ToolMessage):
                print(f"  tool: {message.text!r:.100}")
        print(f"model: {messages[-1].text}")
        status = sandbox.workspace.status()
        print(f"sandbox: {status.state}, wakes: {status.wakes}\n")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        Napbox(flags=["--skills", SKILLS, "--state-dir", folder]) as own,
        tracing_context(enabled=False),
    ):
        main(own)
