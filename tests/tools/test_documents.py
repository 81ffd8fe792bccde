"""How `read` shows PDFs, notebooks and images."""

import base64
import json
import random
import struct

import pytest

from harness import write_skill
from harness.documents import code_cell, notebook, pdf, png, png_size
from harness.file_tools import fail, succeed


def read_images(box, path, **arguments):
    result = box.call("read", file_path=path, **arguments)
    assert not result.is_error, result.text
    return [(it.mime_type, base64.b64decode(it.data)) for it in result.raw.content if it.type == "image"], result.text


def test_a_pdf_is_read_as_text_by_its_pages(box, project):
    (project / "report").write_bytes(pdf([f"Café number {number}." for number in range(1, 26)], deflate=True))
    first = succeed(box, "read", "report")
    assert first.startswith("[Page 1 of 25]\nCafé number 1.\n") and first.endswith('`pages` "21-".]')
    assert succeed(box, "read", "report", pages="3") == "[Page 3 of 25]\nCafé number 3.\n"
    assert succeed(box, "read", "report", pages=3) == "[Page 3 of 25]\nCafé number 3.\n"
    for pages, count in [("2-4", 3), ("21-", 5), ("24 - 99", 2)]:
        assert succeed(box, "read", "report", pages=pages).count("Café") == count
    assert "ends at page 25" in fail(box, "read", "report", pages="26")
    assert "`pages`" in fail(box, "read", "report", offset=40)
    for pages in ("0", "4-2", "1,3", "first"):
        assert "one page or one range" in fail(box, "read", "report", pages=pages)
    (project / "text").write_text("words")
    assert "for a PDF" in fail(box, "read", "text", pages="1")


def test_a_pdfs_text_is_as_a_person_reads_it(serve, project):
    def draw(*pieces):
        return b" ".join(b"BT /F 10 Tf %d %d Td (%s) Tj ET" % piece for piece in pieces)

    table = draw((72, 700, b"Item"), (200, 700, b"A"), (300, 700, b"B"), (72, 688, b"y"), (300, 688, b"7"))
    accent = draw((72, 700, b"caf"), (87, 700, b"\xb4"), (86, 700, b"e"))
    turned = b"0 1 -1 0 600 0 cm " + draw((72, 500, b"one"), (92, 500, b"line"))
    stated = b"/Span <</ActualText (fine)>> BDC %s EMC" % draw((72, 700, b"xne"))
    (project / "a.pdf").write_bytes(pdf([table, accent, turned, stated], deflate=True))
    box = serve("--project", project)
    _, head, row, *rest = succeed(box, "read", "a.pdf").splitlines()
    assert head.index("B") == row.index("7") and rest[1:6:2] == ["café", "one line", "xne"]
    assert "may be wrong" in rest[6]
    assert "`read` shows its text" in box.call("grep", pattern="Item", path="a.pdf").text


def test_a_bad_pdf_is_an_error_that_harms_nothing(box, project):
    (project / "scan").write_bytes(pdf([b"0 0 9 9 re f", b"BT /Missing 9 Tf (x) Tj ET", "The last."]))
    text = succeed(box, "read", "scan")
    assert "It has no text" in text and "cannot be shown" in text and "The last." in text
    job = box.call("bash", command="sleep 600", background=True).data["job_id"]
    for content in (b"%PDF-1.7\n", pdf(["Cut short."])[:200], pdf([b"/Self Do"])):
        (project / "bad").write_bytes(content)
        assert "damaged" in fail(box, "read", "bad")
    assert box.call("job", action="output", job_id=job).data["running"]


def test_a_skills_pdf_is_read_too(serve, machine):
    write_skill(machine.root / "skills", "forms", files={"guide.pdf": pdf(["Sign here."])})
    box = serve("--skills", machine.root / "skills")
    assert "Sign here." in box.call("skill", name="forms", file="guide.pdf").text


