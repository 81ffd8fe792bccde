"""What the REST API answers. Each class has the name and the fields of a schema in `/openapi.json`."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

State: TypeAlias = Literal["asleep", "waking", "awake"]
Scope: TypeAlias = Literal["agent", "read"]


@dataclass(frozen=True)
class WorkspaceSummary:
    id: str
    state: State
    owner: str | None
    labels: dict[str, str]
    backend: str | None
    created_at: datetime
    last_used_at: datetime


@dataclass(frozen=True)
class ServerReport:
    name: str
    location: Literal["sandbox", "host"] | None
    state: str
    tools: int | None
    error: str | None


@dataclass(frozen=True)
class ServerTool:
    name: str
    definition: dict[str, Any]


@dataclass(frozen=True)
class WorkspaceStatus:
    id: str
    state: State
    backend: str | None
    sandbox_id: str | None
    workdir: str | None
    wakes: int
    last_wake_reason: str | None
    materialized_skills: list[str]
    servers: list[ServerReport]
    limits: dict[str, dict[str, Any]]
    enforced: dict[str, bool]
    not_enforced: list[str]
    project: str | None = None
    waiting: str | None = None
    pending: str | None = None
    history: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class CurrentSettings:
    owner: str | None
    labels: dict[str, str]
    env: dict[str, str]
    secret_names: list[str]
    limits: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class FileInfo:
    path: str
    sandbox_path: str
    type: Literal["file", "folder", "link", "other"]
    size: int
    modified: datetime


@dataclass(frozen=True)
class FileList:
    entries: list[FileInfo]
    incomplete: bool
    as_of: datetime


@dataclass(frozen=True)
class SkillInfo:
    name: str
    description: str
    path: str
    hidden: bool
    warnings: list[str]


@dataclass(frozen=True)
class AddedSkill:
    name: str
    path: str
    changed: bool
    warnings: list[str]


@dataclass(frozen=True)
class Checkpoint:
    id: str
    kind: Literal["call", "background", "named", "fork"]
    created_at: datetime
    tool: str | None
    subject: str | None
    label: str | None
    summary: str
    lacks: list[str]


@dataclass(frozen=True)
class FileChange:
    path: str
    change: str
    kept: bool


@dataclass(frozen=True)
class Diff:
    checkpoint: str
    summary: str
    changes: list[FileChange]
    diff: str
    truncated: bool


@dataclass(frozen=True)
class Reversal:
    checkpoint: str | None
    changed: list[str]
    conflicts: list[str]
    lacks: list[str]
    held: list[str]
    message: str


@dataclass(frozen=True)
class Usage:
    wakes: int
    awake_seconds: float
    cpu_seconds: float
    bytes_stored: int


@dataclass(frozen=True)
class WorkspaceUsage(Usage):
    workspace: str
    owner: str | None


@dataclass(frozen=True)
class UsageReport:
    usage: list[WorkspaceUsage]
    total: Usage


@dataclass(frozen=True)
class Token:
    token: str = field(repr=False)
    token_id: str
    scope: Scope
    expires_at: datetime | None


@dataclass(frozen=True)
class Link:
    """As text it is its `url`."""

    url: str = field(repr=False)
    link_id: str
    expires_at: datetime

    def __str__(self) -> str:
        return self.url


@dataclass(frozen=True)
class Request:
    id: str
    workspace: str | None
    kind: Literal["power", "file", "host", "key"]
    subject: str
    description: str
    diff: str | None
    applies: Literal["at_once", "next_wake", "restart"]
    created: datetime
