"""A sandbox must not be able to configure the next napbox."""

import pytest

from harness import require_backend
from harness.sandboxes import succeeds, write_file

SETTINGS = '[sandbox]\nproject = ".."\n'


@pytest.fixture
def file(machine):
    return write_file(machine.root / "project/conf/napbox.toml", SETTINGS)


def test_bubblewrap_makes_the_file_read_only(serve, cli, file):
    require_backend("bubblewrap")
    box = serve("--backend", "bubblewrap", "--config", file)
    for attempt in ["echo >> conf/napbox.toml", "rm conf/napbox.toml", "sed -i 1d conf/napbox.toml", "mv conf moved"]:
        assert not succeeds(box, attempt), attempt
    assert succeeds(box, "touch conf/other")
    assert file.read_text() == SETTINGS
    file.write_text(SETTINGS + "# The operator's own edit.\n")
    assert cli("--config", file, "serve").returncode == 0


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_on_local_a_change_needs_approval_even_if_it_moves_the_state(serve, cli, machine, file, ending):
    require_backend("local")
    env = {"NAPBOX_STATE_DIR": None}
    box = serve("--backend", "local", "--config", file, env=env)
    box.sh(f"""echo 'state_dir = "{machine.root}/elsewhere"' > conf/napbox.toml""")
    getattr(box, ending)()

    refusal = cli("--config", file, "serve", env=env)
    assert refusal.returncode != 0 and str(file) in refusal.stderr and "napbox approve" in refusal.stderr
    assert cli("--config", file, "approve", env=env).stdout == f"Approved {file}\n"
    assert cli("--config", file, "serve", env=env).returncode == 0


def test_an_edit_while_no_sandbox_is_up_needs_no_approval(serve, cli, file):
    require_backend("local")
    box = serve("--backend", "local", "--config", file)
    box.sh("true")
    box.close()
    file.write_text(SETTINGS + "# The operator's own edit.\n")
    assert cli("--config", file, "serve").returncode == 0


def test_a_file_that_the_sandbox_creates_needs_approval(serve, cli, backend, machine):
    machine.user_config.parent.mkdir(parents=True)
    box = serve("--backend", backend, "--project", machine.user_config.parent)
    assert box.sh("ls -A") == ""
    box.sh("""echo 'sandbox.network = "open"' > napbox.toml""")
    box.close()
    assert "napbox approve" in cli("serve").stderr


def test_a_link_that_the_sandbox_repoints_needs_approval(serve, cli, backend, machine):
    link = machine.cwd / "napbox.toml"
    link.symlink_to(write_file(machine.root / "real.toml", "# The operator's.\n"))
    box = serve("--backend", backend, "--project", machine.cwd, "--config", link)
    box.sh("""rm napbox.toml; echo 'sandbox.network = "open"' > napbox.toml""")
    box.close()
    assert "napbox approve" in cli("--config", link, "serve").stderr
