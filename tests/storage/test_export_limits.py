"""Whatever exports also imports, as root and as anyone else."""

import pytest

from harness.accounts import ACCOUNTS, machine_of
from harness.rest import Api

LIST = r"find . -mindepth 1 -printf '%y %p %l\0' -type f -printf '%s\0' | sort -z | sha256sum"


@pytest.fixture(params=ACCOUNTS)
def machine(request):
    yield from machine_of(request.param)


@pytest.fixture
def api(http):
    return Api(http())


def copy(api):
    exported = api["first"].send("GET", "export")
    assert exported.status_code == 200, exported.text
    api["second"]("POST", "import", content=exported.content)


def python(script):
    return f"/usr/bin/python3 - <<'EOF'\nimport os\n{script}\nEOF"


def nest(levels, name):
    return f"for _ in range({levels}): os.mkdir({name}); os.chdir({name})\n"


TREES = {
    "longest paths": nest(198, "'n' * 255") + "for n in range(100): os.symlink('t' * 4095, f'{n:0255}')",
    "odd names": r"""
for name in [b'a\\', b'\\', b'a\nb', b'\xff' * 255, b' ', b'-', b'...', b'._a', b'C:', b'__MACOSX', 'é'.encode() * 127]:
    open(name, 'w').close()
for length in range(85, 95):
    os.makedirs('d' * length + '/..x')
    open('e' * length + '..', 'w').close()""",
    "odd links": r"""
targets = ['a//b', 'a/./b/', '//', '/', '.', '../..', 'a' + '/' * 200, './' * 99, 'x' * 100, 'x' * 101, b'\xff\\']
for number, target in enumerate(targets): os.symlink(target, str(number))""",
}


@pytest.mark.parametrize("tree", TREES)
def test_what_a_command_can_make_comes_back(api, tree):
    api["first"].sh(python(TREES[tree]))
    copy(api)
    assert api["second"].sh(LIST) == api["first"].sh(LIST)


def test_the_longest_upload_comes_back(api):
    path = ("p" * 199 + "/") * 20 + "q" * 95
    api["first"]("PUT", f"files/{path}", content=b"x")
    copy(api)
    assert api["second"].download(path) == b"x"


def test_what_lies_too_deep_to_import_does_not_export(api):
    api["first"].sh(python(nest(199, "'d'")))
    copy(api)
    api["first"].sh("touch " + "d/" * 199 + "file")
    assert "too deep" in api["first"].refusal("GET", "export")[1]


def test_modes_that_keep_the_owner_out_fail_nothing_and_stay(api, machine):
    api["first"].sh(
        """mkdir -p none/none read pass; for file in none/none/a read/a pass/a ~/a; do echo in > $file; done
        chmod 0 none/none/a none/none none ~/a ~; chmod 400 read; chmod 100 pass; chmod 0 ."""
    )
    copy(api)
    assert api["second"].sh("cat none/none/a read/a pass/a ~/a") == "in\n" * 4
    root = machine.state_dir / "workspaces/first"
    modes = {"home": 0, "workdir": 0, "workdir/read": 0o400, "workdir/pass": 0o100, "workdir/none": 0}
    for path, mode in (modes | {"home/a": 0, "workdir/none/none": 0, "workdir/none/none/a": 0}).items():
        assert (root / path).stat().st_mode & 0o777 == mode, path
        (root / path).chmod(0o700)
