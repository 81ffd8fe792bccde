"""Workspaces for AgentScope's service, all on one napbox."""

import asyncio
import logging
from contextlib import AsyncExitStack
from typing import Any

from agentscope.app.storage import StorageBase
from agentscope.app.workspace_manager import IsolationPolicy, WorkspaceManagerBase
from agentscope.mcp import MCPClient

from napbox import AsyncWorkspace, NapboxError

from .backend import NapboxBackend
from .names import digest_of
from .workspace import Flags, NapboxWorkspace, client_for

logger = logging.getLogger(__package__)

# A workspace has such a label for each agent that uses it, and goes with the last.
AGENT_LABEL = "agentscope.agent."
# Labels are few. Past this many agents, one that nobody takes away stands for the rest.
MAX_AGENT_LABELS = 16
# Beyond these, the least recently used is forgotten and opened again when it is next asked for.
MAX_OPEN_WORKSPACES = 4096


class NapboxWorkspaceManager(WorkspaceManagerBase):
    """Takes the arguments of `NapboxWorkspace`. It has no `ttl`, since napbox puts idle sandboxes to sleep."""

    def __init__(
        self,
        *,
        isolation: IsolationPolicy = IsolationPolicy.PER_AGENT,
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
        super().__init__(isolation=isolation)
        self.napbox = client_for(flags, url, token)
        self._options: dict[str, Any] = {
            "default_mcps": default_mcps,
            "skill_paths": skill_paths,
            "instructions": instructions,
            "env": env,
            "max_live_stateful_mcps": max_live_stateful_mcps,
            "reveal_secrets": reveal_secrets,
        }
        self._workspaces: dict[str, _Managed] = {}

    def bind_storage(self, storage: StorageBase) -> None:
        super().bind_storage(storage)
        delete_agent = storage.delete_agent

        # AgentScope tells a workspace of a deleted agent only if that still had a session there, and has no other hook.
        async def delete_agent_and_workspaces(user_id: str, agent_id: str) -> bool:
            was_there = await delete_agent(user_id, agent_id)
            await self._release(user_id, agent_id)
            return was_there

        storage.delete_agent = delete_agent_and_workspaces  # type: ignore[method-assign]

    async def get_workspace(
        self, user_id: str, agent_id: str, session_id: str, workspace_id: str | None = None
    ) -> NapboxWorkspace:
        workspace_id = workspace_id or await self.assign_workspace_id(
            user_id=user_id, agent_id=agent_id, session_id=session_id
        )
        workspace = self._workspaces.pop(workspace_id, None) or _Managed(self, workspace_id)
        self._workspaces[workspace_id] = workspace
        if len(self._workspaces) > MAX_OPEN_WORKSPACES:
            del self._workspaces[next(iter(self._workspaces))]
        await workspace.admit(user_id, agent_id)
        await workspace.initialize()
        return workspace

    async def close(self, workspace_id: str) -> None:
        if workspace := self._workspaces.pop(workspace_id, None):
            await workspace.close()

    async def close_all(self) -> None:
        try:
            # One connection each, so not all at once.
            while batch := list(self._workspaces)[:32]:
                await asyncio.gather(*map(self.close, batch))
        finally:
            await self.napbox.close()

    async def _release(self, user_id: str, agent_id: str) -> None:
        """Deletes the workspaces that were this agent's alone."""
        label = _label_of(user_id, agent_id)
        try:
            await self.napbox.start()
            for summary in await self.napbox.workspaces(labels={label: "yes"}):
                workspace = self._workspaces.get(summary.id) or _Managed(self, summary.id)
                async with workspace.admitting:
                    workspace.users.discard((user_id, agent_id))
                    box = self.napbox.workspace(summary.id)
                    others = [name for name in (await box.settings()).labels if name.startswith(AGENT_LABEL)]
                    if others != [label] or await self._has_other_session(summary.id, user_id, agent_id):
                        await box.configure(labels={label: None})
                    else:
                        self._workspaces.pop(summary.id, None)
                        await workspace.destroy()
        except NapboxError as error:
            # AgentScope counts on a workspace never to keep an agent from being deleted.
            logger.warning("cannot delete the workspaces of the agent %r: %s", agent_id, error)

    async def _has_other_session(self, workspace_id: str, user_id: str, agent_id: str) -> bool:
        """Such an agent has no label until it opens the workspace."""
        if not self._storage:
            return False
        for agent in await self._storage.list_agents(user_id):
            sessions = await self._storage.list_sessions(user_id, agent.id) if agent.id != agent_id else []
            if any(session.config.workspace_id == workspace_id for session in sessions):
                return True
        return False


class _Managed(NapboxWorkspace):
    def __init__(self, manager: NapboxWorkspaceManager, workspace_id: str) -> None:
        super().__init__(workspace_id=workspace_id, **manager._options)
        self._manager, self._napbox = manager, manager.napbox
        self.admitting = asyncio.Lock()
        self.users: set[tuple[str, str]] = set()

    async def admit(self, user_id: str, agent_id: str) -> None:
        """The first user is the owner."""
        async with self.admitting:
            if (user_id, agent_id) in self.users:
                return
            box = await self._open(self._resources)
            settings = await box.settings() if await box.exists() else None
            agents = [name for name in (settings.labels if settings else {}) if name.startswith(AGENT_LABEL)]
            label = _label_of(user_id, agent_id)
            label = label if label in agents or len(agents) < MAX_AGENT_LABELS else f"{AGENT_LABEL}others"
            # A user's own workspace outlives the user's agents.
            labels = {} if self._manager._isolation is IsolationPolicy.PER_USER else {label: "yes"}
            await box.configure(owner=settings and settings.owner or user_id, labels=labels)
            self.users.add((user_id, agent_id))

    async def purge_agent(self, *, agent_id: str) -> None:
        for user_id in [user for user, agent in self.users if agent == agent_id]:
            await self._manager._release(user_id, agent_id)
        if self.is_alive:
            await super().purge_agent(agent_id=agent_id)

    async def _open(self, resources: AsyncExitStack) -> AsyncWorkspace:
        await self._napbox.start()
        return self._napbox.workspace(self.workspace_id)

    async def _equip(self, backend: NapboxBackend) -> None:
        """The service has no agent without an id."""


def _label_of(user_id: str, agent_id: str) -> str:
    return AGENT_LABEL + digest_of(user_id, agent_id)
