"""Packs one built program as an archive and as a wheel. `scripts/package` runs it, with KIND PROGRAM FOLDER."""

import gzip
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from notices import notice_files
from workspace import CHECKOUT, host_target, napbox, output_of

# maturin asks cargo to build, and packs the file that cargo reports. This cargo reports the program at hand, so that
# nothing is compiled twice and the wheel holds the very bytes that the archive does.
PREBUILT_CARGO = '#!/bin/sh\n[ "$1" = rustc ] || exec cargo "$@"\ncat "$0.json"\n'


def gather(program: Path, folder: Path) -> None:
    """What both packages hold."""
    shutil.copy(program, folder / "napbox")
    for name in ["LICENSE", "README.md"]:
        shutil.copy(CHECKOUT / name, folder)
    for name, content in notice_files(program).items():
        (folder / name).write_bytes(content)


def make_archive(folder: Path, out: Path, level: int) -> Path:
    def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        mode = 0o755 if entry.mode & 0o100 else 0o644
        time = int(os.environ.get("SOURCE_DATE_EPOCH", entry.mtime))
        entry.mode, entry.mtime, entry.uid, entry.gid, entry.uname, entry.gname = mode, time, 0, 0, "", ""
        return entry

    name = f"napbox-{napbox()['version']}-{host_target()}"
    archive = out / f"{name}.tar.gz"
    with gzip.GzipFile(archive, "wb", level, mtime=0) as zipped, tarfile.open(fileobj=zipped, mode="w") as tar:
        tar.add(folder, name, filter=anonymous)
        tar.add(CHECKOUT / "docs", f"{name}/docs", filter=anonymous)
    return archive


def make_wheel(folder: Path, out: Path, level: int) -> Path:
    """maturin takes the licence files that lie beside pyproject.toml, and finds the lowest platform tag that fits."""
    project = (CHECKOUT / "pyproject.toml").read_text(encoding="utf-8")
    manifest = json.dumps(napbox()["manifest_path"], ensure_ascii=False)
    (folder / "pyproject.toml").write_text(project.replace('"provisioner/Cargo.toml"', manifest), encoding="utf-8")
    shutil.copytree(CHECKOUT / "python", folder / "python")
    # The MCP registry looks for this in the package's description, as proof that the two have one owner.
    with open(folder / "README.md", "a", encoding="utf-8") as description:
        description.write(f"\n<!-- mcp-name: {json.loads((CHECKOUT / 'server.json').read_bytes())['name']} -->\n")
    compression = ["--compression-level", str(level)] if level else ["--compression-method", "stored"]
    command = ["maturin", "build", "--compatibility", "pypi", "--out", "wheels", *compression]
    subprocess.run(command, cwd=folder, env={**os.environ, "CARGO": str(prebuilt_cargo(folder))}, check=True)
    [wheel] = (folder / "wheels").iterdir()
    return Path(shutil.move(wheel, out / wheel.name))


def prebuilt_cargo(folder: Path) -> Path:
    artifact = {
        "reason": "compiler-artifact",
        "package_id": napbox()["id"],
        "manifest_path": napbox()["manifest_path"],
        "target": next(target for target in napbox()["targets"] if target["kind"] == ["bin"]),
        "profile": {
            "opt_level": "3",
            "debuginfo": 0,
            "debug_assertions": False,
            "overflow_checks": False,
            "test": False,
        },
        "features": [],
        "filenames": [str(folder / "napbox")],
        "executable": str(folder / "napbox"),
        "fresh": True,
    }
    cargo = folder / "cargo"
    cargo.write_text(PREBUILT_CARGO)
    cargo.chmod(0o755)
    cargo.with_suffix(".json").write_text(json.dumps(artifact) + "\n")
    return cargo


def write_checksums(files: list[Path], out: Path) -> Path:
    sums = out / "SHA256SUMS"
    sums.write_text("".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files))
    return sums


def main(kind: str, program: Path, out: Path) -> None:
    wanted = f"napbox {napbox()['version']}"
    if (found := output_of(program, "--version")) != wanted:
        sys.exit(f"{program} is {found}, and this checkout is {wanted}; build it again, or unset NAPBOX_BINARY")
    level = 0 if kind == "dev" else 9
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="napbox-package-") as scratch:
        folder = Path(scratch)
        gather(program, folder)
        # The archive comes first, since the wheel needs more files in the folder.
        made = [make_archive(folder, out, level), make_wheel(folder, out, level)]
    print(*made, write_checksums(made, out), sep="\n")


if __name__ == "__main__":
    try:
        main(sys.argv[1], Path(sys.argv[2]).resolve(), Path(sys.argv[3]))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot package napbox: {error}")
