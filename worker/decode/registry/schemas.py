"""Turns an Avro, Protobuf or JSON schema into a function from a payload to a dict.

It imports the libraries of the `registry` extra, and so is loaded only when a registry is set.
"""

import base64
import functools
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import confluent_kafka.schema_registry.protobuf  # noqa: F401  # Loads the built-in types.
import fastavro
import orjson
import referencing.jsonschema
from confluent_kafka.schema_registry.common.protobuf import get_inline_tags
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.schema_registry.wildcard_matcher import wildcard_match
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from worker.decode import reasons
from worker.decode.documents import parse
from worker.decode.reasons import DecodeError

Reader = Callable[[bytes], Any]
_Definitions = list[tuple[str, str]]  # Names and texts. The last is the record's own schema.

_TAGS = "confluent:tags"
_ENVELOPES = ("after", "before", "payload", "properties")  # Their fields count as the record's.
_MAX_DEPTH = 8  # A schema may refer to itself.


class _Field(NamedTuple):
    """A field of a schema in any of the formats, as far as rules that encrypt refer to it."""

    name: str | None  # None stands for any key of a map.
    full_name: str  # By which the schema's metadata tags it.
    tags: Iterable[str]
    fields: Iterator["_Field"]


class Encryption:
    """A schema's rules that encrypt, held against the paths that are read.

    Shoal does not decrypt, so it refuses a schema rather than take ciphertext for an id. Without
    `paths`, all fields count as read.
    """

    def __init__(self, schema: Any, paths: Iterable[str] | None) -> None:
        rule_set = schema.rule_set
        metadata = schema.metadata
        rules = (rule_set.domain_rules or []) + (rule_set.encoding_rules or []) if rule_set else []
        self.rules = [
            rule
            for rule in rules
            if str(rule.type).upper() in ("ENCRYPT", "ENCRYPT_PAYLOAD") and not rule.disabled
        ]
        self._tags_by_pattern = metadata.tags.tags if metadata and metadata.tags else {}
        self._paths = {()} if paths is None else set(map(_field_names, paths))

    def require_clear(self, fields: Iterator[_Field]) -> None:
        """Raises DecodeError if a field that is read is encrypted."""
        is_whole = any(rule.type.upper() == "ENCRYPT_PAYLOAD" for rule in self.rules)
        if is_whole or (self.rules and self._reaches(fields, self._paths, _MAX_DEPTH)):
            raise DecodeError(reasons.ENCRYPTED)

    def _reaches(self, fields: Iterator[_Field], paths: set[Any], depth: int) -> bool:
        for field in fields:
            rest = {path[1:] for path in paths if not path or field.name in (path[0], None)}
            if rest and self._encrypts(field):
                return True
            if field.name in _ENVELOPES:
                rest |= paths
            if rest and depth and self._reaches(field.fields, rest, depth - 1):
                return True
        return False

    def _encrypts(self, field: _Field) -> bool:
        tags = set(field.tags)
        for pattern, more in self._tags_by_pattern.items():
            if wildcard_match(field.full_name, pattern):
                tags.update(more)
        return any(not rule.tags or tags.intersection(rule.tags) for rule in self.rules)


def _field_names(path: str) -> tuple[str, ...]:
    return tuple(step for step in path.split(".") if not step.isdecimal())


def _reporting_errors(build: Callable[..., Reader]) -> Callable[..., Reader]:
    """Make a reader raise only DecodeError, since no library here has one class for its errors."""

    def build_safely(*arguments: Any) -> Reader:
        try:
            read = build(*arguments)
        except DecodeError as error:
            return functools.partial(_refuse, error.reason)
        except Exception:
            return functools.partial(_refuse, reasons.UNREADABLE_SCHEMA)

        def read_safely(payload: bytes) -> Any:
            try:
                return read(payload)
            except DecodeError:
                raise
            except Exception:
                raise DecodeError(reasons.SCHEMA_MISMATCH) from None

        return read_safely

    return build_safely


def _refuse(reason: str, payload: bytes) -> Any:
    raise DecodeError(reason)


@_reporting_errors
def json_reader(definitions: _Definitions, encryption: Encryption) -> Reader:
    if definitions:
        draft = referencing.jsonschema.DRAFT7
        resources = [
            (name, draft.create_resource(orjson.loads(text))) for name, text in definitions
        ]
        resolver = referencing.Registry().with_resources(resources).resolver()
        encryption.require_clear(_json_fields({"$ref": "#"}, resolver, "$"))
    return parse


