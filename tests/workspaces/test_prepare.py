"""`prepare`, `extra_pip` and `napbox prepare`."""

import io
import os
import socket
import subprocess
import tarfile
import time

import pytest

from harness import PATIENCE, wait_until, write_skill
from harness.history import act, bytes_in, change
from harness.rest import Api
from harness.sandboxes import succeeds, write_file
from harness.servers import mcp_config

STAMP = "head -c 9 /dev/urandom | base64 > stamp"


def configured(*prepare, **keys):
    return mcp_config(sandbox={"prepare": prepare, **keys})


def output(cli, config, script, *flags):
    result = cli("exec", *flags, "--", "sh", "-c", script, config=config)
    assert result.returncode == 0, result.stderr
    return result.stdout


def builds(machine):
    return sorted(machine.state_dir.glob("prepared/1/napbox-prepared-*"))


@pytest.fixture
def gate(tmp_path):
    """A folder that a build sees, and a command that waits until `open` is in it."""
    (folder := tmp_path / "gate").mkdir()
    return folder, f"touch began; until test -e {folder}/open; do sleep 0.02; done"


def has_begun(machine):
    return any(machine.state_dir.glob("prepared/1/*/workdir/began"))


def test_talking_builds_nothing(serve, machine):
    box = serve(config=configured(STAMP))
    assert "bash" in box.tools() and box.status()["wakes"] == 0
    box.close()
    assert not machine.state_dir.exists()


def test_the_command_builds_it_ahead_and_again_on_request(cli, serve, machine, backend):
    config = configured(STAMP, backend=backend)
    assert "nothing to prepare" in cli("prepare").stdout
    assert cli("prepare", config=config).stdout == "The environment is ready.\n"
    [built] = builds(machine)
    stamp = (built / "workdir/stamp").read_text()
    assert not (machine.state_dir / "workspaces").exists()
    box = serve(config=config)
    assert box.sh("cat stamp") == stamp and cli("prepare", config=config).returncode == 0 and builds(machine) == [built]

    assert cli("prepare", "--rebuild", config=config).returncode == 0
    assert box.sh("cat stamp") == stamp and output(cli, config, "cat stamp", "--workspace", "other") != stamp
    box.close()
    assert cli("workspace", "prune").returncode == 0 and len(builds(machine)) == 1 and not built.exists()
    assert output(cli, config, "cat stamp") == (builds(machine)[0] / "workdir/stamp").read_text()


def test_processes_that_wake_at_once_share_one_build(serve, machine, gate):
    config = configured(gate[1], STAMP, read_only=[str(gate[0])])
    calls = [serve("--workspace", name, config=config).start("bash", command="cat stamp") for name in "abc"]
    wait_until(lambda: has_begun(machine), "the build to begin")
    (gate[0] / "open").touch()
    assert {call.result().data["stdout"] for call in calls} == {(builds(machine)[0] / "workdir/stamp").read_text()}


def test_all_that_wait_hear_of_a_failure_and_the_next_call_tries_again(http, machine, gate):
    fails = f"test -e {gate[0]}/mended || exit 7"
    api = Api(http(config=configured(gate[1], fails, STAMP, read_only=[str(gate[0])])))
    calls = [api[name].mcp.connect().start("bash", command="true") for name in "abc"]
    wait_until(
        lambda: has_begun(machine) and all(api[name]("GET")["state"] == "waking" for name in "abc"), "all to wait"
    )
    (gate[0] / "open").touch()
    texts = [call.result().text for call in calls]
    assert all("command 2 of `prepare` failed with exit code 7" in text and "setup_network" in text for text in texts)
    assert builds(machine) == [] and not any(machine.state_dir.glob("spares/*"))
    (gate[0] / "mended").touch()
    assert api["a"].sh("cat stamp") == api["b"].sh("cat stamp")


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_build_that_was_cut_short_is_never_used(cli, machine, gate, ending):
    config = configured(gate[1], STAMP, read_only=[str(gate[0])])
    with subprocess.Popen(machine.command("prepare", config=config), env=machine.environment()) as preparing:
        try:
            wait_until(lambda: has_begun(machine), "the build to begin")
        finally:
            getattr(preparing, ending)()
        assert preparing.wait(PATIENCE) != 0
    assert len(builds(machine)) == (ending == "kill")
    (gate[0] / "open").touch()
    assert output(cli, config, "cat stamp") and len(builds(machine)) == 1
    assert not any(machine.state_dir.glob("spares/*"))


