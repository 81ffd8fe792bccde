"""What is Docker's own, on the real engine. `test_contract` has the rest."""

import ipaddress
import json
import os
import shutil
import signal
import socket
import subprocess
import tarfile
from contextlib import ExitStack, contextmanager

import pytest

from harness import BINARY, wait_until, write_skill
from harness.registries import ROOT_FILES, scripted_registry
from harness.rest import Api
from harness.rigs import BUSYBOX, DOCKER_HOST, DOCKER_SOCKET, docker
from harness.sandboxes import succeeds, write_file
from harness.sites import DockerSite
from harness.terminal import on_a_terminal


@pytest.fixture
def site(machine):
    return DockerSite(machine)


def image_of(site, *changes, files=ROOT_FILES):
    docker("import", *(f"--change={change}" for change in changes), files, name := f"napbox-test/{site.mark}")
    return name


def inspect(box):
    return json.loads(docker("inspect", box.status()["sandbox_id"]))[0]


@contextmanager
def started(command, **options):
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_defaults_are_closed_and_the_limits_are_the_engines(site, serve):
    limits = {"memory": "64MiB", "cpus": 0.5, "pids": 40, "env": {"KEY": "hush"}}
    box = serve(config=site.config(sandbox=limits))
    assert box.sh("grep -E 'CapEff|NoNewPrivs' /proc/self/status").split()[1::2] == ["0" * 16, "1"]
    assert box.sh("ls /sys/class/net") == "lo\n"
    container = inspect(box)
    settings = container["HostConfig"]
    assert (settings["Memory"], settings["NanoCpus"], settings["PidsLimit"]) == (64 << 20, 500_000_000, 40)
    assert (
        not settings["PortBindings"] and settings["LogConfig"]["Type"] == "none" and "hush" not in json.dumps(container)
    )
    assert all(box.status()["enforced"][name] for name in ("network", "memory", "cpu", "processes"))

    hog = box.call("bash", command="echo kept > file; python3 -c 'b\"x\" * (1 << 30)'")
    assert hog.data["exit_code"] == 137 and "out of memory: the sandbox has 64 MiB" in hog.text
    assert box.sh("cat file") == "kept\n"

    opened = {"network": "open", "docker": {"cap_add": ["CHOWN"], "no_new_privileges": False, "runtime": "runc"}}
    other = serve("--workspace", "other", config=site.config(sandbox=opened))
    assert "eth0" in other.sh("ls /sys/class/net") and succeeds(other, "touch /tmp/a && chown 5 /tmp/a")


def test_a_gateway_that_runs_out_of_memory_is_an_honest_error(site, serve):
    box = serve(config=site.config(sandbox={"memory": "12MiB"}))
    box.sh("echo kept > file")
    lost = box.call("write", file_path="large", content="x" * (15 << 20))
    assert lost.is_error and "outcome is unknown" in lost.text
    after = box.call("bash", command="cat file")
    assert after.data["stdout"] == "kept\n" and "going over `memory`" in after.text


@pytest.mark.parametrize("storage", ["bind", "volume"])
def test_the_workdir_and_the_home_start_empty_whatever_the_image_has_there(site, cli, tmp_path, storage):
    with tarfile.open(files := shutil.copy(ROOT_FILES, tmp_path), "a") as image:
        for name in ("workspace/theirs", "home/agent/theirs"):
            image.addfile(tarfile.TarInfo(name))
    config = site.config(sandbox={"image": image_of(site, files=files), "docker": {"storage": storage}})
    done = cli("exec", "--", "sh", "-c", "touch own; ls; ls ~", config=config)
    assert done.stdout == "own\n", done.stderr


def test_an_images_volume_that_would_lose_files_is_refused(site, cli):
    config = site.config(sandbox={"image": image_of(site, "VOLUME /workspace/data")})
    assert "`VOLUME /workspace/data`" in cli("exec", "--", "true", config=config).stderr


