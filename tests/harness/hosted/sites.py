"""The hosted backends as sites. `site.peer` is the vendor."""

import os
import signal
from typing import Any

from ..box import Box
from ..machine import Machine
from ..processes import Process
from ..rigs import DEBIAN
from ..servers import SYSTEM_PYTHON
from ..site import Site
from ..support import require, require_backend
from .contracts import SPECS
from .daytona import Daytona
from .daytona_v2 import DaytonaV2
from .e2b import E2b
from .live import LIVE, Account
from .opensandbox import OpenSandbox

STAND_INS = {"e2b": E2b, "daytona": Daytona, "daytona-v2": DaytonaV2}
VENDORS = [*STAND_INS, "opensandbox"]


class VendorSite(Site):
    is_remote = True

    def __init__(self, machine: Machine, name: str, peer: Any) -> None:
        super().__init__(machine, name.removesuffix("-v2"))
        self.name, self.peer = name, peer
        self.sandbox[self.backend] = peer.settings

    def with_options(self, sandbox: dict[str, Any] | None = None, /, **own: Any) -> str:
        """TOML with more under [sandbox], and in the vendor's own table."""
        return self.config(sandbox={**(sandbox or {}), self.backend: own})

    def kept(self) -> list[str]:
        return list(self.peer.sandboxes())

    def lose_files(self) -> None:
        for id in self.kept():
            self.peer.remove(id)


class PeerSite(VendorSite):
    """Where the vendors' API descriptions are at hand, all that passed in a test is held to them afterwards."""

    def __init__(self, machine: Machine, name: str) -> None:
        if name == "opensandbox":
            super().__init__(machine, name, OpenSandbox())
            # The egress sidecar, which a closed network needs, is published only as an image.
            self.sandbox |= {"image": DEBIAN, "network": "open"}
        else:
            require_backend("bubblewrap")
            require(os.path.exists(SYSTEM_PYTHON), f"needs {SYSTEM_PYTHON}")
            super().__init__(machine, name, STAND_INS[name](machine.root / name))

    def gateways(self, id: str) -> list[Process]:
        return [process for process in self.peer.processes(id) if process.command.split()[1:2] == ["link"]]

    def running(self) -> list[str]:
        """Those with a gateway. A sandbox itself runs on until its lifetime ends, which is too long to wait for."""
        return [id for id, runs in self.peer.sandboxes().items() if runs and self.gateways(id)]

    def kill(self, box: Box) -> None:
        os.kill(self.gateways(box.status()["sandbox_id"])[0].pid, signal.SIGKILL)

    def close(self) -> None:
        self.peer.close()
        assert not self.peer.crashes, self.peer.crashes[0]
        if SPECS.exists():
            self.peer.check()


class LiveSite(VendorSite):
    def __init__(self, machine: Machine, name: str) -> None:
        super().__init__(machine, name, Account(name))
        self.sandbox["network"] = "open"

    def running(self) -> list[str]:
        return [id for id, runs in self.peer.sandboxes().items() if runs]

    def kill(self, box: Box) -> None:
        box.call("bash", command="kill -KILL $PPID")

    def close(self) -> None:
        self.peer.close()


HOSTED_SITES = {name: lambda machine, name=name: PeerSite(machine, name) for name in VENDORS}
HOSTED_SITES |= {f"live-{name}": lambda machine, name=name: LiveSite(machine, name) for name in LIVE}
