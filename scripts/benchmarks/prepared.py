"""A new conversation with pandas and matplotlib in a prepared environment, beside one without."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from engine import docker_flags
from measure import CHECKOUT, PYTHON, Bench, run_true

REQUIREMENTS = CHECKOUT / "tests/fixtures/data-analysis.txt"
CONVERSATIONS = 5


def on_bubblewrap(bench: Bench) -> None:
    compare(bench, "`bubblewrap`", [], at_most=bench.rounds)


def on_docker(bench: Bench, image: str) -> None:
    compare(bench, "Docker", docker_flags(bench, image), at_most=11)


def compare(bench: Bench, backend: str, flags: list[str], at_most: int) -> None:
    wheels, state = download(bench), bench.new_state()
    settings = {
        "sandbox.read_only": [str(wheels)],
        "sandbox.env.PIP_NO_INDEX": "1",
        "sandbox.env.PIP_FIND_LINKS": str(wheels),
    }
    plain = [*flags, state, bench.config(settings)]
    prepared = [*flags, state, bench.config(settings | {"sandbox.extra_pip": ["pandas", "matplotlib"]})]
    with bench.on_stdio(*prepared) as client:
        result = client.call("bash", command="python3 -c 'import pandas, matplotlib.pyplot'")
        if result["structuredContent"]["exit_code"] != 0:
            raise RuntimeError(f"the environment does not work: {result}")

    folder = Path(state.partition("=")[2])
    before = bytes_on_disk(folder)
    for _ in range(CONVERSATIONS):
        with bench.on_stdio(*prepared) as client:
            run_true(client)
    stored = (bytes_on_disk(folder) - before) / CONVERSATIONS

    timers = partial(bench.first_bash, *prepared), partial(bench.first_bash, *plain)
    with_them, without = bench.medians(*timers, at_most=at_most)
    bench.report.time(f"{backend}: first `bash` with pandas and matplotlib", with_them, "Without them", without, 1.5)
    bench.report.size(f"{backend}: stored for a conversation with pandas and matplotlib", stored, 1e6)


def download(bench: Bench) -> Path:
    """For the system's Python, so that the sandbox needs no network."""
    if not (wheels := bench.scratch / "wheels").exists():
        version = subprocess.check_output(
            [PYTHON, "-c", "import sys; print(*sys.version_info[:2], sep='.')"], text=True
        )
        wanted = ["--only-binary=:all:", f"--python-version={version.strip()}", f"--requirement={REQUIREMENTS}"]
        subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", f"--dest={wheels}", *wanted], check=True)
    return wheels


def bytes_on_disk(folder: Path) -> int:
    return 512 * sum(path.lstat().st_blocks for path in folder.rglob("*"))
