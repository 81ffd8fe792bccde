"""`napbox doctor`."""

import json
import os
import signal
import subprocess

import pytest

from harness import BACKENDS, PATIENCE, require_backend, wait_until
from harness.sandboxes import write_file


@pytest.fixture(autouse=True)
def both_backends():
    for backend in BACKENDS:
        require_backend(backend)


def test_it_tries_each_backend_and_makes_no_workspace(cli, machine):
    result = cli("doctor", "--json")
    findings = json.loads(result.stdout)
    assert (result.returncode, findings["selected"]) == (0, "bubblewrap")
    tried = [found for found in findings["backends"] if found["tried"]]
    assert [(found["name"], found["usable"]) for found in tried] == [(name, True) for name in BACKENDS]
    assert all(found["enforced"]["files"] for found in tried)
    others = {found["name"]: found["problem"] for found in findings["backends"] if not found["tried"]}
    assert "DOCKER_HOST" in others["docker"] and "KUBECONFIG" in others["kubernetes"] and "E2B_API_KEY" in others["e2b"]
    # Only the two caches that all workspaces share.
    assert sorted(path.name for path in machine.state_dir.iterdir()) == ["etc", "gateways", "spares"]
    assert not any((machine.state_dir / "spares").iterdir())
    assert "local: works" in cli("doctor").stdout


def test_it_finds_a_bwrap_that_fails_only_when_run(cli, machine):
    script = "#!/bin/sh\necho 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1\n"
    env = {"PATH": f"{write_file(machine.root / 'bin/bwrap', script).parent}:{os.environ['PATH']}"}
    result = cli("doctor", env=env)
    assert result.returncode == 1
    assert "bubblewrap: does not work" in result.stdout and "AppArmor" in result.stdout
    assert "cp /usr/share/apparmor/extra-profiles/" in result.stdout and "apparmor_parser -r" in result.stdout
    assert "local: works" in result.stdout and result.stderr == ""
    assert cli("doctor", "--backend", "local", env=env).returncode == 0


def test_it_names_the_package_that_is_missing(cli, machine):
    result = cli("doctor", "--json", env={"PATH": machine.cwd})
    findings = json.loads(result.stdout)
    assert (result.returncode, findings["selected"]) == (0, "local")
    assert "Install the bubblewrap package" in findings["backends"][0]["problem"]


def test_it_uses_the_configured_settings(cli, machine):
    result = cli("doctor", "--backend", "local", "--project", machine.root)
    assert result.returncode == 1 and "cannot hide it" in result.stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_prune_sweeps_the_folder_of_one_that_was_interrupted_and_spares_one_that_runs(cli, machine, ending):
    stalling = write_file(machine.root / "bin/bwrap", "#!/bin/sh\nexec sleep 900\n")
    env = machine.environment({"PATH": f"{stalling.parent}:{os.environ['PATH']}"})
    with subprocess.Popen(machine.command("doctor"), env=env, stdout=subprocess.DEVNULL) as doctor:
        try:
            wait_until(lambda: any(machine.state_dir.glob("spares/*")), "the trial to begin")
            (folder,) = machine.state_dir.glob("spares/*")
            assert cli("workspace", "prune").returncode == 0 and folder.exists()
        finally:
            doctor.send_signal(ending)
        assert doctor.wait(PATIENCE) == -ending and folder.exists()
    assert cli("workspace", "prune").returncode == 0 and not folder.exists()