def test_a_notebook_is_read_as_cells_with_their_pictures(box, project):
    picture = {"output_type": "display_data", "data": {"image/png": base64.encodebytes(png(4, 3)).decode()}}
    broken = {"output_type": "display_data", "data": {"image/png": "AAAA"}}
    error = {"output_type": "error", "ename": "KeyError", "evalue": "'x'", "traceback": ["\x1b[31mLine 1\x1b[0m"]}
    text = notebook(
        {"cell_type": "markdown", "metadata": {}, "source": "# Café"},
        code_cell("print(1)\nplot()", {"output_type": "stream", "text": ["10%\r", "done\n"]}, picture),
        code_cell("row['x']", error, broken),
    )
    for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
        (project / "a.IPYNB").write_bytes(saved)
        images, shown = read_images(box, "a.IPYNB")
        assert images == [("image/png", png(4, 3))]
        assert shown.startswith("[Cell 1, markdown]\n# Café\n[Cell 2, code]\nprint(1)\nplot()\n[Output]\ndone\n")
        assert "[Error KeyError: 'x']\nLine 1\n" in shown and "A picture is left out" in shown
    images, shown = read_images(box, "a.IPYNB", offset=2, limit=1)
    assert len(images) == 1 and "Café" not in shown and "Go on with offset 3" in shown
    (project / "cut.ipynb").write_text(text[:90])
    assert "not a valid notebook" in succeed(box, "read", "cut.ipynb")


def test_a_change_leaves_a_notebook_valid(box, project):
    (file := project / "a.ipynb").write_text(notebook(code_cell("x = 1\ny = 2")))
    assert '"x = 1\\n",' in succeed(box, "read", file, encoding="utf-8")
    assert "notebook's JSON" in fail(box, "edit", file, old_string="x = 1\ny = 2", new_string="z")
    assert "valid JSON" in fail(box, "edit", file, old_string="x = 1", new_string='x = "1"')
    assert "valid JSON" in fail(box, "write", file, content=succeed(box, "read", file))
    succeed(box, "edit", file, old_string="x = 1", new_string="x = 3")
    assert json.loads(file.read_text())["cells"][0]["source"] == ["x = 3\n", "y = 2"]


@pytest.mark.parametrize(("size", "scaled"), [((128, 12_000), (21, 2000)), ((9000, 1), (2000, 1))])
def test_a_large_image_is_scaled(serve, project, size, scaled):
    (project / "page").write_bytes(png(*size))
    [(kind, data)], note = read_images(serve("--project", project), "page")
    assert (kind, png_size(data)) == ("image/png", scaled) and f"from {size[0]} × {size[1]}" in note


def test_a_heavy_image_and_other_formats_become_what_models_take(serve, project):
    noise = random.Random(1)
    rows = b"".join(b"\0" + noise.randbytes(3 * 1200) for _ in range(1200))
    (project / "noise").write_bytes(png(1200, 1200, rows, is_colour=True))
    head = struct.pack("<2sIIIIiiHH", b"BM", 58, 0, 54, 40, 1, 1, 1, 24).ljust(54, b"\0")
    (project / "bitmap").write_bytes(head + b"\1\2\3\0")
    box = serve("--project", project)
    [(kind, photograph)], _ = read_images(box, "noise")
    assert kind == "image/jpeg" and len(base64.b64encode(photograph)) <= 5 << 20
    [(kind, data)], _ = read_images(box, "bitmap")
    assert (kind, png_size(data)) == ("image/png", (1, 1))
    (project / "cut").write_bytes(photograph[:50_000])
    assert "cut short" in fail(box, "read", "cut")


def test_a_broken_or_endless_image_is_an_error(serve, project):
    box, whole = serve("--project", project), png(800, 600)
    for content, said in [
        (whole[:120], "cut short"),
        (whole[:60] + bytes(40) + whole[100:], "damaged"),
        (b"GIF89a\1\0\1\0\0\0\0", "damaged"),
        (png(60_000, 60_000, b""), "over the limit"),
        (whole + bytes(32 << 20), "over the limit"),
    ]:
        (project / "image").write_bytes(content)
        assert said in fail(box, "read", "image")
