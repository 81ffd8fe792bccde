"""Archives of skills, in every form that people have them, and those that must be refused."""

import gzip
import json
import os
import shutil
import struct
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import require, wait_until, write_skill
from harness.archives import Entry, link, manifest, write_tar, write_zip

GOOD = manifest("a/SKILL.md", "a")


@pytest.fixture(params=["zip", "tar"])
def pack(request, tmp_path):
    """The file's name tells nothing of its format."""
    return lambda *entries: {"zip": write_zip, "tar": write_tar}[request.param](tmp_path / "upload.bin", list(entries))


def listed(cli, *flags):
    return {skill["name"]: Path(skill["path"]) for skill in json.loads(cli("skills", "list", "--json", *flags).stdout)}


def added(cli, source):
    result = cli("skills", "add", source)
    assert result.returncode == 0, result.stderr
    return listed(cli)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def assert_refused(machine, source, *words):
    result = machine.run("skills", "add", source)
    assert result.returncode == 1
    for word in words:
        assert word in result.stderr
    assert list(machine.state_dir.rglob("*")) == []


@pytest.mark.parametrize(
    "command",
    [
        "zip -qry ../out a",
        "zip -qryD -0 ../out a",
        "zip -qr -fd ../out a -x a/alias && zip -qy ../out a/alias",
        "zip -qry -fz ../out a",
        "cd a && zip -qry ../../out .",
        "tar -cf ../out.zip .",
        "tar -czf ../out.zip --format=pax a",
        "tar -czf ../out.zip --format=gnu a a/run",
        "tar -cf ../out.zip --format=ustar -C a .",
        "tar -czf ../out.zip a && head -c 9000 /dev/zero >> ../out.zip",
        "tar -cf ../t a && (head -c 700 ../t | gzip; tail -c +701 ../t | gzip) > ../out.zip",
    ],
)
def test_what_the_real_programs_write(cli, tmp_path, command):
    require(shutil.which("zip") and shutil.which("tar"), "needs zip and tar")
    long = f"{'d' * 70}/{'é' * 40}.md"
    skill = write_skill(tmp_path / "src", "a", files={"run": b"\x7fELF", long: "long", "inner.zip": b"PK\x03\x04"})
    (skill / "run").chmod(0o4755)
    (skill / "alias").symlink_to("run")
    os.link(skill / "run", skill / "twin")
    subprocess.run(command, shell=True, cwd=tmp_path / "src", check=True)
    folder = added(cli, tmp_path / "out.zip")["a"]
    assert files_in(folder) == files_in(skill)
    assert (folder / "run").stat().st_mode & 0o7100 == 0o100
    assert not os.access(folder / long, os.X_OK)
    assert (folder / "alias").readlink() == Path("run")
    assert (folder / "twin").read_bytes() == b"\x7fELF"


@pytest.mark.parametrize(
    "paths",
    [
        {"a": "SKILL.md"},
        {"a": "./a/skill.md"},
        {"a": "repo-main/skills/a/SKILL.md", "b": "repo-main/plugins/x/.claude/skills/b/SKILL.md"},
    ],
)
def test_one_skill_or_many_at_any_usual_depth(cli, pack, paths):
    assert list(added(cli, pack(*(manifest(path, name) for name, path in paths.items())))) == list(paths)


def test_a_github_tarball_with_a_comment_and_a_skill_twice(cli, tmp_path):
    entries = [manifest("r/skills/a/SKILL.md", "a"), manifest("r/.codex/skills/a/SKILL.md", "a"), link("r/x", "gone")]
    assert list(added(cli, write_tar(tmp_path / "r.tgz", entries, "w:gz", pax_headers={"comment": "c0ffee"}))) == ["a"]


def test_a_nameless_skill_at_the_top_is_named_after_the_file(cli, tmp_path):
    archive = write_tar(tmp_path / "notes.tar.gz", [Entry("SKILL.md", "---\ndescription: d\n---\n")], "w:gz")
    assert list(listed(cli, "--skills", archive)) == ["notes"]
    assert "add a `name:`" in cli("skills", "add", "-", input=archive.read_bytes(), text=False).stderr.decode()
    assert list(added(cli, archive)) == ["notes"]


def test_finder_litter_is_dropped(cli, pack):
    litter = ["__MACOSX/a/._SKILL.md", "__MACOSX/b/SKILL.md", "a/.DS_Store", "a/._x", "a/Thumbs.db"]
    assert files_in(added(cli, pack(GOOD, *map(Entry, litter)))["a"]) == ["SKILL.md"]


