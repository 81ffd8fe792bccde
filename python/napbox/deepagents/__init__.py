"""napbox as a sandbox of deepagents. Listing, reading, writing and editing in the workdir need no sandbox.

agent = create_deep_agent(model, backend=NapboxSandbox(Napbox().workspace("chat-42")).with_offloads())
"""

from ._sandbox import NapboxSandbox

__all__ = ["NapboxSandbox"]
