"""What a model is told when it takes the sandbox for the user's machine. Each hint's advice is then followed."""

import shlex
import shutil
import subprocess

import pytest
from mcp import MCPError

from harness import require, require_backend
from harness.sandboxes import UNCONFINED, python, write_file
from harness.servers import FIXTURES, SYSTEM_PYTHON, mcp_config, scripted_server


def hints(result):
    return [line for line in result.text.splitlines() if line.startswith("Hint: ")]


def test_a_file_of_the_host_is_said_to_be_hidden(serve, backend, machine):
    file = write_file(machine.home / "my notes/today.txt", "hello")
    box = serve("--backend", backend)
    for tool, arguments, path in [
        ("bash", {"command": f"cat '{file}'"}, file),
        ("bash", {"command": python(f"open('{file}')")}, file),
        ("read", {"file_path": str(file)}, file),
        ("grep", {"pattern": "h", "path": str(file.parent)}, file.parent),
    ]:
        (hint,) = hints(box.call(tool, arguments))
        assert f"does not see the host's {path}. " in hint and "--read-only" in hint
    assert serve("--backend", backend, "--read-only", file.parent).sh(f"cat '{file}'") == "hello"


def test_the_hint_does_not_tell_what_the_host_has(serve, backend, machine):
    write_file(machine.home / "real")
    box = serve("--backend", backend)
    real, unreal = (
        hints(box.call("bash", command=f"echo 'cat: {machine.home}/{name}: No such file or directory' >&2"))
        for name in ("real", "unreal")
    )
    assert real and real == [hint.replace("/unreal", "/real") for hint in unreal]


def test_a_file_that_is_simply_missing_gets_no_hint(serve, backend, machine):
    box = serve("--backend", backend, "--project", machine.cwd)
    folders = [machine.cwd, box.status()["workdir"], "~", "$TMPDIR", "/tmp/build", "/usr/share", "/bin", "/proc", "."]
    for folder in folders:
        result = box.call("bash", command=f"cat {folder}/nothing")
        assert "No such file" in result.text and not hints(result), folder
    assert not hints(serve("--workspace", "other", config=UNCONFINED).call("bash", command="cat /opt/nothing"))


def test_a_missing_python_module_is_not_blamed_on_the_network(serve):
    box = serve()
    missing = box.call("bash", command=python("import no_such_module"))
    assert "ModuleNotFoundError" in missing.text and not hints(missing)
    (hint,) = hints(box.call("bash", command="echo 'Error: getaddrinfo ENOTFOUND example.invalid' >&2"))
    assert "has no network" in hint


def test_a_file_written_beside_the_project_is_said_not_to_last(serve, machine):
    require_backend("bubblewrap")
    box = serve("--backend", "bubblewrap", "--project", machine.cwd)
    beside = machine.root / "notes.txt"
    (hint,) = hints(box.call("write", file_path=str(beside), content="x"))
    assert "the user cannot see the file" in hint and not beside.exists()
    for path in ["notes.txt", f"{machine.cwd}/notes.txt", "/workspace/notes.txt", "~/notes.txt", "/tmp/notes.txt"]:
        result = box.call("write", file_path=path, content="x")
        assert not result.is_error and not hints(result), path


def test_reading_a_missing_file_says_where_the_way_ends(serve, backend, machine):
    write_file(machine.cwd / "src/__init__.py")
    (machine.cwd / "venv").symlink_to("/opt/no-such-venv")
    box = serve("--backend", backend, "--project", machine.cwd)
    assert box.call("read", file_path="src/app/init.py").text.endswith(f'"{machine.cwd}/src", with __init__.py')
    dangling = box.call("read", file_path="venv/pyvenv.cfg")
    assert 'is a link to "/opt/no-such-venv"' in dangling.text and "host's /opt/no-such-venv" in hints(dangling)[0]


def test_python_missing_a_skills_script_is_told_where_skills_lie(serve, machine):
    box = serve("--project", machine.cwd)
    (hint,) = hints(box.call("bash", command=f"{SYSTEM_PYTHON} skills/greet/run.py"))
    assert f"skills lie in {box.status()['workdir']}/skills" in hint


