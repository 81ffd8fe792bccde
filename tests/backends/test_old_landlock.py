"""`local` on Linux 5.13 to 5.18, whose Landlock lets no file move to another folder."""

import subprocess

import pytest

from harness import BINARY, require, require_backend
from harness.servers import FIXTURES

MOVE = "mkdir -p folder; touch file; ln file folder/"


@pytest.fixture
def old_kernel(machine):
    """The variables of a napbox that meets such a kernel, and no bubblewrap."""
    require_backend("local")
    with BINARY.open("rb") as program:
        require(b"/ld-" in program.read(4096), "needs a dynamically linked napbox")
    library = machine.scratch_file(".so")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, FIXTURES / "first_landlock.c", "-ldl"], check=True)
    return {"LD_PRELOAD": library, "PATH": machine.cwd}


def test_auto_passes_it_over_and_by_name_it_runs_with_a_hint(serve, old_kernel):
    refusal = serve(env=old_kernel).call("bash", command="true")
    assert refusal.is_error and "before Linux 5.19" in refusal.text and "naming `local`" in refusal.text

    named = serve("--backend", "local", env=old_kernel)
    failed = named.call("bash", command=MOVE)
    assert "cross-device link" in failed.data["stderr"] and "Hint: before Linux 5.19" in failed.text
    named.sh("mv file folder/")
    named.close()
    assert serve(env=old_kernel).sh("ls folder") == "file\n"


def test_a_newer_kernel_moves_files_and_gives_no_such_hint(serve):
    require_backend("local")
    box = serve("--backend", "local")
    box.sh(MOVE)
    assert "5.19" not in box.call("bash", command="echo Invalid cross-device link >&2; false").text
