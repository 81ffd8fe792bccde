import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from harness import PATIENCE, HttpServer, require_backend


class SmallDisk:
    """The state directory as a file system of 40 MiB, in a mount namespace that only these programs are in."""

    def __init__(self, machine, holder):
        self.machine = machine
        self.enter = ["nsenter", f"--target={holder}", "--mount", "--user", "--preserve-credentials"]
        self.path = Path(f"/proc/{holder}/root{machine.state_dir}")

    def serve(self):
        return HttpServer(self.machine, [*self.enter, *self.machine.command("serve")])

    def run(self, *arguments):
        command = [*self.enter, *self.machine.command(*arguments)]
        return subprocess.run(command, env=self.machine.environment(), capture_output=True, text=True, timeout=PATIENCE)

    def fill(self):
        """As another program would, so that no destroy gives the space back."""
        with open(self.path / "filler", "ab", buffering=0) as filler, suppress(OSError):
            while filler.write(bytes(1 << 16)):
                pass


@pytest.fixture
def disk(machine):
    require_backend("bubblewrap")
    machine.state_dir.mkdir()
    hold = 'mount -t tmpfs -o size=40m none "$0" && echo && exec cat'
    command = ["unshare", "--mount", "--map-root-user", "sh", "-c", hold, machine.state_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield SmallDisk(machine, holder.pid)
