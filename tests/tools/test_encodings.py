"""Text that is neither UTF-8 nor UTF-16 is changed in the encoding that the call names, or not at all."""

import pytest

from harness.file_tools import fail, succeed

# The label, Python's name for it, and two words.
ENCODINGS = [
    ("windows-1252", "cp1252", "entrée", "goûter €"),
    ("Latin1", "latin-1", "Größe", "Maß"),
    ("shift_jis", "cp932", "在庫表", "価格"),
    ("euc-jp", "euc_jp", "在庫", "価格"),
    ("iso-2022-jp", "iso2022_jp", "在庫", "価格"),
    ("gbk", "gbk", "库存", "价格"),
    ("big5", "big5", "庫存", "價格"),
    ("euc-kr", "cp949", "재고", "가격"),
    ("koi8-r", "koi8_r", "запас", "цена"),
]


def test_each_encoding_is_read_searched_edited_and_written_when_it_is_named(box, project):
    file = project / "menu"
    for label, codec, old, new in ENCODINGS:
        file.write_bytes(f"; {old}\r\nlabel = x\r\n".encode(codec))
        assert succeed(box, "read", file, encoding=label) == f"     1\t; {old}\n     2\tlabel = x\n", label
        assert box.call("grep", pattern=old, output_mode="content", encoding=label).text == f"menu:1:; {old}", label
        succeed(box, "edit", file, old_string=f"{old}\nlabel = x", new_string=f"{old}\nlabel = {new}", encoding=label)
        assert file.read_bytes() == f"; {old}\r\nlabel = {new}\r\n".encode(codec), label
        succeed(box, "write", file, content=f"{new}\n", encoding=label)
        assert file.read_bytes() == f"{new}\r\n".encode(codec), label


def test_without_its_encoding_no_change_damages_a_file(box, project):
    file = project / "menu"
    for label, codec, old, new in ENCODINGS:
        file.write_bytes(stored := f"; {old}\nseats = 4\n".encode(codec))
        shown = "".join(line.partition("\t")[2] for line in succeed(box, "read", file).splitlines(keepends=True))
        for named in ({}, {"encoding": "utf-8"}):
            assert "`encoding`" in fail(box, "edit", file, old_string="= 4", new_string=f"= {new}", **named), label
        assert "`encoding`" in fail(box, "write", file, content=f"; {old}\nseats = 6\n"), label
        if "\ufffd" in shown:
            assert "`encoding`" in fail(box, "write", file, content=shown), label
            assert "`encoding`" in fail(box, "write", file, content=shown, encoding="utf-8"), label
        assert file.read_bytes() == stored, label


def test_an_ascii_edit_goes_through_unless_it_could_hit_half_a_character(box, project):
    # The second byte of this character is a backslash.
    (file := project / "menu").write_bytes("表n = 4\n".encode("cp932"))
    assert "`encoding`" in fail(box, "edit", file, old_string="\\n", new_string="x")
    succeed(box, "edit", file, old_string="= 4", new_string="= 6")
    assert file.read_bytes() == "表n = 6\n".encode("cp932")


@pytest.mark.parametrize(
    ("stored", "arguments", "said"),
    [
        ("é x".encode("cp1252"), {"new_string": "価", "encoding": "windows-1252"}, "has no '価' (U+4FA1)"),
        ("é x".encode("cp1252"), {"new_string": "y", "encoding": "shift_jis"}, "not valid Shift_JIS"),
        ("é x".encode(), {"new_string": "è", "encoding": "latin1"}, "it is UTF-8"),
        (b"\x87\x90 x", {"new_string": "y", "encoding": "shift_jis"}, "two spellings"),
        (b"x", {"new_string": "y", "encoding": "klingon"}, "klingon is unknown"),
        (b"PK\3\4\0 x", {"new_string": "y"}, "binary file"),
    ],
    ids=["lacking", "wrong", "needless", "ambiguous", "unknown", "binary"],
)
def test_an_edit_that_would_not_come_out_right_is_refused(serve, project, stored, arguments, said):
    (project / "file").write_bytes(stored)
    assert said in fail(serve("--project", project), "edit", "file", old_string="x", **arguments)
    assert (project / "file").read_bytes() == stored


def test_naming_utf_8_converts_a_file_and_a_new_one_takes_any_encoding(box, project):
    (project / "old").write_bytes("crêpe".encode("cp1252"))
    succeed(box, "write", "old", content="crêpe", encoding="utf-8")
    succeed(box, "write", "new", content="crêpe", encoding="latin1")
    assert [(project / name).read_bytes() for name in ("old", "new")] == ["crêpe".encode(), b"cr\xeape"]
    assert "was UTF-8, and is now" in succeed(box, "write", "old", content="crêpe", encoding="latin1")


def test_grep_in_a_tree_of_two_encodings_misses_neither(box, project):
    for codec in ("cp932", "utf-8"):
        (project / codec).write_bytes("在庫".encode(codec))
    assert box.call("grep", pattern="在庫", encoding="shift_jis").text == "cp932\nutf-8"
    for arguments in ({"pattern": r"\p{Han}"}, {"pattern": "在庫", "encoding": "utf-8"}):
        assert "cannot match: cp932" in box.call("grep", arguments).text
