"""The vendors' Python packages, in environments of their own."""

from pathlib import Path

from ..environments import environment_bin
from ..machine import CHECKOUT

SOURCES = CHECKOUT / "tests/fixtures/hosted"


def vendors_bin(site: str = "") -> Path:
    """Daytona's two SDKs are two versions of one package."""
    if site == "daytona-v2":
        return environment_bin(site, SOURCES / f"{site}.txt")
    return environment_bin("vendors", SOURCES / "requirements.txt")
