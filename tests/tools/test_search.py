"""The `glob` and `grep` tools."""

import os
import re

import pytest

TREE = {
    ".git/config": "needle",
    ".gitignore": "build/\n*.log\n",
    ".hidden/a.py": "needle",
    "build/out.js": "needle",
    "debug.log": "needle",
    "main.py": "one\nNeedle two\nthree\nfour\nfive\nneedle six\nneedle seven\n",
    "src/a.ts": "needle",
    "src/deep/b.tsx": "hay",
    "src/deep/c.py": "needle",
}


def plant(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


@pytest.fixture
def project(tmp_path):
    return plant(tmp_path / "project", TREE)


def lines(box, tool, pattern, arguments=None, **more):
    result = box.call(tool, arguments, pattern=pattern, **more)
    assert not result.is_error, result.text
    return result.text.splitlines()


def test_glob_patterns(box, project):
    for pattern, expected in {
        "*.py": ["main.py"],
        "**/*.py": [".hidden/a.py", "main.py", "src/deep/c.py"],
        "./src/**/*.{ts,tsx}": ["src/a.ts", "src/deep/b.tsx"],
        "*/*/[bc].??": ["src/deep/c.py"],
        "{src/deep,.hidden}/*.py": [".hidden/a.py", "src/deep/c.py"],
        "src/a.ts": ["src/a.ts"],
        f"{project}/src/*": [f"{project}/src/a.ts"],
    }.items():
        assert lines(box, "glob", pattern) == expected, pattern
    assert lines(box, "glob", "*.py", path="src/deep") == ["src/deep/c.py"]
    assert lines(box, "glob", "*.py", path=str(project)) == [f"{project}/main.py"]
    for pattern in ["*.tsx", "absent/*"]:
        assert lines(box, "glob", pattern)[0].startswith("No files match")


@pytest.mark.parametrize("is_repository", [True, False])
def test_ignored_files_are_left_out_unless_asked_for(box, project, is_repository):
    if not is_repository:
        (project / ".git").rename(project / ".hg")
    plant(project, {"src/nested.log": "needle"})
    ordinary = [".hidden/a.py", "main.py", "src/a.ts", "src/deep/c.py"]
    assert lines(box, "grep", "needle") == ordinary
    assert lines(box, "grep", "needle", path="src") == ordinary[2:]
    everything = sorted([*ordinary, "build/out.js", "debug.log", "src/nested.log"])
    assert lines(box, "grep", "needle", include_ignored=True) == everything
    assert lines(box, "glob", "build/*") == lines(box, "grep", "needle", path="build") == ["build/out.js"]
    assert lines(box, "grep", "needle", path="debug.log") == ["debug.log"]
    assert "include_ignored" in lines(box, "glob", "**/*.js")[0]


def test_grep_filters_and_modes(box):
    assert lines(box, "grep", "needle", glob="*.{ts,tsx}, c.*") == ["src/a.ts", "src/deep/c.py"]
    assert lines(box, "grep", "needle", glob="!src", type="py") == [".hidden/a.py", "main.py"]
    assert lines(box, "grep", "needle", {"-i": True}, path="main.py", output_mode="count") == ["main.py:3"]
    assert lines(box, "grep", "^N", output_mode="content") == ["main.py:2:Needle two"]
    assert lines(box, "grep", "^N", {"-n": False}, output_mode="content") == ["main.py:Needle two"]
    assert lines(box, "grep", "two.th", output_mode="content", multiline=True) == [
        "main.py:2:Needle two",
        "main.py:3:three",
    ]
    assert lines(box, "grep", "two.th")[0].startswith("No matches")


def test_grep_context(box):
    around = ["main.py-1-one", "main.py:2:Needle two", "main.py-3-three", "--", "main.py-5-five"]
    assert lines(box, "grep", "two|six", {"-C": 1}) == [*around, "main.py:6:needle six", "main.py-7-needle seven"]
    assert lines(box, "grep", "two", {"-A": 1}) == around[1:3]
    assert lines(box, "grep", "two", {"-B": 1}) == around[:2]
    assert lines(box, "grep", "two|six", {"-B": 1}, offset=1) == ["main.py-5-five", "main.py:6:needle six"]


def test_grep_reads_files_as_people_save_them_and_passes_over_the_rest(box, project):
    plant(
        project / "odd",
        {
            "binary": b"\0\nfound\n",
            "bom": "\ufefffound\n",
            "crlf": "found\r\n",
            "latin": b"caf\xe9\nfound",
            "utf16": "found\r\n".encode("utf-16"),
            "wide": "é" * 100_000 + "middle" + "é" * 100_000,
        },
    )
    os.mkfifo(project / "odd/fifo")
    (project / "odd/loop").symlink_to(".")
    expected = ["odd/bom:1:found", "odd/crlf:1:found", "odd/latin:2:found", "odd/utf16:1:found"]
    *found, remark = lines(box, "grep", "^found$", output_mode="content")
    assert found == expected and "These match too" in remark and "odd/binary" in remark
    [wide] = lines(box, "grep", "middle", output_mode="content")
    assert re.fullmatch(r"odd/wide:1:\[\.\.\.\]é{50}middleé{197}\[\.\.\.\]", wide)
    assert "FIFO" in box.call("grep", pattern="x", path="odd/fifo").text


def test_pages_join_up_in_path_order(box, project):
    names = [f"many/{folder:02}/{file:02}" for folder in range(30) for file in range(10)]
    plant(project, dict.fromkeys(names, "x\nx\nx\n"))
    for tool, pattern, arguments, expected in [
        ("glob", "many/**", {}, names),
        ("grep", "^x", {}, names),
        ("grep", "^x", {"output_mode": "count"}, [f"{name}:3" for name in names]),
        ("grep", "^x", {"output_mode": "content"}, [f"{name}:{line}:x" for name in names for line in (1, 2, 3)]),
    ]:
        assert lines(box, tool, pattern, arguments, head_limit=0) == expected
        assert lines(box, tool, pattern, arguments) == [*expected[:250], "[Results 1 to 250. Go on with offset 250.]"]
        pages = [lines(box, tool, pattern, arguments, head_limit=100, offset=at) for at in range(0, len(expected), 100)]
        assert [line for page in pages for line in page[:100]] == expected and len(pages[-1]) == 100
        assert f"There are {len(expected)} results" in lines(box, tool, pattern, arguments, offset=10**19)[0]


def test_a_page_that_is_too_long_says_where_to_go_on(box, project):
    plant(project, {"long": ("y" * 400 + "\n") * 1000})
    *shown, remark = lines(box, "grep", "yy", output_mode="content", head_limit=0)
    assert len(shown) < 250 and remark.endswith(f"offset {len(shown)}.]")


def test_searches_see_into_mounts(serve, backend, tmp_path):
    data = plant(tmp_path / "data", {"deep/rows.csv": "needle"})
    box = serve("--backend", backend, "--mount", f"{data}:ro")
    box.sh("echo needle > own.csv; ln -s own.csv alias.csv; ln -s data shortcut")
    assert lines(box, "grep", "needle") == ["data/deep/rows.csv", "own.csv"]
    assert lines(box, "grep", "needle", glob="!data") == ["own.csv"]
    assert lines(box, "glob", "**/*") == ["alias.csv", "data/deep/rows.csv", "own.csv"]
    assert lines(box, "glob", "data/*/*") == lines(box, "grep", "needle", path="data") == ["data/deep/rows.csv"]


def test_a_bad_argument_is_named(box):
    for tool, arguments, named in [
        ("glob", {"pattern": "{a"}, "pattern"),
        ("glob", {"pattern": "*", "path": "absent"}, "absent"),
        ("grep", {"pattern": "f("}, "regular expression"),
        ("grep", {"pattern": r"a\nb"}, "multiline"),
        ("grep", {"pattern": "a", "path": "absent"}, "absent"),
        ("grep", {"pattern": "a", "glob": "{a"}, "glob"),
        ("grep", {"pattern": "a", "type": "klingon"}, "klingon"),
        ("grep", {"pattern": "a", "output_mode": "all"}, "content"),
        ("grep", {"pattern": "a", "context": 10**9}, "1000"),
    ]:
        result = box.call(tool, arguments)
        assert result.is_error and named in result.text, arguments


def test_asking_for_line_numbers_asks_for_lines(box):
    assert lines(box, "grep", "^N", {"-n": True}) == ["main.py:2:Needle two"]
    assert lines(box, "grep", "^N", {"-n": True}, output_mode="files_with_matches") == ["main.py"]


def test_a_bad_pattern_is_explained_without_brackets_that_it_never_had(box):
    assert box.call("grep", pattern="f(").text.endswith("before a literal bracket): unclosed group")


def test_grep_hides_no_match_in_silence(box, project):
    log = b"FATAL first\n" + b"all is well\n" * 20_000 + b"\0\0\nFATAL \0second\nFATAL third\n"
    plant(project, {"app.log.1": log, "keys.js": b'glue = "\0"\nmakeKey()\n', "menu": "crêpe".encode("cp1252")})
    assert lines(box, "grep", "FATAL", output_mode="count") == ["app.log.1:3"]
    assert lines(box, "grep", "second", output_mode="content") == ["app.log.1:20003:FATAL \\0second"]
    assert lines(box, "grep", "makeKey", path="keys.js", output_mode="content") == ["keys.js:2:makeKey()"]
    assert "keys.js" in lines(box, "grep", "makeKey")[-1]
    assert "not UTF-8" in (remark := lines(box, "grep", "crêpe")[-1]) and "menu" in remark
    with (project / "disk").open("w") as file:
        file.truncate(17 << 20)
    assert "not searched: disk" in lines(box, "grep", "needle")[-1]


def test_brackets_are_a_folders_name_as_well_as_a_set(box, project):
    routes = ["app/[...rest]/page.tsx", "app/[[lang]]/[id]/page.tsx", "app/[slug]/page.tsx", "app/s/page.tsx"]
    plant(project, dict.fromkeys(routes, "title"))
    for route in routes:
        assert lines(box, "glob", route) == [route]
        assert route in lines(box, "glob", route.replace("page.tsx", "*"))
        assert route in lines(box, "glob", route.replace("app", "**"))
        assert route in lines(box, "grep", "title", glob=route.replace("page.tsx", "*"))
    assert lines(box, "glob", "app/[slug]/*") == routes[2:]
    plant(project, {"*.md": "", "a.md": ""})
    assert lines(box, "glob", "*.md") == ["*.md", "a.md"]
