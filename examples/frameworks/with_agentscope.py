# /// script
# requires-python = ">=3.11"
# dependencies = ["agentscope==2.0.11", "napbox", "napbox-agentscope"]
#
# [tool.uv.sources]
# napbox = { path = "../.." }
# napbox-agentscope = { path = "../../integrations/agentscope", editable = true }
# ///
"""napbox under AgentScope: uv run examples/frameworks/with_agentscope.py

The model is scripted, so that this runs without a key. A real one takes the place of `ScriptedModel`.
"""

import asyncio
import json
import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentscope.agent import Agent
from agentscope.credential import CredentialBase
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import TextBlock, ToolCallBlock, UserMsg
from agentscope.model import ChatModelBase, ChatResponse
from agentscope.permission import PermissionMode
from agentscope.tool import Toolkit
from napbox_agentscope import NapboxWorkspace

SKILLS = Path(__file__).resolve().parents[1] / "skills"
COUNT = "echo the cat saw the dog | sh skills/word-count/scripts/top-words.sh 1"
QUESTIONS = ["Can you count words?", "Which is the most frequent in 'the cat saw the dog'?"]


def call(tool: str, /, **arguments: Any) -> ToolCallBlock:
    return ToolCallBlock(id=uuid.uuid4().hex, name=tool, input=json.dumps(arguments))


SCRIPT: list[TextBlock | ToolCallBlock] = [
    call("Skill", skill="word-count"),
    TextBlock(text="Yes, with the word-count skill."),
    call("Bash", command=COUNT),
    TextBlock(text="It is 'the'."),
]


class ScriptedModel(ChatModelBase):
    def __init__(self, script: Iterable[TextBlock | ToolCallBlock]) -> None:
        super().__init__(CredentialBase(), "scripted", self.Parameters(), stream=False)
        self.formatter = OpenAIChatFormatter()
        self.script = iter(script)

    async def _call_api(self, *_: Any, **__: Any) -> ChatResponse:
        return ChatResponse(content=[next(self.script)], is_last=True)


async def main(state_dir: str) -> None:
    async with NapboxWorkspace(skill_paths=[str(SKILLS / "word-count")], flags=["--state-dir", state_dir]) as workspace:
        toolkit = Toolkit(
            tools=await workspace.list_tools(),
            skills_or_loaders=await workspace.list_skills(),
            mcps=await workspace.list_mcps(),
        )
        agent = Agent("assistant", "Be brief.", ScriptedModel(SCRIPT), toolkit, offloader=workspace)
        # Otherwise AgentScope stops to ask before a command.
        agent.state.permission_context.mode = PermissionMode.BYPASS

        for question in QUESTIONS:
            print(f"user: {question}")
            reply = await agent.reply(UserMsg("user", question))
            for result in agent.state.context[-1].get_content_blocks("tool_result"):
                text = "".join(block.text for block in result.output if isinstance(block, TextBlock))
                print(f"  tool: {text!r:.100}")
            print(f"model: {reply.get_text_content()}")
            status = await workspace.status()
            print(f"sandbox: {status['state']}, wakes: {status['wakes']}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
