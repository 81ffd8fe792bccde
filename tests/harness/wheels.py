"""Python packages that need no index."""

from pathlib import Path

from .archives import Entry, write_zip


def write_wheel(folder: Path, name: str, version: str = "1.0") -> Path:
    """A package with a program of its name, which prints `NAME ran`."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}\ndef main():\n    print('{name} ran')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True)
    write_zip(wheel := folder / f"{name}-{version}-py3-none-any.whl", [Entry(*file) for file in files.items()])
    return wheel