def test_what_is_mounted_in_a_read_only_folder_is_read_only_or_hidden(site, cli, tmp_path):
    shown, hidden = tmp_path / "shared/a disk", tmp_path / "shared/private/disk"
    with ExitStack() as mounts:
        for point in (shown, hidden):
            point.mkdir(parents=True)
            subprocess.run(["mount", "-t", "tmpfs", "none", point], check=True)
            mounts.callback(subprocess.run, ["umount", "--lazy", point], check=True)
            (point / "file").write_text("text\n")
        config = site.config(sandbox={"read_only": [str(tmp_path / "shared")], "hide": [str(hidden.parent)]})
        script = f"cd {tmp_path}/shared; find . -type f; touch 'a disk/new' 2>/dev/null || echo sealed"
        done = cli("exec", "--", "sh", "-c", script, config=config)
    assert done.stdout == "./a disk/file\nsealed\n", done.stderr


def test_an_image_keeps_its_variables_and_loses_its_entrypoint(site, serve):
    changes = ['ENTRYPOINT ["false"]', 'CMD ["x"]', "USER 1234", "ENV PATH=/opt/bin:/bin OWN=1", "WORKDIR /absent"]
    image = image_of(site, *changes)
    box = serve(config=site.config(sandbox={"image": image}))
    assert (
        box.sh("echo $0 $OWN $PATH; id -u")
        == f"sh 1 /home/agent/.local/bin:/opt/bin:/bin:/.napbox/bin\n{os.getuid()}\n"
    )
    assert f"the image {image} lacks `python3`" in box.call("bash", command="python3").text
    in_volume = serve(
        "--workspace", "other", config=site.config(sandbox={"image": image, "docker": {"storage": "volume"}})
    )
    assert in_volume.sh("touch a ~/b; id -u") == "1234\n"
    named = serve("--workspace", "named", config=site.config(sandbox={"user": "app"}))
    assert named.sh("touch a ~/b; id -un") == "app\n"


def test_an_image_without_a_shell_has_file_tools_and_servers(site, serve, tmp_path):
    with tarfile.open(tmp_path / "root.tar", "w") as archive:
        archive.add(write_file(tmp_path / "none.json", '{"mcpServers": {}}'), "none.json")
    # The gateway by itself is the one MCP server that needs nothing.
    inner = {"command": "napbox-gateway", "args": ["--mcp-config", "/none.json"]}
    box = serve(
        config=site.config(sandbox={"image": image_of(site, files=tmp_path / "root.tar")}, mcp={"inner": inner})
    )
    assert not box.call("write", file_path="a.txt", content="needle").is_error
    assert "a.txt" in box.call("grep", pattern="needle").text
    box.tools()
    assert [server["state"] for server in box.status()["servers"]] == ["running"]
    refusal = box.call("bash", command="true")
    assert refusal.is_error and "sh" in refusal.text


