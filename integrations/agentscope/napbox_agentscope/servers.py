"""AgentScope's MCP servers, which belong to a session, as napbox's, which belong to the workspace.

napbox keeps the only record. A server's name there says whose it is:

    NAME              from napbox's configuration, for every session
    NAME@default      from `default_mcps`, for every session
    NAME@DIGEST       added by one session
    NAME@DIGEST-live  one session's *instance* of a stateful default, made for its first call, or of a server with
                      runtime headers. Until then the session lists the tools of the original

A session that removes a server of the first two kinds leaves the label `agentscope.removed.NAME@DIGEST`.
"""

import asyncio
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from agentscope.mcp import HttpMCPConfig, MCPClient

from napbox import AsyncWorkspace, TooLarge

from .relay import RelayedMCPClient, entry_of

DEFAULT = "default"
LIVE = "-live"
REMOVED = "agentscope.removed."


class Servers:
    def __init__(self, box: AsyncWorkspace, max_instances: int, *, reveal_secrets: bool) -> None:
        self.box, self._max_instances, self._reveal_secrets = box, max_instances, reveal_secrets
        self._changing = asyncio.Lock()
        # By napbox's name, what was given to this object. napbox gives no entry back.
        self.definitions: dict[str, MCPClient] = {}
        # The entries of the instances that this object has made, the least recently used first.
        self.instances: dict[str, dict[str, Any]] = {}
        # By instance. They outlast its eviction.
        self.headers: dict[str, dict[str, str]] = {}

    async def set_defaults(self, defaults: Sequence[MCPClient]) -> None:
        kept = {client.name for client in defaults}
        await self._delete_where(lambda name, owner: name not in kept and (owner == DEFAULT or owner.endswith(LIVE)))
        for client in defaults:
            await self._define(f"{client.name}@{DEFAULT}", client)

    async def clients(self, scope: str) -> list[MCPClient]:
        return [self._relayed(name, server, scope) for name, server in (await self._seen_by(scope)).items()]

    async def add(self, client: MCPClient, scope: str) -> MCPClient:
        async with self._changing:
            if client.name in await self._seen_by(scope):
                raise ValueError(f"this session has an MCP server {client.name!r} already; remove it first")
            await self._define(f"{client.name}@{scope}", client)
        return self._relayed(client.name, f"{client.name}@{scope}", scope)

    async def remove(self, name: str, scope: str) -> bool:
        async with self._changing:
            if name not in await self._seen_by(scope):
                return False
            if name in await self._seen_by(DEFAULT):
                await self.box.configure(labels={f"{REMOVED}{name}@{scope}": "yes"})
            await self._delete_where(lambda other, owner: other == name and owner.removesuffix(LIVE) == scope)
            self.headers.pop(f"{name}@{scope}{LIVE}", None)
            return True

    async def purge(self, scope: str) -> None:
        async with self._changing:
            await self._delete_where(lambda _, owner: owner.removesuffix(LIVE) == scope)
            await self._forget_choices(scope)

    async def start_again(self, defaults: Sequence[MCPClient]) -> None:
        """After a reset, which has dropped all the servers."""
        async with self._changing:
            self.definitions.clear()
            self.instances.clear()
            await self._forget_choices("")
            await self.set_defaults(defaults)

    async def end_instances(self) -> None:
        async with self._changing:
            for instance in list(self.instances):
                await self._delete(instance)

    async def make_instance(self, name: str, server: str, scope: str) -> str:
        instance = f"{name}@{scope}{LIVE}"
        async with self._changing:
            reports = [report.name for report in await self.box.servers()]
            entry = self._entry(self.definitions[server]) if server in self.definitions else {}
            if extra := self.headers.get(instance):
                static = {key.lower(): value for key, value in (entry.get("headers") or {}).items()}
                entry["headers"] = static | {key.lower(): value.replace("${", "$${") for key, value in extra.items()}
            if self.instances.pop(instance, None) != entry or instance not in reports:
                if (await self._seen_by(scope)).get(name) != server or server not in self.definitions:
                    raise RuntimeError(f"the MCP server {name!r} was removed from this session")
                for spare in (await self._evictable(scope))[: max(0, len(self.instances) + 1 - self._max_instances)]:
                    await self._delete(spare)
                await self._put(instance, entry, scope)
            self.instances[instance] = entry
        return instance

    async def _define(self, server: str, client: MCPClient) -> None:
        await self._put(server, self._entry(client), server.partition("@")[2])
        self.definitions[server] = client

    def _entry(self, client: MCPClient) -> dict[str, Any]:
        return entry_of(client, reveal_secrets=self._reveal_secrets)

    async def _put(self, server: str, entry: dict[str, Any], scope: str) -> None:
        # Short, since napbox cuts a tool's name when the two together are long.
        entry = entry | {"prefix": hashlib.sha256(server.encode()).hexdigest()[:6]}
        try:
            await self.box.add_server(server, entry)
        except TooLarge as refusal:
            if "remove one" not in str(refusal) or not (spares := await self._evictable(scope)):
                raise
            await self._delete(spares[0])
            await self.box.add_server(server, entry)

    async def _evictable(self, scope: str) -> list[str]:
        """Other sessions' instances: those that an earlier process has left, then the least recently used."""
        left = [it.name for it in await self.box.servers() if it.name.endswith(LIVE) and it.name not in self.instances]
        return [name for name in (*left, *self.instances) if "@" in name and not name.endswith(f"@{scope}{LIVE}")]

    async def _delete(self, server: str) -> None:
        await self.box.remove_server(server)
        self.definitions.pop(server, None)
        self.instances.pop(server, None)

    async def _delete_where(self, is_meant: Callable[[str, str], bool]) -> None:
        for report in await self.box.servers():
            name, _, owner = report.name.partition("@")
            if is_meant(name, owner):
                await self._delete(report.name)

    async def _forget_choices(self, scope: str) -> None:
        """Of one session, or of all."""
        self.headers = {name: headers for name, headers in self.headers.items() if not name.endswith(scope + LIVE)}
        labels = (await self.box.settings()).labels
        if removals := [label for label in labels if label.startswith(REMOVED) and label.endswith(scope)]:
            await self.box.configure(labels=dict.fromkeys(removals))

    async def _seen_by(self, scope: str) -> dict[str, str]:
        """napbox's name for each server of a session."""
        reports, labels, seen = await self.box.servers(), (await self.box.settings()).labels, {}
        for layer in ("", DEFAULT, scope):
            for report in reports:
                name, _, owner = report.name.partition("@")
                name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
                is_removed = owner != scope and f"{REMOVED}{name}@{scope}" in labels
                if owner == layer and report.state != "disabled" and not is_removed:
                    seen[name] = report.name
        return seen

    def _relayed(self, name: str, server: str, scope: str) -> MCPClient:
        shown = {"enable_tools", "disable_tools", "execution_timeout", "stream_progress"}
        options = self.definitions[server].model_dump(include=shown) if server in self.definitions else {}
        address = HttpMCPConfig(url=self.box.mcp_url)
        relayed = RelayedMCPClient(name=name, is_stateful=False, mcp_config=address, **options)
        relayed._binding = _Binding(self, name, server, scope)
        return relayed


@dataclass(frozen=True)
class _Binding:
    servers: Servers
    name: str
    server: str
    scope: str

    @property
    def box(self) -> AsyncWorkspace:
        return self.servers.box

    @property
    def _instance(self) -> str:
        return f"{self.name}@{self.scope}{LIVE}"

    async def server_to_list(self) -> str:
        is_own = self._instance in self.servers.instances or self._instance in self.servers.headers
        return await self.server_to_call() if is_own else self.server

    async def server_to_call(self) -> str:
        definition = self.servers.definitions.get(self.server)
        is_stateful_default = self.server.endswith(f"@{DEFAULT}") and definition and definition.is_stateful
        if is_stateful_default or self._instance in self.servers.headers:
            return await self.servers.make_instance(self.name, self.server, self.scope)
        return self.server

    async def set_headers(self, headers: dict[str, str]) -> None:
        if not (definition := self.servers.definitions.get(self.server)):
            raise ValueError(f"only napbox knows the headers of the MCP server {self.name!r}; remove and add it again")
        # A copy of AgentScope's own client has the rules for them.
        await MCPClient.model_validate(definition.model_dump()).set_runtime_headers(headers)
        self.servers.headers[self._instance] = dict(headers)
