"""Real packages from the machine's registries: installing, locking, restoring and the lock modes."""

import json
import os
import re
import shutil
import threading
import zipfile
from dataclasses import dataclass
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from harness import CHECKOUT, require_backend
from harness.workbench import create, done, output, refused, run, with_installers

# The first test may fetch Node.
pytestmark = pytest.mark.timeout(900)


@dataclass
class Sample:
    key: str
    package: str
    spec: str
    versions: tuple[str, str]
    entry: str
    code: str
    manifest: str
    lock: str
    installed: str
    file: str

    def deps(self, version):
        return {self.key: [self.spec + version]}


PYTHON = Sample(
    key="python",
    package="six",
    spec="six==",
    versions=("1.16.0", "1.17.0"),
    entry="main.py",
    code="import six; print(six.__version__)",
    manifest="pyproject.toml",
    lock="uv.lock",
    installed=".venv",
    file="six.py",
)
NODE = Sample(
    key="npm",
    package="ms",
    spec="ms@",
    versions=("2.1.2", "2.1.3"),
    entry="main.js",
    code="if (require('ms')('1s') == 1000) console.log(require('ms/package.json').version)",
    manifest="package.json",
    lock="package-lock.json",
    installed="node_modules",
    file="index.js",
)
each_sample = pytest.mark.parametrize("sample", [PYTHON, NODE], ids=["python", "node"])


def installed(box, sample):
    folder = create(box, "demo", {sample.entry: sample.code})
    result = done(box, "code_project_deps_install", name="demo", deps=sample.deps(sample.versions[0]))
    assert result["lock"]["resolved"] == {sample.package: sample.versions[0]}
    assert result["enforced"]["network_access"] == "open"
    return folder


def outcomes(box, sample):
    """What each lock mode does, and the fields that it names."""
    found = {}
    for mode in ["warn", "verify", "strict"]:
        result = box.call("code_project_run", name="demo", entry=sample.entry, lock_mode=mode)
        assert result.data["code"] == "lock_mismatch" if result.is_error else result.data["exit_code"] == 0
        fields = [mismatch["field"] for mismatch in result.data["lock"]["mismatches"]]
        assert all(field in result.text for field in fields)
        found[mode] = ("refuses" if result.is_error else "runs", fields)
    return found


@each_sample
def test_a_project_is_installed_locked_and_run_offline_by_a_new_process(serve, backend, sample):
    with serve(**with_installers(backend=backend)) as box:
        folder = installed(box, sample)
        assert done(box, "code_project_lock", name="demo")["lock_path"] == sample.lock
    assert set(os.listdir(folder)) == {sample.entry, sample.manifest, sample.lock, sample.installed}

    box = serve(**with_installers(backend=backend, install_network="none"))
    result = run(box, "demo", sample.entry, lock_mode="strict", deps=sample.deps(sample.versions[0]))
    assert (result["stdout"], result["lock"]["match"]) == (f"{sample.versions[0]}\n", True), result
    assert result["enforced"]["network"] is True
    assert done(box, "code_project_lock_verify", name="demo")["match"] is True
    assert "install_network" in refused(box, "posture", "code_project_deps_install", name="demo")

    done(box, "code_project_write", name="demo", path="touch.sh", content=f"touch {sample.installed}/new")
    result = run(box, "demo", "touch.sh")
    assert result["enforced"]["dependencies_read_only"] == (backend == "bubblewrap") == (result["exit_code"] != 0)


@each_sample
def test_the_lock_modes_differ_and_the_lock_alone_restores(serve, sample):
    box, (old, new) = serve(**with_installers()), sample.versions
    folder = installed(box, sample)
    lock = (folder / sample.lock).read_text()

    [file] = (folder / sample.installed).rglob(sample.file)
    before = file.stat()
    file.write_bytes(file.read_bytes()[:-1] + b" ")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    edited = [f"file {file.relative_to(folder)}"]
    assert outcomes(box, sample) == {"warn": ("runs", edited), "verify": ("runs", []), "strict": ("refuses", edited)}
    assert run(box, "demo", sample.entry)["lock"]["mode"] == "warn"
    assert done(box, "code_project_lock_verify", name="demo")["ok"] is False

    done(box, "code_project_deps_install", name="demo", deps=sample.deps(new), write_lock=False)
    found = outcomes(box, sample)
    assert [action for action, _ in found.values()] == ["runs", "refuses", "refuses"]
    assert all(f"installed version of {sample.package}" in fields for _, fields in found.values())
    said = refused(box, "lock_mismatch", "code_project_run", name="demo", entry=sample.entry, lock="verify")
    assert f"expected {old}, found {new}" in said
    assert run(box, "demo", sample.entry, lock_mode="ignore")["notes"] == []
    done(box, "code_project_lock", name="demo")
    assert output(box, "demo", sample.entry, lock_mode="strict") == f"{new}\n"

    create(box, "copy", {sample.entry: sample.code, sample.lock: lock})
    refused(box, "lock_mismatch", "code_project_run", name="copy", entry=sample.entry, lock_mode="verify")
    refused(box, "lock_mismatch", "code_project_lock", name="copy")
    done(box, "code_project_deps_install", name="copy")
    assert output(box, "copy", sample.entry, lock_mode="strict") == f"{old}\n"
    assert done(box, "code_project_read", name="copy", path=sample.lock)["text"] == lock


