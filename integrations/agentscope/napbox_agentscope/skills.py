"""AgentScope's skills, which belong to an agent, as napbox's, which belong to the workspace.

As napbox's skills they stay out of the sandbox until they are used, so workspaces that differ in them still share the
discovery of their servers. Under `skills/`, with TAG for an agent:

    TAG/            a hidden skill that holds the agent's `Record`
    TAG-NAME/NAME/  one of its skills, inside a hidden one, since napbox has one skill to a name
    AGENT_ID/NAME/  one that it wrote where AgentScope keeps them
    NAME/           one of the agent without an id, if its record says so, and otherwise every agent's
"""

import asyncio
import dataclasses
import itertools
import json
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentscope.skill import Skill

from napbox import Invalid, NotFound
from napbox.results import SkillInfo

from . import skill_files
from .backend import NapboxBackend
from .names import SKILLS_FOLDER, digest_of
from .skill_files import MANIFEST, Bundle, File, Manifest

RECORD = "record.json"
TAG = re.compile(r"agent-[0-9a-f]{16}")
BASE_FOLDER = re.compile(r"\{baseDir\}|\$\{CLAUDE_SKILL_DIR\}|\$\{CLAUDE_PLUGIN_ROOT\}")
MAX_FOLDER_CHARACTERS = 48


@dataclass
class Record:
    """An agent has one from when it got its copies of `skill_paths`. The lists hold the `_key` of skills' folders."""

    format: int = 1
    own: list[str] = field(default_factory=list)
    # Of every agent's skills, those that this one has removed.
    removed: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Found:
    skill: Skill
    content: bytes
    # napbox's skill that is or holds it, if there is one.
    holder: SkillInfo | None
    is_shared: bool = False


