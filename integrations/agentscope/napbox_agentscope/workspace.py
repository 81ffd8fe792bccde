"""AgentScope's `WorkspaceBase` on a napbox server."""

import asyncio
import base64
import dataclasses
import hashlib
import logging
import mimetypes
import os
import posixpath
import re
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from typing import Any, Literal

from agentscope.mcp import MCPClient
from agentscope.message import Base64Source, DataBlock, Msg, ToolResultBlock, URLSource
from agentscope.skill import Skill
from agentscope.tool import Read, ToolBase, Write
from agentscope.workspace import WorkspaceBase
from pydantic import AnyUrl

from napbox import AsyncNapbox, AsyncWorkspace, NapboxError

from . import skill_files
from .backend import NapboxBackend
from .names import OWN_FOLDER, digest_of
from .servers import Servers
from .skills import Skills
from .tools import NapboxBash, NapboxEdit, NapboxGlob, NapboxGrep

logger = logging.getLogger(__package__)

Flags = Sequence[str | os.PathLike[str]]

# Version 0.1.0 left this label once it had added `skill_paths` for all agents together.
SEEDED_LABEL = "agentscope.seeded"
# AgentScope's toolkit lists the skills itself, for a tool of another name.
SKILL_CATALOGUE = re.compile(r"\n\n## Skills\n.*?(?=\n\n|\Z)", re.DOTALL)


def client_for(flags: Flags, url: str | None, token: str | None) -> AsyncNapbox:
    if not url:
        return AsyncNapbox(flags=flags)
    return AsyncNapbox(url, token or os.environ.get("NAPBOX_TOKEN"), flags=flags)


