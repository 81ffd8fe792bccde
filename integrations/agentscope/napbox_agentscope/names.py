"""What this package keeps in a workspace is named after AgentScope's ids, which may be any text."""

import hashlib
import json

# In the workdir: the files that this package keeps there, which a reset deletes.
OWN_FOLDER = ".agentscope"
SKILLS_FOLDER = "skills"


def digest_of(*ids: str | None) -> str:
    return hashlib.sha256(json.dumps([id or "" for id in ids]).encode()).hexdigest()[:16]
