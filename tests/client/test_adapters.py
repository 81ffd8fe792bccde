"""The adapters for Pydantic AI and deepagents, under those frameworks' own suites and with checks of their sleep."""

import re
import shutil
import subprocess

import pytest

from harness import CHECKOUT, PATIENCE, require_backend
from harness.accounts import ACCOUNTS, machine_of
from harness.environments import framework_python
from harness.servers import SYSTEM_PYTHON

# Whichever runs first installs the frameworks, and each runs a suite of its own.
pytestmark = pytest.mark.timeout(10 * PATIENCE)

CHECKS = CHECKOUT / "tests/fixtures/frameworks/adapters"
PYDANTIC_AI = ["-p", "anyio"]
LANGCHAIN = ["-p", "asyncio", "-o", "asyncio_mode=auto"]


@pytest.fixture
def machine():
    """Pydantic AI skips its test of permissions for root."""
    yield from machine_of(ACCOUNTS[-1])


@pytest.fixture
def passes(machine, http):
    """Runs checks against a napbox that has a skill, and gives their number. None may fail or skip."""
    require_backend("bubblewrap")
    skill = shutil.copytree(CHECKOUT / "examples/skills/word-count", machine.root / "word-count")
    # Two of LangChain's tests call `python`, which Debian does not have.
    (programs := machine.root / "bin").mkdir()
    (programs / "python").symlink_to(SYSTEM_PYTHON)
    flags = ["--backend", "bubblewrap", "--skills", skill, "--read-only", programs]
    server = http(*flags, env={"PATH": f"{programs}:/usr/bin:/bin"})

    def passes(file, *options, **variables):
        command = [framework_python("langchain"), "-m", "pytest", "-c", CHECKS / "pytest.ini", CHECKS / file, *options]
        variables = machine.environment({"SHARED_URL": server.url, "SHARED_TOKEN": server.token, **variables})
        ran = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=8 * PATIENCE)
        summary = re.search(r"^(\d+) passed(, \d+ warnings?)? in ", ran.stdout, re.MULTILINE)
        assert ran.returncode == 0 and summary, ran.stdout + ran.stderr
        return int(summary[1])

    return passes


def test_pydantic_ais_suite(passes):
    assert passes("check_pydantic_ai_suite.py", *PYDANTIC_AI) == 48


def test_the_adapter_for_pydantic_ai(passes):
    assert passes("check_pydantic_ai.py", *PYDANTIC_AI)


@pytest.mark.parametrize("root", [None, "/workspace/suite"], ids=["its-own-root", "workdir"])
def test_langchains_suite(passes, root):
    """The sandbox serves the files of the one root, and the host those of the other."""
    assert passes("check_deepagents_suite.py", *LANGCHAIN, SUITE_ROOT=root) == 86


@pytest.mark.parametrize("version", ["0.6", "0.7"])
def test_the_adapter_for_deepagents(passes, version):
    newer = (
        next(framework_python("deepagents-0.7").parents[1].glob("lib/*/site-packages")) if version == "0.7" else None
    )
    assert passes("check_deepagents.py", PYTHONPATH=newer)
