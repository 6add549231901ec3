"""Holding documents to the JSON Schemas in docs/schemas."""

import jsonschema
import orjson

from scripts.worker_process import ROOT

SCHEMAS = ROOT / "docs" / "schemas"


def closed(schema):
    """The schema with no room for fields that it does not describe."""
    if not isinstance(schema, dict):
        return schema
    closing = {"additionalProperties": False} if "properties" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | closing


def validate(name, document):
    jsonschema.validate(document, closed(orjson.loads((SCHEMAS / f"{name}.json").read_bytes())))
