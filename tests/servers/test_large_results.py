"""`max_result_size`: a large result of an MCP server goes into a file."""

import json
import re

import pytest

from harness.servers import mcp_config, scripted_server

LINES = "''.join(f'\"línea\" {n}\\n' for n in range(5000))"
SCHEMA = {"type": "object", "properties": {"rows": {"type": "array"}}, "required": ["rows"]}
TYPED = {"name": "run", "inputSchema": {"type": "object"}, "outputSchema": SCHEMA}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR42mP4z8AAAAMBAQD3A0FDAAAAAElFTkSuQmCC"


def config(limit="2KB", **keys):
    workspace = {"max_result_size": limit} if limit else {}
    return mcp_config(workspace=workspace, one=scripted_server(location="host", **keys))


def paths_in(text):
    return re.findall(r"/\S+/tool_result-\S+", text)


def test_the_model_gets_the_start_the_size_and_a_path_that_it_reads_asleep(serve, era):
    box = serve(config=config(), era=era)
    result = box.call("one__run", code=f"say({LINES})")
    whole = "".join(f'"línea" {n}\n' for n in range(5000))
    assert result.text.startswith(whole[:500]) and not result.is_error
    assert len(json.dumps(result.text, ensure_ascii=False).encode()) <= 2000
    assert f"({len(whole.encode())} bytes)" in result.text
    (path,) = paths_in(result.text)
    assert box.call("read", file_path=path, offset=5000).text == '  5000\t"línea" 4999\n'
    assert box.call("mcp_call", name="one__run", arguments={"code": f"say({LINES})"}).text == result.text
    assert box.status()["wakes"] == 0
    assert box.sh(f"wc -c < {path}") == f"{len(whole.encode())}\n"


@pytest.mark.parametrize(("limit", "size"), [(None, 300_000), ("2KB", 1900)])
def test_a_result_is_whole_without_a_limit_or_below_it(serve, limit, size):
    assert serve(config=config(limit)).call("one__run", code=f"say('x' * {size})").text == "x" * size


def test_a_strict_client_accepts_a_tool_with_an_output_schema(serve, era):
    listing = {"tools/list": f"reply({{'tools': [{TYPED}]}})"}
    assert serve(config=config(None, on=listing), era=era).tools()["one__run"].output_schema == SCHEMA
    box = serve(config=config(on=listing), era=era)
    assert "one__run" in box.tools()
    rows = "reply({{'content': [], 'structuredContent': {{'rows': [10 ** 30] * {}}}}})"
    assert box.call("one__run", code=rows.format(1)).data == {"rows": [10**30]}
    result = box.call("one__run", code=rows.format(200))
    assert result.raw.structured_content is None and result.text.startswith('{"rows": [1000')
    assert json.loads(box.sh(f"cat {paths_in(result.text)[0]}")) == {"rows": [10**30] * 200}


def test_a_failure_stays_one_and_an_image_can_be_read(serve):
    box = serve(config=config())
    image = {"type": "image", "data": PNG, "mimeType": "image/png"}
    code = f"reply({{'content': [{image}, {{'type': 'text', 'text': {LINES}}}], 'isError': True}})"
    result = box.call("one__run", code=code)
    assert result.is_error
    shown = box.call("read", file_path=re.search(r"<data url='(.*?)'", result.text)[1])
    assert (shown.raw.content[0].data, box.status()["wakes"]) == (PNG, 0)
