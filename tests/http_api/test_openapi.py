"""The OpenAPI document: that the committed one is current, and that the server keeps to it under generated input."""

import json
import os
import subprocess

import pytest

from harness import CHECKOUT, VENV_BIN
from harness.rest import FULL_SIZE, Api, skill_archive

DOCUMENT = CHECKOUT / "docs/openapi.json"
# No schema can say what a sound archive is; and a workspace exists from its first use, so one can follow a DELETE.
NOT_PROMISED = "positive_data_acceptance,use_after_free"


def test_the_committed_document_is_current(http):
    served = json.dumps(Api(http()).client.get("/openapi.json").json(), indent=2, ensure_ascii=False) + "\n"
    if os.environ.get("NAPBOX_UPDATE_OPENAPI") == "1":
        DOCUMENT.write_text(served)
    assert DOCUMENT.read_text() == served, "run this test again with NAPBOX_UPDATE_OPENAPI=1"


def fuzz(machine, api, *flags, workspace=None):
    (config := machine.scratch_file(".toml")).write_text(
        f'[parameters]\n"path.id" = "{workspace}"' if workspace else ""
    )
    command = [VENV_BIN / "schemathesis", "--config-file", config, "run", DOCUMENT, "--url", api.server.origin]
    command += ["--header", f"Authorization: Bearer {api.token}", "--checks=all", f"--exclude-checks={NOT_PROMISED}"]
    command += ["--seed=1", "--generation-database=none", "--suppress-health-check=all", "--max-redirects=0"]
    command += ["--max-examples=100"] if FULL_SIZE else ["--max-examples=5", "--phases=examples,coverage,fuzzing"]
    run = subprocess.run([*command, *flags], env=machine.environment(), cwd=machine.cwd, capture_output=True, text=True)
    print(run.stdout, run.stderr)
    assert run.returncode == 0


@pytest.mark.timeout(3600 if FULL_SIZE else 300)
@pytest.mark.parametrize("workspace", [None, "furnished"])
def test_generated_requests_find_no_error_and_no_mismatch(http, machine, workspace):
    """This server has no MCP server and is given none, so it has nothing to start on the host or to dial."""
    api = Api(http("--skills", CHECKOUT / "examples/skills"))
    api["furnished"]("POST", "skills", content=skill_archive("added"))
    api["furnished"].sh("mkdir folder; echo 1 > 0; ln -s 0 link")
    spared = ["--exclude-operation-id=destroy", "--exclude-operation-id=destroy_by_owner"] if workspace else []
    fuzz(machine, api, "--exclude-operation-id=add_mcp", *spared, workspace=workspace)
    assert api["furnished"].names("mcps") == []


@pytest.mark.timeout(3600 if FULL_SIZE else 300)
def test_generated_server_entries_find_no_error_and_no_mismatch(http, machine):
    """The token admits entries for the sandbox alone, and no request to this server would start one even there."""
    agent = Api(http())["only"].with_own_token()
    fuzz(machine, agent.api, "--include-operation-id=add_mcp", workspace="only")
    assert agent("GET")["wakes"] == 0 and {server["location"] for server in agent("GET", "mcps")["mcps"]} <= {"sandbox"}
