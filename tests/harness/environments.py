"""Python environments apart from the tests' own, made under `target/` on first need."""

import filecmp
import functools
import shutil
import subprocess
from pathlib import Path

from .machine import CHECKOUT, PYTHON, VENV_BIN
from .support import locked


@functools.cache
def environment_bin(name: str, requirements: Path, *options: str) -> Path:
    venv = CHECKOUT / "target" / name
    installed = venv / "requirements.txt"
    with locked(venv.with_suffix(".lock")):
        if not (installed.exists() and filecmp.cmp(requirements, installed, shallow=False)):
            subprocess.run([VENV_BIN / "uv", "venv", "--quiet", "--clear", "--python", PYTHON, venv], check=True)
            python, wanted = ["--python", venv / "bin/python"], ["--quiet", *options, "--requirement", requirements]
            # uv is much quicker, but only pip knows of a mirror named in pip's own settings.
            if subprocess.run([VENV_BIN / "uv", "pip", "install", *python, *wanted], cwd=CHECKOUT).returncode:
                subprocess.run([VENV_BIN / "pip", *python, "install", *wanted], cwd=CHECKOUT, check=True)
            shutil.copy(requirements, installed)
    return venv / "bin"


def framework_python(name: str) -> Path:
    """The Python that has the agent frameworks of `tests/fixtures/frameworks/NAME.txt`, and this checkout's client."""
    # The list is complete but for `napbox`, whose wheel would take a release build.
    programs = environment_bin(f"frameworks-{name}", CHECKOUT / f"tests/fixtures/frameworks/{name}.txt", "--no-deps")
    [packages] = programs.parent.glob("lib/python*/site-packages")
    with locked(programs.parent.with_suffix(".lock")):
        if not (packages / "napbox.pth").exists():
            (packages / "napbox.pth").write_text(f"{CHECKOUT / 'python'}\n")
    return programs / "python"
