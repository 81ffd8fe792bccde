"""The `read`, `write` and `edit` tools."""

import base64
import os
import stat

import pytest

from harness.documents import png
from harness.file_tools import fail, succeed

PNG = png(3, 2)
# The ways in which people save the same text.
FORMS = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16le"),
    "utf-16be": lambda text: ("\ufeff" + text).encode("utf-16be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16le"),
}


def test_read_numbers_lines_and_pages(box, project):
    (project / "a").write_text("".join(f"line {number}\n" for number in range(1, 2501)))
    first = succeed(box, "read", "a").splitlines()
    assert first[0] == "     1\tline 1" and first[2000:] == ["[Lines 1 to 2000 of 2500. Go on with offset 2001.]"]
    assert succeed(box, "read", project / "a", offset=2499, limit=2) == "  2499\tline 2499\n  2500\tline 2500\n"
    assert "ends at line 2500" in succeed(box, "read", "a", offset=10**19)
    (project / "empty").touch()
    assert "is empty" in succeed(box, "read", "empty")


def test_read_cuts_long_lines_and_long_pages(box, project):
    (project / "wide").write_text("€" * 2000 + "\r\n" + "😀" * 1_000_000 + "\nend")
    lines = [line.split("\t")[1] for line in succeed(box, "read", "wide").splitlines()]
    assert lines == ["€" * 2000, "😀" * 2000 + " [... line cut]", "end"]
    (project / "full").write_text(("x" * 1000 + "\n") * 1000)
    assert succeed(box, "read", "full").endswith("[Lines 1 to 80 of 1000. Go on with offset 81.]")


def test_read_takes_a_page_from_a_file_too_large_to_load(box, project):
    with (project / "huge").open("w") as file:
        file.write("text\n" * 5000)
        file.truncate(1 << 40)
    assert succeed(box, "read", "huge", limit=1) == "     1\ttext\n[Lines 1 to 1. Go on with offset 2.]"
    (project / "huge").unlink()


def test_read_goes_by_content_for_images_and_binary_files(box, project):
    (project / "picture.txt").write_bytes(PNG)
    [image] = box.call("read", path="picture.txt").raw.content
    assert (image.type, image.mime_type, base64.b64decode(image.data)) == ("image", "image/png", PNG)
    for content, said in [
        (b"\x7fELF\2\1\1\0", "ELF"),
        (b"a\0\0\1b", "binary file"),
        (b"GIF89a is a format", "1\tGIF89a is a format"),
        (b"MZ caf\xe9", "1\tMZ caf\ufffd\n[Bytes that are not UTF-8"),
    ]:
        (project / "file.png").write_bytes(content)
        assert said in succeed(box, "read", "file.png")


def test_what_is_not_a_file_is_named_and_never_hangs(box, project):
    os.mkfifo(project / "fifo")
    (project / "loop").symlink_to("loop")
    for path, said in [("fifo", "FIFO"), ("/dev/zero", "device"), (".", "folder"), ("loop", "symbolic links")]:
        assert said in fail(box, "read", path)
        assert said in fail(box, "write", path, content="x")
        assert said in fail(box, "edit", path, old_string="a", new_string="b")
    assert "fifo, loop" in fail(box, "read", ".")
    assert f"{project}/absent: No such file" in fail(box, "read", "absent")
    assert "No such file" in fail(box, "edit", "absent/file", old_string="a", new_string="b")
    assert "folder" in fail(box, "write", "new/", content="x")
    assert sorted(os.listdir(project)) == ["fifo", "loop"]


def test_each_form_of_a_text_reads_alike_and_survives_edit_and_write(box, project):
    file = project / "text"
    for name, save in FORMS.items():
        file.write_bytes(save("café\nsecond\nthird"))
        assert succeed(box, "read", file) == "     1\tcafé\n     2\tsecond\n     3\tthird\n", name
        succeed(box, "edit", file, old_string="café\nsecond", new_string="thé\nnew\nsecond")
        assert file.read_bytes() == save("thé\nnew\nsecond\nthird"), name
        assert ("It keeps" in succeed(box, "write", file, content="all\nnew\n")) == (name != "plain")
        assert file.read_bytes() == save("all\nnew\n"), name
        succeed(box, "write", file, content="YQo=", encoding="base64")
        assert file.read_bytes() == b"a\n", name


def test_write_makes_folders_and_takes_base64_and_the_home(box, project):
    succeed(box, "write", "a/b/ü $(x).bin", content=base64.encodebytes(PNG).decode(), encoding="base64")
    assert (project / "a/b/ü $(x).bin").read_bytes() == PNG
    succeed(box, "write", "~/note", content="one\r\ntwo\n")
    assert box.sh("cat ~/note") == "one\r\ntwo\n"
    succeed(box, "write", "empty", content="")
    by_tool, by_shell = box.sh("touch other; stat -c '%a %s' empty other").splitlines()
    assert by_tool == by_shell
    succeed(box, "write", "large", content="0123456789\n" * 500_000)
    assert (project / "large").read_text() == "0123456789\n" * 500_000


def test_changes_keep_the_mode_the_links_and_the_other_bytes(box, project):
    script = project / "script"
    script.write_bytes(b"caf\xe9\r\nold\n\xff\xfe")
    script.chmod(0o751)
    (project / "link").symlink_to("script")
    assert "     2\tnew\n" in succeed(box, "edit", "link", old_string="old", new_string="new")
    assert script.read_bytes() == b"caf\xe9\r\nnew\n\xff\xfe"
    succeed(box, "write", "link", content="whole")
    assert (script.read_text(), stat.S_IMODE(script.stat().st_mode)) == ("whole", 0o751)
    (project / "dangling").symlink_to("made")
    succeed(box, "write", "dangling", content="through")
    assert (project / "made").read_text() == "through" and (project / "link").is_symlink()
    assert sorted(os.listdir(project)) == ["dangling", "link", "made", "script"]


