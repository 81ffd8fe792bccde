"""Watched limits where /proc shows a user only the processes that it could trace."""

import os
import signal

import pytest

from harness import Box, HttpServer, require_backend
from harness.accounts import machine_of
from harness.rest import Api
from harness.support import require

# The shell stays, since a process that changes its user no longer dies with `unshare`.
MOUNT = 'mount -t proc -o hidepid=2 proc /proc && "$@"; exit'
HIDING = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", MOUNT, "sh"]


@pytest.fixture
def machine():
    require(os.getuid() == 0, "needs root, to mount /proc and then become another user")
    require_backend("bubblewrap")
    yield from machine_of("unprivileged")


def test_a_limit_that_was_set_fails_the_wake(machine, backend):
    command = machine.command("serve", "--backend", backend, config='sandbox.memory = "1GiB"')
    with Box(machine, [*HIDING, *command]) as box:
        assert "`memory` cannot be enforced, since /proc hides" in box.call("bash", command="true").text


def test_a_default_is_off_with_a_warning(machine, backend):
    with HttpServer(machine, [*HIDING, *machine.command("serve", "--backend", backend)]) as server:
        try:
            chat = Api(server)["chat"]
            assert chat.sh("echo awake") == "awake\n"
            assert "`memory` cannot be enforced, since /proc hides" in server.stderr
            assert "memory" not in chat("GET")["limits"]
        finally:
            # unshare passes no other signal on.
            server.stop(signal.SIGKILL)
