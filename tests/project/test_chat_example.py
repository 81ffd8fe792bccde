"""`examples/chat.py`, with pandas from the package index, and Chromium as its user's browser."""

import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from harness import BINARY, CHECKOUT, PATIENCE, PYTHON, VENV_BIN, require_backend
from harness.browser import chromium
from harness.links import fetch
from harness.servers import SYSTEM_PYTHON
from harness.support import locked

REQUIREMENTS = CHECKOUT / "tests/fixtures/data-analysis.txt"


@pytest.fixture
def wheels():
    """For the sandbox's Python. Only pip on the host knows the index that this machine uses."""
    folder = CHECKOUT / "target/data-analysis-wheels"
    version = subprocess.check_output([SYSTEM_PYTHON, "--version"], text=True).split()[1]
    wanted, done = version + REQUIREMENTS.read_text(), folder / "downloaded.txt"
    with locked(folder.with_suffix(".lock")):
        if not done.exists() or done.read_text() != wanted:
            shutil.rmtree(folder, ignore_errors=True)
            flags = ["--quiet", "--only-binary=:all:", f"--python-version={version}", f"--dest={folder}"]
            subprocess.run([VENV_BIN / "pip", "download", *flags, "--requirement", REQUIREMENTS], check=True)
            done.write_text(wanted)
    return folder.resolve()


@pytest.mark.timeout(900)
def test_the_chat_analyses_regenerates_and_previews(machine, wheels):
    require_backend("bubblewrap")
    (machine.root / "skills").symlink_to(CHECKOUT / "examples/skills")
    (machine.root / "napbox").symlink_to(BINARY)
    (config := machine.root / "chat.toml").write_text(
        f"workspace.job_after = '10m'\n{(CHECKOUT / 'examples/chat.toml').read_text()}"
        f"read_only = ['{wheels}']\nenv = {{ PIP_NO_INDEX = '1', PIP_FIND_LINKS = '{wheels}' }}\n"
    )
    command = [PYTHON, CHECKOUT / "examples/chat.py", config]
    options = {"env": machine.environment({"PATH": f"{machine.root}:/usr/bin:/bin"}), "cwd": machine.cwd, "text": True}
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as chat,
        chromium() as browser,
    ):

        def until_it_waits():
            said = ""
            while "ress Enter" not in said:
                assert (line := chat.stdout.readline()), said
                said += line
            assert "failed" not in said, said
            return said

        said = until_it_waits()
        assert said.count("  north: 195 in all, +25.0 a month\n  south: 75 in all, -2.5 a month\n") == 2
        bars, lines = (fetch(url).content for url in re.findall(r"chart: (\S+)", said))
        assert bars[:4] == lines[:4] == b"\x89PNG" and bars != lines

        page = browser.new_page()
        page.goto(re.search(r"preview: (\S+)", said)[1], timeout=PATIENCE * 1000)
        expect(page.locator("#state")).to_have_text("Live")
        expect(page.locator("#chart")).to_have_js_property("naturalWidth", 640)
        print(file=chat.stdin, flush=True)
        assert "chart: " in until_it_waits()
        expect(page.locator("#chart")).to_have_js_property("naturalWidth", 900)

        rest = chat.communicate("\n")[0]
        expect(page.locator("#state")).to_have_text("Ended")
    assert chat.returncode == 0 and "Ann: 0 sandboxes" in rest and "Bob: 2 sandboxes" in rest
    assert not list(machine.state_dir.glob("workspaces/*/workdir"))