class Skills:
    """Those of one agent. The caller keeps changes apart."""

    def __init__(self, files: NapboxBackend, agent_id: str | None, seeds: Sequence[str]) -> None:
        if agent_id and (agent_id.startswith(".") or "/" in agent_id or "\\" in agent_id):
            raise ValueError(f"the agent id {agent_id!r} cannot name a folder of skills")
        self._files, self._box, self._seeds = files, files.box, seeds
        self._agent = agent_id or "default"
        self._tag, self._top = _tag_of(self._agent), f"{files.workdir}/{SKILLS_FOLDER}"

    async def equip(self) -> dict[str, SkillInfo]:
        """Copies the seeds in, once only, so that what the agent changes or removes stays so. Gives napbox's skills."""
        known = await self._known()
        if self._tag in known or not self._seeds:
            return known
        seeds = await asyncio.to_thread(
            lambda: [bundle for path in self._seeds for bundle in skill_files.from_folder(path)]
        )
        await self._install(seeds, known)
        return await self._known()

    async def all(self) -> list[Skill]:
        return [found.skill for found in await self._find(await self.equip())]

    async def add(self, bundles: list[Bundle]) -> None:
        await self._install(bundles, await self.equip())

    async def remove(self, name: str) -> None:
        known = await self.equip()
        skills = await self._find(known)
        if not (found := next((found for found in skills if found.skill.name == name), None)):
            raise KeyError(f"there is no skill {name!r}; `list_skills` gives the names")
        record, key = await self._record(self._tag, known), _key(posixpath.basename(found.skill.dir))
        if found.is_shared:
            record.removed.append(key)
            await self._send({}, record)
        elif found.holder and [other.holder for other in skills].count(found.holder) == 1:
            await self._box.remove_skill(found.holder.name)
            if found.holder.path == found.skill.dir:
                await self._send({}, dataclasses.replace(record, own=[own for own in record.own if own != key]))
        else:
            await self._files.delete_path(found.skill.dir)

    async def purge(self) -> None:
        known = await self._known()
        own = (await self._record(self._tag, known)).own
        for folder, skill in known.items():
            if folder.startswith(self._tag) or _key(folder) in own:
                await self._box.remove_skill(skill.name)
        if self._agent not in known and await self._files.is_dir(f"{self._top}/{self._agent}"):
            await self._files.delete_path(f"{self._top}/{self._agent}")

    async def _known(self) -> dict[str, SkillInfo]:
        return {posixpath.basename(skill.path): skill for skill in await self._box.skills()}

    async def _record(self, tag: str, known: dict[str, SkillInfo]) -> Record:
        try:
            stored = json.loads(await self._box.skill_file(tag, RECORD)) if tag in known else {}
            return Record(own=list(stored["own"]), removed=list(stored["removed"]))
        except (Invalid, NotFound, ValueError, LookupError, TypeError):
            # There is none yet, or a command has spoiled it.
            return Record()

    async def _find(self, known: dict[str, SkillInfo]) -> list[Found]:
        record = await self._record(self._tag, known)
        taken = record.own if self._agent == "default" else (await self._record(_tag_of("default"), known)).own
        delivered = {posixpath.basename(entry.path) for entry in await self._files.entries(self._top) or []}
        plain, held = [], []
        for folder, holder in sorted(known.items()):
            is_own = _key(folder) in record.own
            if folder.startswith(f"{self._tag}-"):
                held += await self._find_in(folder, holder, is_delivered=folder in delivered)
            elif not TAG.match(folder) and (is_own or not holder.hidden and _key(folder) not in taken + record.removed):
                try:
                    content = await self._box.skill_file(folder, MANIFEST)
                except (Invalid, NotFound):
                    # A command has just removed it.
                    continue
                manifest = Manifest(holder.name, holder.description, Manifest.parse(content).body)
                plain.append(Found(_skill(manifest, holder.path), content, holder, is_shared=not is_own))
        if self._agent in delivered - known.keys():
            held += await self._find_in(self._agent, None, is_delivered=True)

        seen: Counter[str] = Counter()
        for skill in (found.skill for found in plain + held):
            seen[skill.name] += 1
            skill.name += f" ({seen[skill.name] - 1})" if seen[skill.name] > 1 else ""
        return plain + held

    async def _find_in(self, folder: str, holder: SkillInfo | None, *, is_delivered: bool) -> list[Found]:
        found = []
        # Looking at its files would deliver it.
        names = await self._files.list_dir(f"{self._top}/{folder}") if is_delivered else [folder[len(self._tag) + 1 :]]
        for name in (name for name in names if name != MANIFEST):
            path = f"{self._top}/{folder}/{name}"
            try:
                if is_delivered:
                    content = await self._box.download(f"{path}/{MANIFEST}")
                else:
                    content = await self._box.skill_file(folder, f"{name}/{MANIFEST}")
            except (Invalid, NotFound):
                continue
            if (manifest := Manifest.parse(content)).name and manifest.description:
                found.append(Found(_skill(manifest, path), content, holder))
        return found

    async def _install(self, bundles: list[Bundle], known: dict[str, SkillInfo]) -> None:
        record, files = await self._record(self._tag, known), {}
        present = {found.content for found in await self._find(known)}
        taken = {_key(text) for folder, skill in known.items() for text in (folder, skill.name)}
        for bundle in bundles:
            if (content := bundle.files[MANIFEST].content) in present:
                continue
            present.add(content)
            name = bundle.manifest.name
            # napbox names a plain skill's folder, and would cut a long name.
            is_fit = _key(name) and len(name) <= MAX_FOLDER_CHARACTERS and not TAG.match(name)
            if self._agent == "default" and is_fit and _key(name) not in taken:
                folder = inner = _folder_for(name)
                record.own.append(_key(name))
            else:
                names = (_folder_for(name) + (f"_{number}" if number else "") for number in itertools.count())
                name = next(name for name in names if _key(f"{self._tag}-{name}") not in taken)
                folder, inner = f"{self._tag}-{name}", f"{self._tag}-{name}/{name}"
                files[f"{folder}/{MANIFEST}"] = _hidden_manifest(folder)
            taken.add(_key(folder))
            files |= {f"{inner}/{path}": file for path, file in bundle.files.items()}
        await self._send(files, record)

    async def _send(self, files: dict[str, File], record: Record) -> None:
        """napbox adds all of an archive or nothing."""
        stored = File(json.dumps(dataclasses.asdict(record)).encode())
        files = files | {f"{self._tag}/{MANIFEST}": _hidden_manifest(self._tag), f"{self._tag}/{RECORD}": stored}
        await self._box.add_skills(await asyncio.to_thread(skill_files.pack, files))


def _tag_of(agent: str) -> str:
    return f"agent-{digest_of(agent)}"


def _folder_for(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)[:MAX_FOLDER_CHARACTERS]


def _key(name: str) -> str:
    """The same for a skill's name and for the folder that napbox gives it."""
    return re.sub(r"[\W_]", "", name)


def _hidden_manifest(name: str) -> File:
    fields = "description: Belongs to one agent of AgentScope.\ndisable-model-invocation: true\nuser-invocable: false"
    return File(f"---\nname: {name}\n{fields}\n---\n".encode())


def _skill(manifest: Manifest, folder: str) -> Skill:
    body = manifest.body.replace("${CLAUDE_PLUGIN_ROOT}/skills/", f"{posixpath.dirname(folder)}/")
    return Skill(manifest.name, manifest.description, folder, BASE_FOLDER.sub(lambda _: folder, body), updated_at=0.0)