def _json_fields(schema: Any, resolver: Any, path: str) -> Iterator[_Field]:
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        referred = resolver.lookup(schema["$ref"])
        yield from _json_fields(referred.contents, referred.resolver, path)
    branches = [each for word in ("allOf", "anyOf", "oneOf") for each in schema.get(word, ())]
    for inner in (schema.get("items"), *branches):
        yield from _json_fields(inner, resolver, path)
    for name, inner in schema.get("properties", {}).items():
        tags = inner.get(_TAGS, ()) if isinstance(inner, dict) else ()
        full_name = f"{path}.{name}"
        yield _Field(name, full_name, tags, _json_fields(inner, resolver, full_name))


@_reporting_errors
def avro_reader(definitions: _Definitions, encryption: Encryption, is_key: bool) -> Reader:
    named: dict[str, Any] = {}
    for _, text in definitions:
        schema = fastavro.parse_schema(orjson.loads(text), named)
    encryption.require_clear(_avro_fields(schema, named))

    def read(payload: bytes) -> Any:
        stream = io.BytesIO(payload)
        document = fastavro.schemaless_reader(stream, schema, None)
        if is_key and stream.read(1):  # A binary integer can start like a frame.
            raise DecodeError(reasons.BINARY_KEY)
        return document

    return read


def is_single_value(avro_schema: str) -> bool:
    """Whether it is a primitive type, or a record of one field."""
    try:
        schema = orjson.loads(avro_schema)
        return isinstance(schema, str) or len(schema["fields"]) == 1
    except (ValueError, TypeError, KeyError):
        return False


def _avro_fields(schema: Any, named: dict[str, Any]) -> Iterator[_Field]:
    if isinstance(schema, str):
        schema = named.get(schema, {})
    if isinstance(schema, list):
        for branch in schema:
            yield from _avro_fields(branch, named)
    elif "items" in schema:
        yield from _avro_fields(schema["items"], named)
    elif "values" in schema:
        yield _Field(None, "", (), _avro_fields(schema["values"], named))
    else:
        for field in schema.get("fields", ()):
            full_name = f"{schema['name']}.{field['name']}"
            inner = _avro_fields(field["type"], named)
            yield _Field(field["name"], full_name, field.get(_TAGS, ()), inner)


@_reporting_errors
def protobuf_reader(definitions: _Definitions, encryption: Encryption) -> Reader:
    pool = descriptor_pool.DescriptorPool()
    for name, text in definitions:
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
        file.name = name
        _add_file(pool, file)

    @functools.cache
    def message_class(indexes: tuple[int, ...]) -> Any:
        names = [file.package] if file.package else []
        messages = file.message_type
        for index in indexes:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        descriptor = pool.FindMessageTypeByName(".".join(names))
        encryption.require_clear(_protobuf_fields(descriptor))
        return message_factory.GetMessageClass(descriptor)

    def read(payload: bytes) -> Any:
        # The payload starts with the position of its message type in the schema.
        frame = SchemaId("PROTOBUF")
        body = frame.from_bytes(io.BytesIO(bytes(5) + payload)).read()
        return _plain(message_class(tuple(frame.message_indexes or [0])).FromString(body))

    return read


def _protobuf_fields(descriptor: Any) -> Iterator[_Field]:
    for field in descriptor.fields if descriptor else ():
        inner = _protobuf_fields(field.message_type)
        yield _Field(field.name, field.full_name, get_inline_tags(field), inner)


def _add_file(pool: Any, file: Any) -> None:
    for name in file.dependency:
        try:
            pool.FindFileByName(name)
        except KeyError:
            built_in = descriptor_pool.Default().FindFileByName(name).serialized_pb
            _add_file(pool, descriptor_pb2.FileDescriptorProto.FromString(built_in))
    pool.Add(file)


def _plain(message: Any) -> Any:
    """A message as a dict. `MessageToDict` is slow on vectors, and can't tell 0.0 from unset."""
    if message.DESCRIPTOR.file.package == "google.protobuf":  # Timestamps, wrappers and structs.
        return json_format.MessageToDict(message)
    fields = {field.name: _plain_value(field, value) for field, value in message.ListFields()}
    for field in message.DESCRIPTOR.fields:
        if field.name not in fields:
            # proto3 does not write zeros. A zero id, subject or time is taken to be missing.
            default = field.default_value
            if field.has_presence:
                fields[field.name] = None
            elif type(default) is float or (field.enum_type and default == 0):
                fields[field.name] = _plain_value(field, default)
    return fields


def _plain_value(field: Any, value: Any) -> Any:
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = field.message_type.fields_by_name["value"]
        return {key: _plain_value(entry, each) for key, each in value.items()}
    if hasattr(value, "append"):
        is_scalar = not (field.message_type or field.enum_type)
        return list(value) if is_scalar else [_plain_value(field, each) for each in value]
    if field.enum_type and (member := field.enum_type.values_by_number.get(value)):
        return None if member.name.endswith("UNSPECIFIED") else member.name
    return _plain(value) if field.message_type else value
