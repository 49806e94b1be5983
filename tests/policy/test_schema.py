import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from privsql.policy.schema import schema_text

POLICIES = Path(__file__).parents[2] / "policies"


def faults(text):
    schema = json.loads(schema_text())
    Draft202012Validator.check_schema(schema)
    # To an editor, a date is text.
    document = json.loads(json.dumps(YAML(typ="safe").load(text), default=str))
    return [error.message for error in Draft202012Validator(schema).iter_errors(document)]


def test_the_stored_schema_is_the_model_s():
    assert (POLICIES / "policy.schema.json").read_text() == schema_text() + "\n", "Run `make schema`."


@pytest.mark.parametrize("path", sorted(POLICIES.glob("*.yaml")), ids=lambda path: path.name)
def test_it_accepts_the_worked_policies(path):
    assert faults(path.read_text("utf-8")) == []


@pytest.mark.parametrize(
    ("keys", "valid"),
    [
        ("from: u, key: [a, b], unit: row, k: {default: 5}, columns: {a: , b: {values: [1.5]}}", True),
        ("unitt: id", False),
        ("roles: ", False),
        ("min_group_size: many", False),
        ("columns: {a: {bounds: [1]}}", False),
        ("columns: {a: {hidden: 'yes'}}", False),
    ],
)
def test_it_knows_the_keys_and_their_forms(keys, valid):
    assert (not faults(f"{{version: 1, state: s, tables: {{t: {{protection: noise, {keys} }}}}}}")) == valid