def test_backslashes_separate_folders(cli, pack):
    folder = added(cli, pack(manifest("a\\SKILL.md", "a"), Entry("a\\assets\\"), Entry("a\\scripts\\run.py")))["a"]
    assert files_in(folder) == ["SKILL.md", "scripts/run.py"]
    assert (folder / "assets").is_dir()


@pytest.mark.parametrize(("stored", "name"), [("数".encode(), "数"), (b"\x81b\x84", "übä")])
def test_zip_names_without_the_utf8_flag(cli, tmp_path, stored, name):
    archive = write_zip(tmp_path / "a.skill", [GOOD, Entry("a/QQQ.md")])
    archive.write_bytes(archive.read_bytes().replace(b"QQQ", stored))
    assert files_in(added(cli, archive)["a"]) == ["SKILL.md", f"{name}.md"]


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([Entry("a/../../out")], ["`a/../../out`", "leads out"]),
        ([Entry("a\\..\\..\\out")], ["a/../../out", "leads out"]),
        ([Entry("__MACOSX/../../out")], ["__MACOSX/../../out"]),
        ([Entry("C:\\out")], ["C:\\out", "leads out"]),
        ([link("a/up", "../../out")], ["`a/up`", "link out"]),
        ([link("a/top", ".."), link("a/chain", "top/..")], ["`a/chain`", "by way of others"]),
        ([link("a/chain", "top/../out"), link("a/top", "..")], ["`a/chain`"]),
        ([link("a/x", "y"), link("a/y", "x")], ["`a/x`", "circle"]),
        ([link("a/top", ".."), Entry("a/top/out")], ["`a/top/out`", "beneath `top`"]),
        ([link("a/x", "SKILL.md"), Entry("a/x", "over")], ["`a/x`", "clashes"]),
        ([Entry("a/x", "1"), Entry("a/x", "2")], ["`a/x`", "clashes"]),
        ([Entry("a/x", "12"), Entry("./a//x", "1")], ["a//x`", "clashes"]),
        ([Entry("a/x"), Entry("a/x/y")], ["`a/x/y`"]),
        ([Entry("a/tty", kind=tarfile.CHRTYPE)], ["`a/tty`", "device"]),
        ([Entry("a/pipe", kind=tarfile.FIFOTYPE)], ["`a/pipe`", "pipe"]),
        ([Entry("a/" + "n" * 256)], ["`a/nnn", "rename"]),
        ([Entry("a/" * 50 + "x")], ["`a/a/", "too deep"]),
        ([Entry("b/SKILL.md", "No front matter.")], [": b/SKILL.md: "]),
        ([manifest("b/SKILL.md", "a", "Another.")], ["b/SKILL.md", "taken by a;"]),
    ],
)
def test_a_bad_entry_refuses_the_whole_archive(machine, pack, entries, words):
    assert_refused(machine, pack(GOOD, *entries), *words)


