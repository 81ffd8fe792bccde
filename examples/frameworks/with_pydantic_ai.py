# /// script
# requires-python = ">=3.11"
# dependencies = ["napbox", "pydantic-ai-slim==2.85.0"]
#
# [tool.uv.sources]
# napbox = { path = "../.." }
# ///
"""napbox under Pydantic AI: uv run examples/frameworks/with_pydantic_ai.py

The model is scripted, so that this runs without a key. For a real one, give `Agent` its name.
"""

import asyncio
import tempfile
from pathlib import Path

from pydantic_ai import Agent, ModelMessage, ModelResponse, RunContext, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from napbox import AsyncNapbox
from napbox.pydantic_ai import NapboxWorkspace

SKILLS = Path(__file__).resolve().parents[1] / "skills"
SCRIPT: list[ToolCallPart | TextPart] = [
    ToolCallPart("list_folder", {"path": "skills/word-count"}),
    TextPart("Yes, with the word-count skill."),
    ToolCallPart("shell", {"command": "echo the cat saw the dog | sh skills/word-count/scripts/top-words.sh 1"}),
    TextPart("It is 'the'."),
]
QUESTIONS = ["Can you count words?", "Which is the most frequent in 'the cat saw the dog'?"]


async def list_folder(ctx: RunContext[None], path: str) -> list[str]:
    """Lists a folder of the workspace."""
    return [entry.path for entry in await ctx.workspace.list_dir(path)]


async def shell(ctx: RunContext[None], command: str) -> str:
    """Runs a command in the sandbox."""
    done = await ctx.workspace.run(command, shell=True, timeout=600)
    return done.stdout + done.stderr


async def main(state_dir: str) -> None:
    async with AsyncNapbox(flags=["--skills", SKILLS, "--state-dir", state_dir]) as napbox:
        model = FunctionModel(lambda *_: ModelResponse([SCRIPT.pop(0)]))
        agent = Agent[None](model, tools=[list_folder, shell], capabilities=[NapboxWorkspace(napbox, owner="user-7")])

        # The history carries the workspace from turn to turn.
        history: list[ModelMessage] = []
        for question in QUESTIONS:
            print(f"user: {question}")
            result = await agent.run(question, message_history=history)
            history = result.all_messages()
            for part in (part for message in result.new_messages() for part in message.parts):
                if isinstance(part, ToolReturnPart):
                    print(f"  tool: {part.content!r:.100}")
            print(f"model: {result.output}")
            [only] = await napbox.workspaces(owner="user-7")
            status = await napbox.workspace(only.id).status()
            print(f"sandbox: {status.state}, wakes: {status.wakes}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