def test_a_read_only_file_is_left_alone(box, project):
    (project / "locked").write_text("kept")
    (project / "locked").chmod(0o444)
    assert "read-only" in fail(box, "write", "locked", content="lost")
    assert (project / "locked").read_text() == "kept"


def test_edit_explains_a_miss_and_changes_nothing(box, project):
    text = "def f():\n\treturn 1\naaa\nreturn 1\n"
    (project / "a").write_text(text)
    for old, said in [
        ("return 1", "2 times (line 2, 4)"),
        ("aa", "overlapping"),
        ("def f():\n    return 1", "     1\tdef f():\n     2\t\treturn 1"),
        ("     3\taaa", "line numbers"),
        ("absent", "not found"),
    ]:
        assert said in fail(box, "edit", "a", old_string=old, new_string="x")
    assert (project / "a").read_text() == text
    assert "2 places" in succeed(box, "edit", "a", old_string="return 1", new_string=r"$0 \1", replace_all=True)
    assert (project / "a").read_text() == text.replace("return 1", r"$0 \1")


def test_edit_refuses_a_file_or_a_result_past_its_limit(box, project):
    (project / "a").write_text("a" * 100_000)
    assert "64 MiB" in fail(box, "edit", "a", old_string="a", new_string="b" * 100_000, replace_all=True)
    os.truncate(project / "a", 65 << 20)
    assert "64 MiB" in fail(box, "edit", "a", old_string="a", new_string="b")


def test_concurrent_edits_from_two_sandboxes_lose_nothing_and_are_never_seen_half_done(serve, backend, box, project):
    boxes = [box, serve("--backend", backend, "--project", project)]
    file = project / "shared"
    file.write_text("".join(f"<old {number}>\n" for number in range(60)) + "padding\n" * 20_000)
    size = file.stat().st_size
    calls = [
        boxes[number % 2].start("edit", file_path="shared", old_string=f"<old {number}>", new_string=f"<new {number}>")
        for number in range(60)
    ]
    for call in calls:
        assert len(file.read_bytes()) == size
        assert not call.result().is_error, call.result().text
    assert file.read_text().count("<new ") == 60 and os.listdir(project) == ["shared"]


@pytest.mark.parametrize(
    ("tool", "arguments", "named"),
    [
        ("read", {"file_path": ""}, "empty"),
        ("read", {"file_path": "a", "offset": -1}, "offset"),
        ("write", {"file_path": "a"}, "content"),
        ("write", {"file_path": "a", "content": "!", "encoding": "base64"}, "base64"),
        ("write", {"file_path": "a", "content": "", "encoding": "ebcdic"}, "ebcdic"),
        ("edit", {"file_path": "a", "old_string": "", "new_string": "b"}, "empty"),
        ("edit", {"file_path": "a", "old_string": "b", "new_string": "b"}, "same"),
    ],
)
def test_a_bad_argument_is_named_without_waking(serve, tool, arguments, named):
    box = serve()
    result = box.call(tool, arguments)
    assert result.is_error and named in result.text and not box.descendants()


def test_a_split_hard_link_is_mentioned(box, project):
    (project / "one").write_text("tabs")
    for tool, arguments in [("edit", {"old_string": "tabs", "new_string": "spaces"}), ("write", {"content": "tabs"})]:
        (other := project / f"before-{tool}").hardlink_to(project / "one")
        before = other.read_text()
        assert "one of 2 hard links" in succeed(box, tool, "one", **arguments)
        assert other.read_text() == before != (project / "one").read_text()
    assert "link" not in succeed(box, "write", "one", content="alone").replace(str(project), "")


def test_write_refuses_once_to_replace_what_the_user_changed_since_the_read(box, project):
    file = project / "notes"
    for path in ("notes", file):
        file.write_text("first")
        succeed(box, "read", path)
        file.write_text("the user's own")
        box.sh("true")
        assert "changed since you read it" in fail(box, "write", "./notes", content="the agent's")
        assert file.read_text() == "the user's own"
        succeed(box, "write", "notes", content="the agent's")
    file.write_text("the user's again")
    succeed(box, "read", "notes")
    succeed(box, "write", "notes", content="merged")


def test_the_agents_own_changes_never_stop_its_write(box, project):
    (project / "notes").write_text("first")
    succeed(box, "read", "notes")
    box.sh("sed -i s/first/second/ notes")
    succeed(box, "write", "notes", content="third")
    succeed(box, "edit", "notes", old_string="third", new_string="fourth")
    succeed(box, "write", "notes", content="fifth")


def test_an_error_spells_out_a_difference_that_cannot_be_seen(box, project):
    for name, asked, spelled in [
        ("me\u0301te\u0301o", "météo", "me\\u0301te\\u0301o"),
        ("8.15\u202fPM", "8.15 PM", "8.15\\u202fPM"),
        ("it\u2019s", "it's", "it\\u2019s"),
        ("zero\u200bwidth", "zerowidth", "zero\\u200bwidth"),
    ]:
        (project / name).mkdir()
        (project / name / "file").write_text(f"about {name} here\n")
        assert spelled in fail(box, "read", f"{asked}/file")
        assert spelled in fail(box, "edit", f"{asked}/file", old_string="a", new_string="b")
        assert spelled in fail(box, "edit", f"{name}/file", old_string=f"{asked} here", new_string="b")
        assert spelled in box.call("grep", pattern="about", path=asked).text
        assert spelled in box.call("glob", pattern=f"{asked}/*").text
        assert box.call("glob", pattern=f"**/{asked}/file").text == f"{name}/file"
        assert spelled in succeed(box, "write", f"{asked}/file", content="a twin")