class NapboxWorkspace(WorkspaceBase):
    """A workspace whose sandbox starts when a tool first needs it, and not at `initialize`.

    It runs a `napbox serve` of its own with `flags`, or uses the one at `url` with its `token`, which is by default
    `NAPBOX_TOKEN`. Without `reveal_secrets`, servers in the sandbox get placeholders for their keys. The other
    arguments are those of AgentScope's own workspaces.
    """

    def __init__(
        self,
        *,
        workspace_id: str | None = None,
        default_mcps: list[MCPClient] | None = None,
        skill_paths: list[str] | None = None,
        instructions: str | None = None,
        env: dict[str, str] | None = None,
        max_live_stateful_mcps: int | None = None,
        reveal_secrets: bool = False,
        flags: Flags = (),
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        super().__init__(
            workspace_id=workspace_id,
            default_mcps=default_mcps,
            skill_paths=skill_paths,
            max_live_stateful_mcps=max_live_stateful_mcps,
        )
        self.instructions, self.env, self._reveal_secrets = instructions, dict(env or {}), reveal_secrets
        self._napbox = client_for(flags, url, token)
        self._resources = AsyncExitStack()
        self._lifecycle = asyncio.Lock()
        # What an agent gets at its first use of skills.
        self._seeds: list[str] = []

    async def initialize(self) -> None:
        async with self._lifecycle, AsyncExitStack() as resources:
            if self.is_alive:
                return
            box = await self._open(resources)
            settings = await box.configure(env=self.env)
            self._seeds = [] if SEEDED_LABEL in settings.labels else self.skill_paths
            self._own_servers = Servers(box, self.max_live_stateful_mcps, reveal_secrets=self._reveal_secrets)
            await self._own_servers.set_defaults(self.default_mcps)
            # Some hosted backends settle on a workdir only in their first sandbox.
            self.workdir = (await box.status()).workdir or (await box.wake()).workdir or ""
            backend = NapboxBackend(box, self.workdir)
            await self._equip(backend)
            self._backend, self._resources, self.is_alive = backend, resources.pop_all(), True

    async def _open(self, resources: AsyncExitStack) -> AsyncWorkspace:
        return (await resources.enter_async_context(self._napbox)).workspace(self.workspace_id)

    async def _equip(self, backend: NapboxBackend) -> None:
        """A command may use the skills before anything has listed them."""
        await Skills(backend, None, self._seeds).equip()

    async def close(self) -> None:
        """Puts the sandbox to sleep. The files stay, for the next workspace with this id."""
        async with self._lifecycle, self._resources:
            if not self.is_alive:
                return
            box, self._backend, self.is_alive = self._box, None, False
            try:
                await box.sleep()
                await self._own_servers.end_instances()
            except NapboxError as error:
                # As in AgentScope's own: raised on the way out, this would hide whatever went wrong first.
                logger.warning("cannot close the workspace %r: %s", self.workspace_id, error)

    async def destroy(self) -> None:
        """Closes the workspace, and deletes it with its files."""
        async with self._lifecycle, self._resources:
            box = self._box if self.is_alive else await self._open(self._resources)
            self._backend, self.is_alive = None, False
            await box.destroy()

    async def reset(self) -> None:
        async with self._skill_lock:
            await self._box.reset()
            self._seeds = []
        await self.get_backend().delete_path(OWN_FOLDER)
        await self._servers.start_again(self.default_mcps)

    async def status(self) -> dict[str, Any]:
        """napbox's own account: `state`, `wakes`, `last_wake_reason` and more. It does not wake the sandbox."""
        return dataclasses.asdict(await self._box.status())

    def get_backend(self) -> NapboxBackend:
        backend = super().get_backend()
        assert isinstance(backend, NapboxBackend)
        return backend

    @property
    def _box(self) -> AsyncWorkspace:
        return self.get_backend().box

    @property
    def _servers(self) -> Servers:
        # It names the mistake if the workspace is not open.
        self.get_backend()
        return self._own_servers

    def _skills(self, agent_id: str | None) -> Skills:
        return Skills(self.get_backend(), agent_id, self._seeds)

    async def get_instructions(self) -> str:
        if self.instructions is not None:
            return self.instructions.format(workdir=self.workdir, backend=(await self._box.status()).backend)
        return SKILL_CATALOGUE.sub("", await self._box.instructions(), count=1)

    async def list_tools(self) -> list[ToolBase]:
        backend = self.get_backend()
        return [
            NapboxBash(backend),
            NapboxEdit(backend),
            NapboxGlob(backend),
            NapboxGrep(backend),
            Read(backend=backend),
            Write(backend=backend),
        ]

    async def list_mcps(self, *, agent_id: str | None = None, session_id: str | None = None) -> list[MCPClient]:
        return await self._servers.clients(digest_of(agent_id, session_id))

    async def add_mcp(
        self, mcp_client: MCPClient, *, agent_id: str | None = None, session_id: str | None = None
    ) -> MCPClient:
        return await self._servers.add(mcp_client, digest_of(agent_id, session_id))

    async def remove_mcp(self, name: str, *, agent_id: str | None = None, session_id: str | None = None) -> None:
        if not await self._servers.remove(name, digest_of(agent_id, session_id)):
            logger.warning("there is no MCP server %r to remove", name)

    async def list_skills(self, *, agent_id: str | None = None) -> list[Skill]:
        async with self._skill_lock:
            return await self._skills(agent_id).all()

    async def add_skill(self, skill_path: str, *, agent_id: str | None = None) -> None:
        bundles = await asyncio.to_thread(skill_files.from_folder, skill_path)
        async with self._skill_lock:
            await self._skills(agent_id).add(bundles)

    async def add_skill_archive(
        self,
        stream: AsyncIterator[bytes],
        fmt: Literal["zip", "tar", "tar.gz"],
        dir_name: str,
        max_extracted_bytes: int | None = None,
        *,
        agent_id: str | None = None,
    ) -> None:
        """As in `LocalWorkspace`, the folder is named after the skill. The content tells the format."""
        with tempfile.TemporaryFile() as archive:
            async for piece in stream:
                await asyncio.to_thread(archive.write, piece)
                if archive.tell() > skill_files.MAX_BYTES:
                    raise skill_files.BadSkill(f"cannot add the archive: it is over {skill_files.MAX_BYTES} bytes")
            limit = skill_files.MAX_BYTES if max_extracted_bytes is None else max_extracted_bytes
            bundles = await asyncio.to_thread(skill_files.from_archive, archive, limit)
        async with self._skill_lock:
            await self._skills(agent_id).add(bundles)

    async def remove_skill(self, name: str, *, agent_id: str | None = None) -> None:
        async with self._skill_lock:
            await self._skills(agent_id).remove(name)

    async def offload_context(self, session_id: str, msgs: list[Msg]) -> str:
        messages = [msg.model_dump(mode="json") for msg in msgs]
        for message in messages:
            await self._offload_data_in(message["content"])
        return await self._box.offload_context(session_id, messages)

    async def _offload_data_in(self, blocks: str | list[dict[str, Any]] | None) -> None:
        """napbox would put paths in place of the data, and `Msg` loads a line again only if they are URLs."""
        for block in blocks if isinstance(blocks, list) else []:
            if block["type"] == "data":
                block.update((await self.offload_data_block(DataBlock.model_validate(block))).model_dump(mode="json"))
            await self._offload_data_in(block.get("output") or block.get("hint"))

    async def offload_tool_result(self, session_id: str, tool_result: ToolResultBlock) -> str:
        output = tool_result.model_dump(mode="json")["output"]
        return await self._box.offload_tool_result(session_id, tool_result.id, output)

    async def offload_data_block(self, block: DataBlock) -> DataBlock:
        if not isinstance(block.source, Base64Source):
            return block
        data, media_type = base64.b64decode(block.source.data), block.source.media_type
        path = f"{OWN_FOLDER}/data/{hashlib.sha256(data).hexdigest()}{mimetypes.guess_extension(media_type) or '.bin'}"
        await self._box.upload(path, data)
        return block.model_copy(update={"source": URLSource(url=AnyUrl(f"workspace:///{path}"), media_type=media_type)})

    async def purge_session(self, *, agent_id: str, session_id: str) -> None:
        try:
            await self._servers.purge(digest_of(agent_id, session_id))
            if session_id:
                # napbox escapes an id for its folder's name, and an empty offload says how.
                await self.get_backend().delete_path(posixpath.dirname(await self.offload_context(session_id, [])))
        except RuntimeError as error:
            # AgentScope counts on a purge never to keep a session from being deleted.
            logger.warning("cannot purge the session %r: %s", session_id, error)

    async def purge_agent(self, *, agent_id: str) -> None:
        try:
            if agent_id:
                async with self._skill_lock:
                    await self._skills(agent_id).purge()
        except (RuntimeError, ValueError) as error:
            logger.warning("cannot purge the agent %r: %s", agent_id, error)