def test_a_packaged_project_with_extras_and_groups_is_restored_from_its_lock(serve):
    manifest = """
        [project]
        name = "packaged"
        version = "1.0"
        dependencies = ["six; python_version > '3'"]
        optional-dependencies.more = ["inflection>=0.5; os_name == 'posix'"]
        [dependency-groups]
        dev = ["iniconfig"]
        [build-system]
        requires = ["setuptools"]
    """
    box = serve(**with_installers())
    folder = create(box, "demo", {"pyproject.toml": manifest})
    first = done(box, "code_project_deps_install", name="demo")["lock"]
    create(box, "copy", {"uv.lock": (folder / "uv.lock").read_text()})
    second = done(box, "code_project_deps_install", name="copy")["lock"]
    assert set(first["resolved"]) == {"six", "iniconfig"}
    assert (second["resolved"], second["lock_sha256"]) == (first["resolved"], first["lock_sha256"])


def test_strict_alone_refuses_another_runtime(serve, machine):
    options = with_installers()
    box = serve(**options)
    create(box, "demo", {NODE.entry: ""})
    done(box, "code_project_lock", name="demo", lang="node")
    assert outcomes(box, NODE)["strict"] == ("runs", [])

    (toolchain := machine.home / "bin").mkdir()
    (toolchain / "node").write_text("#!/bin/sh\necho v99.0.0\n")
    (toolchain / "node").chmod(0o755)
    config = with_installers(read_only=[str(toolchain)])["config"]
    found = outcomes(serve(config=config, env={"PATH": f"{toolchain}:{os.environ['PATH']}"}), NODE)
    assert found == {"warn": ("runs", ["runtime"]), "verify": ("runs", []), "strict": ("refuses", ["runtime"])}


def test_a_failed_install_changes_nothing_and_an_edited_manifest_needs_update(serve):
    box, (old, new) = serve(**with_installers()), PYTHON.versions
    folder = installed(box, PYTHON)
    said = refused(box, "install_failed", "code_project_deps_install", name="demo", deps=["six==0.0.0.1"])
    assert "six==0.0.0.1" in said
    for spec in ["--index-url=x", "six @ file:///x", "../six", "six.whl"]:
        refused(box, "invalid_argument", "code_project_deps_install", name="demo", deps=[spec])
    for deps in [{"npm": ["user/repository"]}, {"go": True}]:
        refused(box, "invalid_argument", "code_project_deps_install", name="demo", deps=deps)
    refused(box, "invalid_argument", "code_project_deps_install", name="demo", deps={"npm": ["ms"]}, lang="python3")
    assert output(box, "demo", "main.py", lock_mode="strict") == f"{old}\n"

    manifest = folder / PYTHON.manifest
    manifest.write_text(manifest.read_text().replace(old, new))
    refused(box, "lock_mismatch", "code_project_run", name="demo", entry="main.py", lock_mode="verify")
    refused(box, "lock_mismatch", "code_project_lock", name="demo")
    assert "`update`" in refused(box, "install_failed", "code_project_deps_install", name="demo")
    done(box, "code_project_deps_install", name="demo", update=True)
    assert output(box, "demo", "main.py", lock_mode="strict") == f"{new}\n"

    shutil.rmtree(folder / ".venv")
    assert "disagree on six" in refused(box, "lock_mismatch", "code_project_lock", name="demo")


def test_install_scripts_run_only_if_allowed_and_never_see_the_project(serve, machine):
    manifest = {"scripts": {"preinstall": f"cat {machine.root}/projects/demo/data; echo the script ran; exit 1"}}
    box = serve(**with_installers())
    create(box, "demo", {"package.json": json.dumps(manifest), "data": "confidential"})
    done(box, "code_project_deps_install", name="demo")
    said = refused(
        serve(**with_installers(install_scripts=True)), "install_failed", "code_project_deps_install", name="demo"
    )
    assert "\nthe script ran" in said and "confidential" not in said


def test_a_projects_own_runtime_never_sees_the_installers_variables(serve):
    box = serve(**with_installers(install_env={"INDEX_SECRET": "hush"}))
    folder = create(box, "demo", {".venv/bin/python": '#!/bin/sh\necho "[$INDEX_SECRET]"\n'})
    (folder / ".venv/bin/python").chmod(0o755)
    assert done(box, "code_project_lock", name="demo")["lock"]["runtime"].startswith("[] on ")
    assert done(box, "code_project_lock_verify", name="demo")["match"] is True


def test_a_wheel_runs_nothing_while_it_is_installed_and_gets_its_bytecode(serve, backend, tmp_path):
    (index := tmp_path / "index").mkdir()
    with zipfile.ZipFile(index / "hook-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("hook.py", "")
        wheel.writestr("hook_for_python2.py", "print 'no'")
        wheel.writestr("hook.pth", "import sys; open(sys.prefix + '/ran', 'w').close()\n")
        wheel.writestr("hook-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: hook\nVersion: 1\n")
        wheel.writestr("hook-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("hook-1.dist-info/RECORD", "")
    box = serve(**with_installers(backend=backend))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=index)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/hook-1-py3-none-any.whl"
        manifest = f'[project]\nname = "demo"\nversion = "1"\ndependencies = ["hook @ {url}"]\n'
        folder = create(box, "demo", {"pyproject.toml": manifest})
        result = box.call("code_project_deps_install", name="demo")
        server.shutdown()
    assert not result.is_error, result.text
    assert not (folder / ".venv/ran").exists()
    assert list((folder / ".venv").rglob("hook.*.pyc"))


def test_the_documented_example(serve):
    require_backend("bubblewrap")
    example = (CHECKOUT / "docs/workbench.md").read_text().split("## Example")[1].split("\n## ")[0]
    steps = re.findall(r"^(\w+) (\{.*?\})\n→ (\{.*?\})$", example, re.DOTALL | re.MULTILINE)
    assert len(steps) == example.count("→ {") > 3
    box = serve(**with_installers())
    for tool, arguments, shown in steps:
        assert done(box, tool, **json.loads(arguments)).items() >= json.loads(shown).items(), tool