def test_absolute_paths_and_links_touch_nothing(machine, pack, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("mine")
    assert_refused(machine, pack(GOOD, Entry(str(outside), "theirs")), str(outside))
    assert_refused(machine, pack(GOOD, link("a/x", outside), Entry("a/x", "theirs")), "`a/x`")
    for target in [outside, "../../../outside"]:
        hard = Entry("a/hard", str(target), kind=tarfile.LNKTYPE)
        assert_refused(machine, write_tar(tmp_path / "hard.tar", [GOOD, hard]), "`a/hard`", "hard link")
    assert outside.read_text() == "mine"


def test_too_many_entries(machine, tmp_path):
    entries = [GOOD, *(Entry(f"a/._{number}") for number in range(20_000))]
    assert_refused(machine, write_zip(tmp_path / "many", entries, zipfile.ZIP_STORED), "`a/._19999`", "20000 entries")
    # The folder that the first path implies counts too.
    assert_refused(machine, write_tar(tmp_path / "many", entries), "`a/._19998`", "20000 entries")


def test_sizes_count_as_unpacked_and_not_as_declared(machine, tmp_path):
    archive = write_zip(tmp_path / "bomb.zip", [GOOD, Entry("a/zeros", bytes(257 << 20))])
    assert_refused(machine, archive, "`a/zeros`", "256 MiB")
    honest, lie = struct.pack("<I", 257 << 20), struct.pack("<I", 10)
    assert archive.read_bytes().count(honest) == 2
    archive.write_bytes(archive.read_bytes().replace(honest, lie))
    assert_refused(machine, archive, "`a/zeros`", "256 MiB")


def test_a_huge_tar_header_is_not_read(machine, tmp_path):
    archive = write_tar(tmp_path / "t", [GOOD, Entry("n" * (4 << 20))], "w:gz")
    assert_refused(machine, archive, "after the entry `a/SKILL.md`", "too large")


def test_damage_is_noticed(machine, tmp_path):
    entries = [GOOD, Entry("a/data", "x" * 3000)]
    plain = write_tar(tmp_path / "t", entries).read_bytes()
    zipped = write_zip(tmp_path / "z", entries, zipfile.ZIP_STORED).read_bytes()
    bad_checksum = gzip.compress(plain)[:-8] + bytes(8)
    for damaged in [plain[:1024], plain[:2000], bad_checksum, zipped[:-30], zipped.replace(b"xxx", b"xyx", 1)]:
        (tmp_path / "damaged").write_bytes(damaged)
        assert_refused(machine, tmp_path / "damaged", "damaged or cut short")


def test_other_formats_get_the_fix(machine, tmp_path):
    file = tmp_path / "skill.zip"
    assert_refused(machine, write_tar(file, [GOOD], "w:bz2"), "bzip2", "zip or tar.gz")
    assert_refused(machine, write_tar(file, [GOOD], "w:xz"), "xz", "zip or tar.gz")
    assert_refused(machine, write_zip(file, [GOOD], zipfile.ZIP_LZMA), "`a/SKILL.md`", "deflate")
    assert_refused(machine, write_zip(file, [Entry("README.md")]), "no SKILL.md")
    contents = {
        b"7z\xbc\xaf\x27\x1c\0\4": "7z format",
        b"Rar!\x1a\x07\x01\0": "rar format",
        GOOD.content.encode("utf-16"): "bare SKILL.md",
        b"<!DOCTYPE html>": "web page",
        b"": "empty",
    }
    for content, words in contents.items():
        file.write_bytes(content)
        assert_refused(machine, file, words)


def test_an_encrypted_zip(machine, tmp_path):
    require(shutil.which("zip"), "needs zip")
    write_skill(tmp_path, "a")
    subprocess.run(["zip", "-qr", "-P", "word", "a.zip", "a"], cwd=tmp_path, check=True)
    assert_refused(machine, tmp_path / "a.zip", "`a/SKILL.md`", "without a password")


def test_what_a_killed_import_left_is_swept_and_a_running_one_is_not(machine, cli, tmp_path):
    content = write_tar(tmp_path / "a.tar", [GOOD, Entry("a/half", bytes(4000))]).read_bytes()
    command = machine.command("skills", "add", "-")
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=machine.environment()) as process:
        process.stdin.write(content[:3000])
        process.stdin.flush()
        [half] = wait_until(lambda: list(machine.state_dir.rglob("half")), "the import to begin")
        added(cli, write_skill(tmp_path, "b"))
        assert half.exists()
        process.kill()
    assert list(listed(cli)) == ["b"]
    assert not list(machine.state_dir.glob("scratch-*"))


def test_an_archive_among_the_paths_is_unpacked_once_and_noticed_when_changed(serve, cli, machine, tmp_path):
    archive = write_zip(tmp_path / "a.skill", [GOOD, Entry("a/run", "echo one", 0o755)])
    box = serve("--skills", archive)
    assert "Steps." in box.call("skill", name="a").text
    first = listed(cli, "--skills", archive)["a"]
    inode = first.stat().st_ino
    archive.touch()
    assert listed(cli, "--skills", archive)["a"].stat().st_ino == inode
    assert box.sh("skills/a/run") == "one\n"

    write_tar(archive, [GOOD, Entry("a/run", "echo two", 0o755), manifest("b/SKILL.md", "b")])
    assert box.call("skill").data["total"] == 2
    assert box.sh("skills/a/run") == "two\n"
    assert not first.exists()
    shutil.rmtree(machine.state_dir / "archives")
    assert "Steps." in box.call("skill", name="b").text


def test_a_refused_archive_among_the_paths_spares_its_neighbours(cli, pack, tmp_path):
    flags = ["--skills", pack(GOOD, Entry("../out")), "--skills", write_skill(tmp_path, "b")]
    assert list(listed(cli, *flags)) == ["b"]
    assert "upload.bin: the entry `../out`" in cli("skills", "check", *flags).stdout
