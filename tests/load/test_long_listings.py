"""Paging through a folder that is long enough for its paths to be kept between pages, and paths that are too long."""

import pytest

from harness import require_backend
from harness.rest import Api

COUNT = 7_000
NAMES = sorted(str(number) for number in range(COUNT))


@pytest.fixture
def api(http):
    require_backend("bubblewrap")
    return Api(http())


def fill(chat, folder):
    chat.sh(f"mkdir -p {folder} && cd {folder} && seq 0 {COUNT - 1} | xargs touch")


def pages(chat, folder, **query):
    while True:
        page = chat("GET", f"files/{folder}", params=query)
        assert not page["incomplete"]
        yield page
        if page["next_cursor"] is None:
            return
        query["cursor"] = page["next_cursor"]


def names_in(listed):
    return [entry["path"].rpartition("/")[2] for page in listed for entry in page["entries"]]


@pytest.mark.parametrize("folder", ["many", "/tmp/many"], ids=["on the host", "in the sandbox"])
@pytest.mark.parametrize("query", [{}, {"since": 0}], ids=["all", "since"])
def test_later_pages_need_no_search_and_describe_files_as_they_are(http, folder, query):
    require_backend("bubblewrap")
    chat = Api(http(config="history.enabled = false"))["chat"]
    fill(chat, folder)
    paging = pages(chat, folder, **query)
    listed = [next(paging), next(paging)]
    chat.sh(f"cd {folder}; rm 998; echo grown > 999; touch new")
    listed += paging

    # A pause of a minute would start a new search, which finds the new file and says when it began.
    is_new_search = listed[-1]["as_of"] != listed[1]["as_of"]
    assert names_in(listed) == [name for name in NAMES if name != "998"] + ["new"] * is_new_search
    assert [entry["size"] for entry in listed[-1]["entries"] if entry["path"].endswith("/999")] == [6]
    assert "new" in names_in(pages(chat, folder, since=listed[1]["as_of"]))
    assert names_in(pages(chat, folder, cursor=listed[-2]["next_cursor"]))[-1] == "new"


def test_stored_files_are_paged_with_their_neighbours_left_out(api):
    chat, fork = api["chat"], api["fork"]
    chat.sh("mkdir -p many/5.d many.b many0; touch many/5.d/inner many.b/x many0/y; cd many; seq 0 299 | xargs touch")
    chat("POST", "fork", json={"id": "fork"})
    fork("PUT", "files/many/77.uploaded", content="")
    expected = [*map(str, range(300)), "77.uploaded"]
    assert names_in(pages(fork, "many", limit=7)) == sorted([*expected, "5.d"])
    assert sorted(names_in(pages(fork, "many", limit=7, since=0))) == sorted([*expected, "inner"])
    assert fork("GET")["wakes"] == 0


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("read", {}), ("write", {"content": ""}), ("edit", {"old_string": "a", "new_string": "b"})],
)
def test_a_path_past_the_kernels_limit_is_refused_unseen(api, tool, arguments):
    def refusal(size):
        result = api["chat"].ask("tools/call", name=tool, arguments=arguments | {"file_path": ("/a" * size)[:size]})
        assert result["isError"]
        return result["content"][0]["text"]

    assert "4095 bytes" in refusal(4096) and "4095 bytes" in refusal(200_000) and "256 KiB" in refusal(1 << 20)
    assert api["chat"]("GET")["wakes"] == 0
    assert "4095 bytes" not in refusal(4095)
