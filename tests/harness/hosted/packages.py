"""The vendors' Python packages, in environments of their own."""

from pathlib import Path

from ..environments import environment_bin
from ..machine import CHECKOUT

SOURCES = CHECKOUT / "tests/fixtures/hosted"


def server_bin() -> Path:
    return environment_bin("vendors", SOURCES / "requirements.txt")


def sdks_bin() -> Path:
    return environment_bin("vendor-sdks", SOURCES / "sdks.txt", "--no-deps")
