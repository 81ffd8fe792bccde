"""The examples for agent frameworks and the package for AgentScope, with the frameworks' own packages."""

import os
import re
import shutil
import subprocess

import pytest

from harness import BINARY, CHECKOUT, PATIENCE, require, require_backend
from harness.environments import framework_python

# Whichever runs first installs a framework, and the last runs a suite of its own.
pytestmark = pytest.mark.timeout(10 * PATIENCE)

FIXTURES = CHECKOUT / "tests/fixtures/frameworks"


@pytest.fixture
def run(machine):
    """Runs a framework's Python as a user who has `napbox` on the PATH."""
    (programs := machine.root / "bin").mkdir()
    (programs / "napbox").symlink_to(BINARY)

    def run(environment, *arguments, **variables):
        variables = machine.environment({"PATH": f"{programs}:{os.environ['PATH']}", **variables})
        command = [framework_python(environment), *arguments]
        return subprocess.run(
            command, env=variables, cwd=machine.cwd, capture_output=True, text=True, timeout=8 * PATIENCE
        )

    require_backend("bubblewrap")
    return run


@pytest.mark.parametrize(
    ("name", "environment"),
    [("agentscope", "agents"), ("openai_agents", "agents")]
    + [(name, "langchain") for name in ("langchain", "deepagents", "pydantic_ai")],
)
def test_an_example_sleeps_until_its_command(run, name, environment):
    example = CHECKOUT / f"examples/frameworks/with_{name}.py"
    pins = re.findall(r'"([\w-]+==[\d.]+)"', example.read_text())
    assert pins and set(pins) <= set((FIXTURES / f"{environment}.txt").read_text().split()), "users get other versions"

    ran = run(environment, FIXTURES / "offline.py", example)
    assert (ran.returncode, ran.stderr) == (0, "")
    skill, command = ran.stdout.strip().split("\n\n")
    assert "/workspace/skills/word-count" in skill and skill.endswith("sandbox: asleep, wakes: 0")
    assert "2 the" in command and command.endswith("sandbox: awake, wakes: 1")


@pytest.mark.parametrize("files", ["lifecycle offloads skills", "servers tools"])
def test_the_workspace_for_agentscope(run, machine, http, files):
    require(shutil.which("rg"), "needs ripgrep, for AgentScope's own Grep")
    server = http()
    check_agentscope(run, machine, files, SHARED_URL=server.url, SHARED_TOKEN=server.token)


def test_agentscopes_service(run, machine):
    require(shutil.which("redis-server"), "needs redis-server")
    check_agentscope(run, machine, "service")


def check_agentscope(run, machine, files, **variables):
    options = ["--config-file", FIXTURES / "agentscope/pytest.ini", "--basetemp", machine.root / "cases"]
    checks = [FIXTURES / f"agentscope/check_{name}.py" for name in files.split()]
    ran = run("agents", "-m", "pytest", *options, *checks, **variables)
    assert ran.returncode == 0, ran.stdout + ran.stderr