def test_git_is_told_what_it_lacks(serve, machine):
    require_backend("bubblewrap")
    require(shutil.which("git", path="/usr/bin"), "needs git")
    main, tree = machine.root / "main", machine.root / "tree"
    commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m first"
    script = f"git init -q {main} && cd {main} && {commit} && git worktree add -q {tree}"
    subprocess.run(script, shell=True, check=True, env=machine.environment())

    box = serve("--backend", "bubblewrap", "--project", tree)
    (hint,) = hints(box.call("bash", command="git status"))
    assert "worktree" in hint and f"{main}/.git" in hint
    flags = shlex.split(hint.split("`")[1])
    assert flags == ["--writable", f"{main}/.git"]
    serve("--project", tree, *flags).sh(commit)

    box = serve("--project", main)
    (hint,) = hints(box.call("bash", command="git commit --allow-empty -m second"))
    assert "git config --global" in hint
    box.sh("git config --global user.name B && git config --global user.email b@example.com")
    box.close()
    serve("--project", main).sh("git commit --allow-empty -m second")


def test_an_installers_misleading_complaint_gets_the_real_cause(serve, backend):
    complaint = "E: Unable to acquire the dpkg frontend lock (/var/lib/dpkg/lock-frontend)"
    (hint,) = hints(serve("--backend", backend).call("bash", command="cat >&2", stdin=complaint))
    assert "Install into the workdir" in hint


def test_a_sandbox_without_a_network_has_the_authorities_for_a_host_that_is_approved_later(serve, backend):
    serve("--backend", backend).sh("grep -q CERTIFICATE /etc/ssl/certs/ca-certificates.crt")


@pytest.mark.parametrize("is_relative", [True, False], ids=["relative", "absolute"])
def test_a_server_whose_script_is_in_the_project_is_told_of_the_flag(serve, backend, machine, is_relative):
    script = shutil.copytree(FIXTURES, machine.cwd / "tools") / "scripted_server.py"
    server = scripted_server(tools=["ping"])
    server["args"][1] = "./tools/scripted_server.py" if is_relative else str(script)
    box = serve("--backend", backend, config=mcp_config(mine=server))
    assert "mine__ping" not in box.tools()
    assert box.status()["servers"][0]["error"].count("`--project`") == 1
    assert "mine__ping" in serve("--backend", backend, "--project", machine.cwd, config=mcp_config(mine=server)).tools()


def test_a_server_that_is_not_installed_is_told_of_the_setup(serve, backend):
    box = serve("--backend", backend, config=mcp_config(mine={"command": "mcp-server-nowhere"}))
    box.tools()
    assert "`extra_pip` or `setup`" in box.status()["servers"][0]["error"]


def test_a_tool_called_without_its_prefix_is_given_its_name(serve):
    box = serve(config=mcp_config(git=scripted_server(tools=["git_status"])))
    box.tools()
    with pytest.raises(MCPError, match=r"Did you mean git__git_status\?"):
        box.call("git_status")


def test_following_a_hint_takes_nothing_from_the_file(serve, backend, machine):
    for name in ("first", "second"):
        write_file(machine.home / name / f"{name}-tool", f"#!/bin/sh\necho {name}")
    env = {"PATH": f"{machine.home}/first:{machine.home}/second:/usr/bin:/bin"}
    config = f'[sandbox]\nbackend = "{backend}"\nread_only = ["~/first"]'
    with serve(config=config, env=env) as box:
        (hint,) = hints(box.call("bash", command="second-tool 2>&1 | tail -n 5"))
    flags = hint.split("or pass `")[1].split("`")[0].split()
    assert serve(*flags, config=config, env=env).sh("first-tool; second-tool") == "first\nsecond\n"


def test_a_failing_server_is_not_blamed_for_one_whose_name_starts_alike(serve):
    box = serve(config="".join(f'[mcp.{name}]\ncommand = "no-{name}-here"\n' for name in ("github", "git")))
    for name in ("git", "github"):
        for tool in ("status", "abcdef", "abcdef12"):
            assert f"no-{name}-here" in box.call(f"{name}__{tool}").text


def test_a_command_beside_an_unread_file_says_so(cli, machine):
    write_file(machine.cwd / "napbox.toml")
    assert "--config napbox.toml" in cli("skills", "list").stderr
    assert cli("skills", "list", "--config", "napbox.toml").stderr == ""
