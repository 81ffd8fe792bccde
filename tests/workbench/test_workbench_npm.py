"""npm 12, which by default skips install scripts and refuses URLs and git, beside the npm of the tests' Node."""

import io
import json
import os
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import CHECKOUT
from harness.node import require_node
from harness.support import locked
from harness.workbench import create, done, refused, with_installers

# The first test may fetch Node.
pytestmark = pytest.mark.timeout(900)
NPM_12 = "12.2.3"


@pytest.fixture
def with_npm_12(serve):
    folder, node = CHECKOUT / f"target/npm-{NPM_12}", require_node()
    with locked(CHECKOUT / f"target/npm-{NPM_12}.lock"):
        if not (folder / "package-lock.json").exists():
            install = ["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", f"npm@{NPM_12}"]
            subprocess.run(install, env=os.environ | {"PATH": node.search_path}, check=True)

    def start(**posture):
        options = with_installers(more_toolchains=[folder], **posture)
        return serve(config=options["config"], env={"PATH": f"{folder}/node_modules/.bin:{options['env']['PATH']}"})

    return start


@pytest.fixture
def package_url(tmp_path):
    """Of a package whose install script makes the file `built`."""
    manifest = json.dumps({"name": "native", "version": "1.0.0", "scripts": {"install": "touch built"}}).encode()
    (entry := tarfile.TarInfo("package/package.json")).size = len(manifest)
    (served := tmp_path / "served").mkdir()
    with tarfile.open(served / "native.tgz", "w:gz") as archive:
        archive.addfile(entry, io.BytesIO(manifest))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/native.tgz"
        server.shutdown()


def project(box, name, source, **more):
    return create(box, name, {"package.json": json.dumps({"dependencies": {"native": source}, **more})})


def test_a_packages_script_runs_exactly_if_the_operator_allows_it(with_npm_12, package_url):
    box = with_npm_12()
    package = project(box, "demo", package_url) / "node_modules/native"
    assert f"npm {NPM_12}" in json.dumps(done(box, "code_project_deps_install", name="demo"))
    assert package.is_dir() and not (package / "built").exists()
    done(with_npm_12(install_scripts=True), "code_project_deps_install", name="demo")
    assert (package / "built").exists()


def test_a_manifests_own_list_holds_and_skips_nothing_silently(with_npm_12, package_url):
    box = with_npm_12(install_scripts=True)
    package = project(box, "denied", package_url, allowScripts={package_url: False}) / "node_modules/native"
    done(box, "code_project_deps_install", name="denied")
    assert package.is_dir() and not (package / "built").exists()
    project(box, "unlisted", package_url, allowScripts={"other": True})
    assert "allowScripts" in refused(box, "install_failed", "code_project_deps_install", name="unlisted")


def test_a_package_from_git_needs_install_scripts(with_npm_12, package_url):
    closed, opened = with_npm_12(), with_npm_12(install_scripts=True)
    project(closed, "demo", f"git+{package_url.removesuffix('.tgz')}.git")
    advice = "needs the operator's `install_scripts`"
    assert advice in refused(closed, "install_failed", "code_project_deps_install", name="demo")
    # The server has no repository, so git's own failure shows that it was run.
    said = refused(opened, "install_failed", "code_project_deps_install", name="demo")
    assert advice not in said and "ls-remote" in said
