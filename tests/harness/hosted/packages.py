"""The vendors' Python packages, in an environment of their own under `target/` that is made on first need."""

import fcntl
import filecmp
import functools
import shutil
import subprocess
from pathlib import Path

from ..machine import CHECKOUT, PYTHON, VENV_BIN

SOURCES = CHECKOUT / "tests/fixtures/hosted"
VENV = CHECKOUT / "target/vendors"


@functools.cache
def vendors_bin() -> Path:
    wanted, installed = SOURCES / "requirements.txt", VENV / "requirements.txt"
    VENV.parent.mkdir(exist_ok=True)
    with VENV.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (installed.exists() and filecmp.cmp(wanted, installed, shallow=False)):
            subprocess.run([VENV_BIN / "uv", "venv", "--quiet", "--clear", "--python", PYTHON, VENV], check=True)
            install = ["--python", VENV / "bin/python", "install", "--quiet", "--requirement", wanted]
            # uv is much quicker, but only pip knows of a mirror named in pip's own settings.
            if subprocess.run([VENV_BIN / "uv", "pip", "install", *install[:2], *install[3:]]).returncode:
                subprocess.run([VENV_BIN / "pip", *install], check=True)
            shutil.copy(wanted, installed)
    return VENV / "bin"