def test_a_changed_definition_is_linked_in_place_of_the_old_and_own_files_stay(cli, backend):
    old = configured("mkdir tools; echo old | tee tools/gone tools/kept mine ~/gone", backend=backend)
    output(cli, old, "rm mine; echo mine | tee mine tools/mine")
    new = configured("mkdir tools; echo new | tee tools/kept mine", backend=backend)
    assert output(cli, new, "cat tools/* mine; ls ~") == "new\nmine\nmine\n"
    assert output(cli, mcp_config(sandbox={"backend": backend}), "find . ~ -type l; cat tools/* mine") == "mine\nmine\n"


def test_a_change_to_a_variable_or_to_a_named_skill_builds_it_anew(cli, tmp_path):
    write_skill(tmp_path / "skills", "tool", files={"version": "1"})
    write_skill(tmp_path / "skills", "unnamed")

    def look(value):
        config = configured(STAMP, "{ cat skills/tool/version; echo $A; ls -d s*/*; } > made", env={"A": value})
        return output(cli, config, "cat made stamp", "--skills", tmp_path / "skills").split()

    first = look("a")
    write_file(tmp_path / "skills/unnamed/more")
    assert first[:2] == ["1a", "skills/tool"] and look("a") == first and look("b")[0] == "1b"
    write_file(tmp_path / "skills/tool/version", "2")
    assert look("a")[0] == "2a"


def test_the_build_sees_nothing_that_an_agent_can_write(http, tmp_path, backend):
    project, mount = write_file(tmp_path / "work/project/file").parent, write_file(tmp_path / "mount/file").parent
    shown = write_file(tmp_path / "shown/file").parent
    write_skill(project / "skills", "theirs")
    paths = [project / "file", "mount/file", "upload", "skills/theirs/SKILL.md", "shown/file"]
    look = f"for path in {' '.join(map(str, paths))}; do cat $path >/dev/null && echo $path; done > seen"
    look += "; echo $OWN >> seen"
    keys = {"project": str(project), "mounts": [str(mount), f"{shown}:ro"], "read_only": [str(project.parent)]}
    chat = Api(http("--skills", project / "skills", config=configured(look, backend=backend, **keys)))["chat"]
    chat("PUT", json={"env": {"OWN": "own"}})
    chat("PUT", "files/upload")
    assert chat.sh(f"cat {chat('GET')['workdir']}/seen").split() == ["shown/file"]


def test_a_failure_says_that_the_project_is_not_there(cli, tmp_path):
    project = write_file(tmp_path / "project/requirements.txt").parent
    failed = cli("prepare", "--project", project, config=configured("cat requirements.txt"))
    assert failed.returncode == 1 and "does not see the project" in failed.stderr and "`setup`" in failed.stderr


@pytest.mark.parametrize(("keys", "seen"), [({}, "closed"), ({"setup_network": "open"}, "open")])
def test_it_has_the_setups_network_even_once_an_agent_has_worked(cli, keys, seen):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        note = f"bash -c ': </dev/tcp/127.0.0.1/{listener.getsockname()[1]}' && echo open || echo closed"
        output(cli, configured(**keys), "true")
        assert output(cli, configured(f"({note}) > log", **keys), f"cat log; {note}").split() == [seen, "closed"]


def test_no_workspace_can_change_it_and_the_model_is_told_how_to_make_a_copy(serve, machine, backend):
    box = serve(config=configured("mkdir -p tools/big; head -c 9M /dev/urandom > tools/big/file", backend=backend))
    for attempt in ["echo >> tools/big/file", "rm tools/big/file", "chmod 0 tools/big/file", "ln tools/big/file own"]:
        assert not succeeds(box, attempt), attempt
    assert bytes_in(machine.workspace_dir) + bytes_in(machine.state_dir / "history") < 1_000_000
    hint = box.call("bash", command="touch tools/big/new").text
    box.sh(hint.split("`")[-2].replace("LINK", "tools/big") + " && touch tools/big/new")
    assert [path.name for path in (builds(machine)[0] / "workdir/tools/big").iterdir()] == ["file"]


