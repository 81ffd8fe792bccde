"""An AgentScope workspace whose sandbox sleeps until it is needed.

The manager for AgentScope's service is in `napbox_agentscope.manager`, which needs the `service` extra.
"""

from napbox import NapboxError

from .workspace import NapboxWorkspace

__all__ = ["NapboxError", "NapboxWorkspace"]
