"""`napbox schema`, held against a real validator, the loader and the docs."""

import json
import re
import tomllib

import pytest
from jsonschema import Draft7Validator

from harness import CHECKOUT

PUBLISHED = CHECKOUT / "docs/napbox.schema.json"
SCHEMA = json.loads(PUBLISHED.read_text())
VALIDATOR = Draft7Validator(SCHEMA)


def keys(table=SCHEMA, prefix=""):
    for name, schema in table["properties"].items():
        yield from keys(schema, f"{prefix}{name}.") if "properties" in schema else [(prefix + name, schema)]


@pytest.fixture
def refusal(cli):
    """What the loader says of one setting."""

    def load(key, value):
        needed = "workbench.projects_dir = 'projects'\n" * (key.startswith("workbench.") and "projects_dir" not in key)
        overriding = {"NAPBOX_STATE_DIR": None, "NAPBOX_WORKSPACE": None}
        return cli("mcp", "list", config=f"{needed}{key} = {value}", env=overriding).stderr

    return load


def test_the_published_schema_is_the_programs(cli):
    Draft7Validator.check_schema(SCHEMA)
    assert cli("schema").stdout == PUBLISHED.read_text(), "run `napbox schema > docs/napbox.schema.json`"


def test_its_choices_and_ranges_are_the_loaders(refusal):
    compared = 0
    for key, schema in keys():
        is_list = "items" in schema
        rule = schema.get("items", schema).get("anyOf", [{}])[0]
        if "enum" in rule:
            said = refusal(key, '["?"]' if is_list else '"?"')
            assert re.findall(r'"([\w-]+)"', said.partition("must be one of")[2].partition(", not")[0]) == rule["enum"]
        elif rule.get("type") == "integer":
            assert f"from {rule['minimum']} to {rule['maximum']}" in refusal(key, -1), key
        else:
            continue
        compared += 1
    assert compared > 20


def test_its_other_types_are_the_loaders(refusal):
    for key, schema in keys():
        examples = schema.get("examples", [])
        expected = {"boolean": "true or false", "array": "a list", "object": "a table"}.get(str(schema.get("type")))
        expected = "a length of time" if "30s" in examples else "a size" if "2GiB" in examples else expected
        if schema.get("type") == "string":
            assert "must be a string" in refusal(key, "[]"), key
        elif expected:
            assert expected in refusal(key, -7), key


def test_the_loader_takes_each_key_of_a_server(refusal):
    for name in SCHEMA["definitions"]["servers"]["additionalProperties"]["properties"]:
        assert "not a known key" not in refusal(f"mcp.a.{name}", '"x"')
    assert "not a known key" in refusal("mcp.a.colour", '"x"')


def test_the_examples_in_the_docs_are_valid():
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]
    blocks = [(page, block) for page in pages for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S)]
    examples = [(page, tomllib.loads(block)) for page, block in blocks if "[dependencies]" not in block]
    assert len(examples) > 10
    assert [(page.name, error.message) for page, it in examples for error in VALIDATOR.iter_errors(it)] == []


@pytest.mark.parametrize(
    ("setting", "is_valid"),
    [
        ('sandbox.network = "${NETWORK:-none}"', True),
        ('sandbox.netwrok = "open"', False),
        ('sandbox.network = "maybe"', False),
        ('network = "open"', False),
        ("pool.size = 1001", False),
        ("skills.paths = [1]", False),
        ('mcp.time.comand = "x"', False),
        ("sandbox.kubernetes.resources.request.cpu = 1", False),
        ('sandbox.opensandbox.volumes = [{ name = "a" }]', False),
    ],
)
def test_it_judges_as_the_loader_does(cli, setting, is_valid):
    assert VALIDATOR.is_valid(tomllib.loads(setting)) == is_valid
    assert (cli("mcp", "list", config=setting).returncode == 0) == is_valid