def test_it_outlasts_a_restore_an_import_and_the_agents_deleting_it(http):
    api = Api(http(config=configured("mkdir data; echo shared > data/shared")))
    chat = api["chat"]
    chat("PUT", "files/data/upload", content=b"upload\n")
    before = chat("POST", "checkpoints", json={})["id"]
    assert chat.sh("cat data/*") == "shared\nupload\n"
    act(chat.mcp.connect(), "restore", before)
    assert chat.sh("cat data/*") == "shared\nupload\n"
    api["copy"]("POST", "import", content=chat.send("GET", "export").content)
    assert api["copy"].sh("cat data/*; rm -r data") == "shared\nupload\n"
    api["copy"]("POST", "close")
    assert api["copy"].sh("cat data/*") == "shared\n"


def test_links_that_the_agent_moved_or_copied_are_its_own_and_follow_a_new_build(http, cli, backend):
    config = configured(STAMP, "mkdir template; cp stamp template/file", backend=backend)
    chat = Api(http(config=config))["chat"]
    chat.sh("mv stamp moved; cp -r template app")
    chat("POST", "close")
    assert cli("prepare", "--rebuild", config=config).returncode == 0
    assert cli("workspace", "prune").returncode == 0
    assert chat.sh("cat moved app/file") == chat.sh("cat stamp") * 2
    with tarfile.open(fileobj=io.BytesIO(chat.send("GET", "export").content)) as archive:
        assert [name for name in archive.getnames() if "/" in name] == [
            "workdir/app",
            "workdir/app/file",
            "workdir/moved",
        ]


def test_another_process_does_not_take_it_from_a_sandbox_that_is_awake(serve, cli, backend):
    config = configured(STAMP, backend=backend)
    box = serve(config=config)
    stamp = box.sh("cat stamp")
    assert cli("prepare", "--rebuild", config=config).returncode == 0
    assert output(cli, config, "cat stamp") and box.sh("cat stamp") == stamp
    output(cli, mcp_config(sandbox={"backend": backend}), "true")
    assert box.sh("cat stamp") == stamp


def test_a_link_at_a_freed_path_is_no_conflict_for_an_undo(http):
    chat = Api(http(config=configured(STAMP)))["chat"]
    box = chat.mcp.connect()
    box.sh("rm stamp; echo precious > stamp")
    removal = change(box, "rm stamp")
    chat("POST", "close")
    assert box.sh("cat stamp") != "precious\n"
    assert act(box, "undo", removal)["conflicts"] == [] and box.sh("cat stamp") == "precious\n"


def test_what_was_built_with_a_network_serves_without_one_but_not_without_its_key(cli):
    assert cli("prepare", "--network", "open", config=configured(STAMP)).returncode == 0
    stamp = output(cli, configured(STAMP), "cat stamp", "--network", "open")
    assert output(cli, configured(STAMP), "cat stamp") == stamp
    with_key = configured(STAMP) + '\n[credentials.KEY]\nvalue = "${KEY}"\nhosts = ["localhost:1"]\n'
    result = cli("exec", "--", "cat", "stamp", config=with_key, env={"KEY": "a-key-0123456789"})
    assert result.returncode == 0 and result.stdout != stamp


def test_only_the_recently_used_are_kept(cli, machine):
    for number in range(10):
        assert cli("prepare", config=configured(f"echo {number} > number")).returncode == 0
    kept = {int((folder / "workdir/number").read_text()): folder for folder in builds(machine)}
    assert sorted(kept) == list(range(2, 10))
    os.utime(kept[9], (time.time() - 31 * 24 * 3600,) * 2)
    assert cli("workspace", "prune").returncode == 0 and len(builds(machine)) == 7
    assert output(cli, configured("echo 9 > number"), "cat number") == "9\n"
