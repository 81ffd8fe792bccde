"""The TypeScript example, as its users run it."""

import json
import shutil
import subprocess

from harness import CHECKOUT, PATIENCE
from harness.node import SOURCES, require_node
from harness.rest import Api

EXAMPLE = CHECKOUT / "examples/typescript"


def test_the_example_does_all_that_it_says(machine, http):
    node, server = require_node(), http()
    app = shutil.copytree(EXAMPLE, machine.root / "app", ignore=shutil.ignore_patterns("node_modules"))
    (app / "node_modules").symlink_to(node.project / "node_modules")
    variables = {"PATH": node.search_path, "NAPBOX_URL": server.url, "NAPBOX_TOKEN": server.token}
    # npm would ask its registry for a newer npm.
    variables = machine.environment(variables | {"npm_config_update_notifier": "false"})
    command = ["npm", "start", "--silent"]
    ran = subprocess.run(command, cwd=app, env=variables, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert (ran.returncode, ran.stderr) == (0, "")

    read, streamed, forked, deleted = [part.splitlines()[-3:] for part in ran.stdout.split("\n\n")]
    assert "south,5" in read[1] and read[2] == "sandbox: asleep, wakes: 0"
    assert streamed[1:] == ["south,5", "sandbox: awake, wakes: 1"]
    assert forked == ["not_found", "south,5", "sandbox: asleep, wakes: 0"]
    assert deleted == ["Deleted 2 workspaces."] and Api(server).workspaces() == []


def test_its_users_get_the_tested_versions():
    wanted, tested = (json.loads((folder / "package.json").read_text()) for folder in (EXAMPLE, SOURCES))
    for kind in ("dependencies", "devDependencies"):
        assert wanted[kind].items() <= tested[kind].items()
