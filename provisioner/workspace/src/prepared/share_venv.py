"""Rearranges the venv that runs this, so that links to its files make another venv, which can install on top."""

import os
import re
import sys
import sysconfig
from pathlib import Path

# The shell runs what to Python is only a string. A script that is linked elsewhere takes the active venv.
START_BESIDE_SCRIPT = b"""#!/bin/sh
''':'
scripts=${0%/*}
[ -e "$scripts/../pyvenv.cfg" ] || scripts=$VIRTUAL_ENV/bin
exec "$scripts/python" "$0" "$@"
'''
"""
ACTIVATE = """# This environment is active from the start. In bash this returns to it from another.
if [ -n "${BASH_SOURCE:-}" ]; then
    VIRTUAL_ENV=$(cd "$(dirname "$BASH_SOURCE")/.." && pwd)
    export VIRTUAL_ENV PATH="$VIRTUAL_ENV/bin:$PATH"
fi
deactivate() { :; }
"""


def move_packages(venv: Path, name: str) -> None:
    """By their real path they lie outside the workspace's venv, so pip does not try to uninstall them."""
    site = Path(sysconfig.get_path("purelib"))
    shared = site.with_name(name)
    site.rename(shared)
    site.mkdir()
    path = f"os.path.realpath(os.path.join(sys.prefix, {str(shared.relative_to(venv))!r}))"
    (site / f"{name}.pth").write_text(f"import os, site, sys; site.addsitedir({path})\n")


def make_scripts_relative(scripts: Path) -> None:
    # pip writes the second form where the path is too long for the first, or has a space.
    python = re.escape(os.fsencode(scripts)) + rb"/python[^\n]*\n"
    header = re.compile(rb"#!" + python + rb"|#!/bin/sh\n'''exec' \"?" + python + rb"' '''\n")
    for script in scripts.iterdir():
        if script.name.lower().startswith("activate"):
            script.unlink()
        elif script.is_file() and not script.is_symlink():
            content = script.read_bytes()
            found = header.match(content)
            if found:
                script.write_bytes(START_BESIDE_SCRIPT + content[found.end() :])
    (scripts / "activate").write_text(ACTIVATE)


def main() -> None:
    venv = Path(sys.prefix)
    move_packages(venv, sys.argv[1])
    make_scripts_relative(venv / "bin")
    if (venv / "lib64").is_symlink() and sysconfig.get_path("platlib") == sysconfig.get_path("purelib"):
        (venv / "lib64").unlink()


main()