def test_host_folders_appear_and_their_files_belong_to_the_user(site, machine, tmp_path):
    project, user = write_file(machine.cwd / "own.txt", "own").parent, 4321
    write_file(tmp_path / "data/in.txt", "data")
    write_file(tmp_path / "tools/bin/tool", "#!/bin/sh\necho tool")
    sandbox = {"project": ".", "mounts": ["../data:ro"], "read_only": ["../tools"]}
    write_file(project / "napbox.toml", 'state_dir = "state"\n' + site.config(sandbox=sandbox))
    script = "cat own.txt /workspace/data/in.txt; tool; ls -A state; touch made ~/made; "
    script += "! touch /workspace/data/new && rm napbox.toml"
    for path in (tmp_path, *tmp_path.parents):
        path.chmod(path.stat().st_mode | 0o001)
    subprocess.run(["chown", "-R", str(user), project], check=True)
    program = shutil.copy(BINARY, tmp_path)
    for command in [["approve"], ["exec", "--", "sh", "-c", script]]:
        ran = subprocess.run(
            [program, "--config", "napbox.toml", *command],
            env={"PATH": f"{tmp_path}/tools/bin:/bin", "HOME": str(project)},
            user=user,
            group=user,
            extra_groups=[DOCKER_SOCKET.stat().st_gid],
            cwd=project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert (project / "napbox.toml").exists()
    assert (ran.returncode, ran.stdout) == (0, "owndatatool\n"), ran.stderr
    assert {path.lstat().st_uid for path in project.rglob("*")} == {user} and (project / "made").exists()


@pytest.fixture
def registry(site, tmp_path):
    """The host of a registry that stops halfway through its layer until the file `go` exists."""
    with scripted_registry("docker/dockerd", tmp_path, site.mark) as host:
        yield host


def test_a_missing_image_is_pulled_with_progress_after_the_handshake(site, registry, serve, tmp_path):
    box, reports = serve("--prewarm", config=site.config(sandbox={"image": f"{registry}/slow"})), []
    assert "bash" in box.tools() and box.status()["state"] == "waking"
    call = box.start("bash", command="cat /mark", on_progress=lambda *report: reports.append(report[2]))
    wait_until(lambda: any("Pulling the image" in report and " MB" in report for report in reports), "progress")
    (tmp_path / "go").touch()
    assert call.result().data["stdout"] == site.mark

    absent = serve("--workspace", "other", config=site.config(sandbox={"image": f"{registry}/absent"}))
    assert "could not pull the image" in absent.call("bash", command="true").text


def test_a_pull_has_a_bar_on_a_terminal(site, registry, machine, tmp_path):
    config = site.config(sandbox={"image": f"{registry}/slow"})
    with on_a_terminal(machine, "exec", "--", "cat", "/mark", config=config) as terminal:
        terminal.wait_for("Pulling the image", " MB", "%")
        (tmp_path / "go").touch()
        assert terminal.finish() == (0, site.mark)


def test_each_wake_takes_the_configured_image_and_keeps_the_files(site, cli):
    def run(image, script):
        return cli("exec", "--", "/bin/sh", "-c", script, config=site.config(sandbox={"image": image})).stdout

    assert run(image_of(site, "ENV FLAVOUR=first"), "echo $FLAVOUR | tee kept") == "first\n"
    assert run(BUSYBOX, "cat kept; echo ${FLAVOUR:-second}") == "first\nsecond\n"


def test_a_wake_without_an_image_takes_the_last_one_that_worked(site, cli, serve):
    del site.sandbox["image"]

    def run(*flags, **sandbox):
        return cli("exec", *flags, "--", "sh", "-c", "echo $FLAVOUR", config=site.config(sandbox=sandbox)).stdout

    image = image_of(site, "ENV FLAVOUR=own")
    assert run("--image", BUSYBOX) == "\n" and run("--image", image) == "own\n"
    assert run("--image", "127.0.0.1:1/typo") == ""
    assert run(backend="auto") == "own\n" and cli("doctor", config=site.config()).returncode == 0
    assert cli("workspace", "fork", "copy", config=site.config()).returncode == 0
    assert run("--workspace", "copy") == "own\n"

    box = serve(config=site.config(sandbox={"prepare": ["echo $FLAVOUR > prepared"]}))
    assert box.sh("cat prepared") == "own\n" and f"the image {image} lacks" in box.call("bash", command="node").text


def test_the_engine_is_found_by_variable_or_context_and_auto_takes_it_for_an_image(site, cli, machine):
    def run(**env):
        return cli("exec", "--image", BUSYBOX, "--", "echo", "ran", env=env)

    assert run(DOCKER_HOST=DOCKER_HOST).stdout == "ran\n"
    assert "no Docker engine listens" in run().stderr and "ssh -L" in run(DOCKER_HOST="ssh://nobody").stderr
    own = machine.environment({"DOCKER_HOST": None})
    for arguments in (["create", "rig", "--docker", f"host={DOCKER_HOST}"], ["use", "rig"]):
        subprocess.run(["docker", "context", *arguments], env=own, check=True, capture_output=True)
    assert run(DOCKER_HOST=None).stdout == "ran\n"
    assert 'no Docker context "typo"' in run(DOCKER_HOST=None, DOCKER_CONTEXT="typo").stderr
    cli("exec", "--workspace", "plain", "--", "true")
    moved = cli("exec", "--workspace", "plain", "--image", BUSYBOX, "--", "true", env={"DOCKER_HOST": DOCKER_HOST})
    assert "first woke on" in moved.stderr and "to run on `docker`, a new workspace" in moved.stderr
    doctor = cli("doctor", "--json", config=site.config())
    assert doctor.returncode == 0 and json.loads(doctor.stdout)["selected"] == "docker" and site.kept() == []


def test_a_tcp_address_without_a_port_has_dockers(site, cli):
    # The port is fixed, so the address is this process's own.
    host = ipaddress.ip_address("127.64.0.0") + os.getpid()
    with started(["socat", f"TCP-LISTEN:2375,bind={host},fork,reuseaddr", f"UNIX-CONNECT:{DOCKER_SOCKET}"]):
        wait_until(lambda: socket.socket().connect_ex((str(host), 2375)) == 0, "the relay")
        done = cli("exec", "--", "echo", "hi", config=site.config(sandbox={"docker": {"host": f"tcp://{host}"}}))
    assert done.stdout == "hi\n", done.stderr


def test_over_the_network_files_live_in_volumes_and_a_silent_host_loses_its_lease(site, serve, cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with started(["socat", f"TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr", f"UNIX-CONNECT:{DOCKER_SOCKET}"]):
        wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0, "the relay")
        config = site.config(sandbox={"lease": "6s", "docker": {"host": f"tcp://127.0.0.1:{port}"}})
        assert (
            "cannot be given `project`"
            in cli("exec", "--project", tmp_path / "cwd", "--", "true", config=config).stderr
        )
        box = serve(config=config)
        assert box.sh("sleep 7; echo kept > file; ls /sys/class/net") == "lo\n" and len(site.volumes()) == 2
        os.kill(box.pid, signal.SIGSTOP)
        try:
            wait_until(lambda: not site.containers(), "the lease to run out")
        finally:
            os.kill(box.pid, signal.SIGCONT)
        wait_until(lambda: box.status()["state"] == "asleep", "the loss to be seen")
        assert box.sh("cat file") == "kept\n"


def test_an_engine_that_cannot_see_the_state_directory_gets_volumes(site, machine):
    """napbox has mounts of its own, as it would in a container."""
    machine.state_dir.mkdir()
    script = f'mount -t tmpfs none {machine.state_dir} && "$@" touch file && "$@" ls'
    command = ["unshare", "--mount", "sh", "-c", script, "-", *machine.command("exec", "--", config=site.config())]
    ran = subprocess.run(command, env=machine.environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ran.stdout == "file\n" and len(site.volumes()) == 2, ran.stderr


def test_what_cannot_be_honoured_is_refused_and_leaves_nothing(site, cli, tmp_path):
    cli("gateway", "--output", other := tmp_path / "gateway")
    other.write_bytes(other.read_bytes()[:18] + bytes([243, 0]) + other.read_bytes()[20:])
    for sandbox, said in [
        ({"gateway": str(other)}, "the gateway is built for riscv64"),
        ({"docker": {"runtime": "absent"}}, "runtime"),
        ({"user": "nobody-here"}, "nobody-here"),
        ({"user": "5", "docker": {"storage": "bind"}}, 'use "volume"'),
        ({"backend": "local"}, "`local` cannot honour `image`"),
    ]:
        refused = cli("exec", "--", "true", config=site.config(sandbox=sandbox))
        assert refused.returncode == 1 and said in refused.stderr and site.containers() == [], refused.stderr
    assert cli("workspace", "destroy", config=site.config()).returncode == 0 and site.kept() == []


def test_only_napboxs_own_leftovers_with_a_dead_owner_are_swept(site, serve):
    living = serve("--workspace", "living", config=site.config())
    living.sh("true")
    owner = inspect(living)["Config"]["Labels"]["napbox.owner"]
    labels = {
        "dead": [f"napbox.owner={owner}1"],
        "descendant": [f"napbox.owner={owner}1"],
        "overdue": ["napbox.owner=elsewhere.1.1", "napbox.start-by=1"],
        "starting": [f"napbox.owner={owner}"],
        "elsewhere": ["napbox.owner=elsewhere.1.1", f"napbox.start-by={1 << 40}"],
        "strangers": ["napbox.start-by=1"],
    }
    for name, own in labels.items():
        named = f"napbox.container={'dead' if name == 'descendant' else name}-{site.mark}"
        flags = [f"--label={label}" for label in [f"test={site.mark}", named, *own]]
        docker("create", f"--name={name}-{site.mark}", *flags, BUSYBOX, "true")
    serve(config=site.config()).sh("true")
    left = sorted(name.partition("-")[0] for name in site.containers())
    assert (
        left == ["descendant", "elsewhere", "napbox", "napbox", "starting", "strangers"]
        and living.status()["state"] == "awake"
    )


def test_the_ready_sandboxes_of_a_killed_server_are_removed(machine, http, cli):
    site = DockerSite(machine, "volume")
    server = http(config=site.config(pool={"size": 2}))
    wait_until(lambda: len(site.running()) == 2, "the pool to fill")
    server.stop(signal.SIGKILL)
    wait_until(lambda: not site.containers(), "the containers to end")
    assert site.volumes() and cli("workspace", "prune", config=site.config()).returncode == 0
    assert site.kept() == [] and not list(machine.state_dir.glob("spares/*"))


def test_a_full_volume_keeps_what_it_cannot_take_and_goes_on_working(machine, http):
    site = DockerSite(machine, "volume")
    chat = Api(http(config=site.config(workspace={"context_files": ["RULES.md"]})))["chat"]
    chat("POST", "initialize")
    chat("POST", "close")
    # The same volume, with little room.
    (workdir,) = (name for name in site.volumes() if name.endswith("workdir"))
    labels = json.loads(docker("volume", "inspect", workdir))[0]["Labels"]
    docker("volume", "rm", workdir)
    small = ["--opt=type=tmpfs", "--opt=device=tmpfs", "--opt=o=size=2m"]
    docker("volume", "create", *small, *(f"--label={name}={value}" for name, value in labels.items()), workdir)

    chat.sh("head -c 1500k /dev/zero > hog")
    chat("PUT", "files/fits", content=bytes(1 << 20))
    told = chat.ask("tools/call", name="bash", arguments={"command": "ls"})["structuredContent"]
    assert told["stdout"] == "hog\n" and "did not take an upload" in told["notice"]
    assert chat.refusal("GET", "files/fits")[0] == 409
    chat.sh("rm hog")
    assert chat.sh("wc -c < fits") == f"{1 << 20}\n"
    chat("PUT", "files/never", content=bytes(3 << 20))
    assert chat("DELETE", "files/never")["removed"]

    for _ in range(2):
        chat("PUT", "files/RULES.md", content=b"first\n")
        assert chat.sh("cat RULES.md; echo edited > RULES.md") == "first\n"


def test_an_engine_that_is_away_or_renamed_loses_nothing(machine, serve, cli, tmp_path):
    site, skills = DockerSite(machine, "volume"), {"paths": [str(write_skill(tmp_path / "skills", "greet"))]}
    box = serve(config=site.config(skills=skills))
    box.sh("touch file; echo Edited. >> skills/greet/SKILL.md")
    box.kill()
    (tmp_path / "alias.sock").symlink_to(DOCKER_SOCKET)
    renamed = site.config(skills=skills, sandbox={"docker": {"host": f"unix://{tmp_path}/alias.sock"}})
    assert cli("workspace", "export", tmp_path / "export", config=renamed).returncode == 0
    assert cli("exec", "--", "touch", "later", config=renamed).returncode == 0

    (tmp_path / "alias.sock").unlink()
    for command in (["destroy"], ["import", tmp_path / "export"]):
        assert "no Docker engine listens" in cli("workspace", *command, config=renamed).stderr
    after = serve(config=site.config(skills=skills)).call(
        "bash", command="ls file later; tail -1 skills/greet/SKILL.md"
    )
    assert after.data["stdout"] == "file\nlater\nEdited.\n" and "lost" not in after.text


def test_two_processes_wake_one_workspace_together_and_a_failed_start_leaves_no_volume(site, serve, cli):
    assert cli("exec", "--", "true", config=site.config(sandbox={"user": "nobody-here"})).returncode == 1
    assert site.volumes()
    calls = [serve(config=site.config()).start("bash", command="echo ran") for _ in range(2)]
    assert [call.result().data["stdout"] for call in calls] == ["ran\n"] * 2 and site.volumes() == []


def test_a_hidden_folder_is_covered_by_no_tmpfs_and_shows_only_what_is_mounted_in_it(site, serve, machine):
    """Podman fills a tmpfs with what it covers."""
    private = machine.cwd / "private"
    for name in ("key", "inner/shown", "deep/single"):
        write_file(private / name, "text\n")
    sandbox = {"hide": [str(private)], "read_only": [str(private / "inner"), str(private / "deep/single")]}
    box = serve("--project", ".", config=site.config(sandbox=sandbox))
    found = box.sh(f"cd {private}; find . -type f -size +0 | sort; touch new 2>/dev/null || echo sealed")
    assert found == "./deep/single\n./inner/shown\nsealed\n"
    (container,) = json.loads(docker("inspect", box.status()["sandbox_id"]))
    assert "tmpfs" not in {mount["Type"] for mount in container["Mounts"]}
