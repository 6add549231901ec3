"""Reads records that are framed for a Schema Registry. Schemas are fetched on another thread."""

import importlib
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

from worker import logs
from worker.decode import reasons
from worker.decode.documents import frame_of
from worker.decode.reasons import DecodeError
from worker.errors import ShoalError, UsageError

_TIMEOUT_S = 2.0
_FIRST_RETRY_S = 0.25
_LAST_RETRY_S = 5.0
_UNKNOWN_FOR_S = 60.0  # How long an unknown id is not asked for again.
_NOT_FOUND = (40401, 40402, 40403)  # A subject, a version, a schema.
_REFUSED = (401, 403)
_NUMERIC_PROPERTIES = ("timeout", "cache.capacity", "cache.latest.ttl.sec")

Reader = Callable[[bytes], Any]  # Of the bytes after the schema id.


class Subject(NamedTuple):
    """A topic's keys or its values, and the fields that are read from them."""

    topic: str
    is_key: bool
    paths: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The subject under which serializers register a schema by default."""
        return f"{self.topic}-{'key' if self.is_key else 'value'}"


# A magic byte with an id or a GUID. Each schema context counts its own ids, hence the subject.
_SchemaId = tuple[bytes, Subject]


class RegistryUnavailable(ShoalError):
    """A schema can't be had just now. The records are not at fault: decode them again later."""


class Registry:
    """A Schema Registry's client, with a reader for each schema that has been fetched.

    `unframe` never blocks: it notes the schemas that it lacks, for `fetch_missing` to fetch.
    """

    def __init__(self, config: dict[str, str], blocking: bool = False) -> None:
        try:
            from confluent_kafka import schema_registry

            self._schemas = importlib.import_module("worker.decode.registry.schemas")
        except ImportError:
            raise UsageError("a registry needs an extra: pip install 'shoal[registry]'") from None
        self._refusal = schema_registry.SchemaRegistryError
        properties: dict[str, Any] = {"timeout": _TIMEOUT_S, **config, "max.retries": 0}
        try:
            for name in properties.keys() & _NUMERIC_PROPERTIES:
                properties[name] = float(properties[name])
            self._client = schema_registry.SchemaRegistryClient(properties)
        except (ValueError, TypeError, OSError) as error:
            # The client quotes a bad URL, which may hold a password.
            is_url = str(error).startswith("Invalid url")
            reason = "url must start with http:// or https://" if is_url else error
            raise UsageError(f"the registry's settings are wrong: {reason}") from None
        self._blocking = blocking
        # While the lookup thread runs, only it uses these.
        self._readers: dict[_SchemaId, Reader] = {}
        self._single_values: set[_SchemaId] = set()
        self._unknown: dict[_SchemaId, tuple[float, str]] = {}  # Until when, and why.
        self._last_read: tuple[bytes, str | None] = (1).to_bytes(5), None  # Or else the first id.
        self._missing: set[_SchemaId] = set()
        self._lookup: threading.Thread | None = None
        self._failure: str | None = None
        self._retry_at = 0.0
        self._retry_after_s = _FIRST_RETRY_S

    def unframe(self, subject: Subject, data: bytes) -> Any:
        """The document in a framed key or value. Call `fetch_missing` before trusting an error."""
        frame = frame_of(data)
        schema_id = frame, subject
        if reader := self._readers.get(schema_id):
            return reader(data[len(frame) :])
        until, reason = self._unknown.get(schema_id, (0, reasons.UNKNOWN_SCHEMA))
        if until <= time.monotonic():
            self._missing.add(schema_id)
        raise DecodeError(reason)

    def single_value_frames(self, subject: Subject) -> tuple[bytes, ...]:
        """The frames of the schemas so far that leave no room for several fields."""
        return tuple(frame for frame, each in self._single_values if each == subject)

    def fetch_missing(self) -> bool:
        """Whether `unframe` lacked schemas that it now has, so that decoding must be repeated.

        Unless it is blocking, it starts the lookup and raises RegistryUnavailable instead.
        """
        if not (missing := self._missing):
            return False
        self._missing = set()
        if self._blocking:
            self._look_up(missing)
            if not self._failure:
                return True
        elif not self._is_busy():
            self._lookup = threading.Thread(target=self._look_up, args=(missing,), daemon=True)
            self._lookup.start()
        raise self._unavailable()

    def require_idle(self) -> None:
        """Raise RegistryUnavailable, at almost no cost, while decoding again would be in vain."""
        if not self._blocking and self._is_busy():
            raise self._unavailable()

    def _is_busy(self) -> bool:
        return bool(self._lookup and self._lookup.is_alive()) or time.monotonic() < self._retry_at

    def _unavailable(self) -> RegistryUnavailable:
        return RegistryUnavailable(self._failure or "a schema is being fetched")

    def _look_up(self, schema_ids: Collection[_SchemaId]) -> None:
        """Fetch schemas. After a failure, note its cause and when to try again."""
        try:
            self._fetch_all(schema_ids)
        except self._refusal as error:
            failure = f"the Schema Registry answers with HTTP status {error.http_status_code}"
        except Exception as error:  # The client lets through those of HTTP, TLS, OAuth and JSON.
            failure = f"the Schema Registry gives no usable answer ({type(error).__name__})"
        else:
            self._failure = None
            self._retry_after_s = _FIRST_RETRY_S
            return
        self._failure = failure
        self._retry_at = time.monotonic() + self._retry_after_s
        self._retry_after_s = min(2 * self._retry_after_s, _LAST_RETRY_S)
        if not self._blocking:
            logs.warn("waiting for the Schema Registry", cause=failure)

    def _fetch_all(self, schema_ids: Collection[_SchemaId]) -> None:
        errors = {id_: error for id_ in sorted(schema_ids) if (error := self._fetch(id_))}
        # Some registries refuse an unknown id as they refuse wrong credentials. It is the id if
        # another schema can be read both after one refusal and before the next.
        if refused := [id_ for id_, error in errors.items() if error.error_code not in _NOT_FOUND]:
            if not self._can_read_a_schema():
                raise errors[refused[0]]
            errors |= {id_: self._fetch(id_) for id_ in refused}
        now = time.monotonic()
        self._unknown = {id_: entry for id_, entry in self._unknown.items() if entry[0] > now}
        for id_, error in errors.items():
            if error:
                is_unknown = error.error_code in _NOT_FOUND
                reason = reasons.UNKNOWN_SCHEMA if is_unknown else reasons.FORBIDDEN_SCHEMA
                self._unknown[id_] = (now + _UNKNOWN_FOR_S, reason)

    def _fetch(self, schema_id: _SchemaId) -> Any:
        """Keep a schema's reader, or return the registry's error if it lacks or refuses the id."""
        frame, subject = schema_id
        is_guid = frame[0] == 1
        # The schema may be registered under a subject of another name. A GUID needs none.
        for name in [None] if is_guid else [subject.name, None]:
            try:
                self._readers[schema_id] = self._reader(frame, name, subject)
                return None
            except self._refusal as error:
                status = error.http_status_code
                lacks_guids = is_guid and status == 404  # An older registry has no such path.
                if not (error.error_code in _NOT_FOUND or status in _REFUSED or lacks_guids):
                    raise
                refusal = error
        return refusal

    def _can_read_a_schema(self) -> bool:
        """Whether the credentials let any schema be read."""
        frame, name = self._last_read
        with suppress(self._refusal):
            return self._schema(frame, name).schema_str is not None
        with suppress(self._refusal):
            return any(map(self._client.get_latest_version, self._client.get_subjects()[:1]))
        return False

    def _schema(self, frame: bytes, subject_name: str | None, fmt: str | None = None) -> Any:
        self._client.clear_caches()  # They keep bad answers too, and ignore the format.
        if frame[0] == 1:
            return self._client.get_schema_by_guid(str(UUID(bytes=frame[1:])), fmt)
        return self._client.get_schema(int.from_bytes(frame), subject_name, fmt)

    def _reader(self, frame: bytes, subject_name: str | None, subject: Subject) -> Reader:
        schema = self._schema(frame, subject_name)
        if schema.schema_str is None:
            raise ValueError("what answered is not a registry")
        self._last_read = frame, subject_name
        encryption = self._schemas.Encryption(schema, None if subject.is_key else subject.paths)
        if schema.schema_type == "JSON":
            # JSON is read without its schema, which only says what is encrypted.
            definitions = self._definitions("", schema, None, set()) if encryption.rules else []
            return self._schemas.json_reader(definitions, encryption)
        if schema.schema_type == "PROTOBUF":
            schema = self._schema(frame, subject_name, "serialized")
            definitions = self._definitions("record.proto", schema, "serialized", set())
            return self._schemas.protobuf_reader(definitions, encryption)
        definitions = self._definitions("", schema, None, set())
        if not schema.references and self._schemas.is_single_value(schema.schema_str):
            self._single_values.add((frame, subject))
        return self._schemas.avro_reader(definitions, encryption, subject.is_key)

    def _definitions(
        self, name: str, schema: Any, fmt: str | None, seen: set[tuple[str, int]]
    ) -> list[tuple[str, str]]:
        """The name and text of each schema that one refers to, before its users, and of itself."""
        definitions = []
        for reference in schema.references or ():
            if (version := (reference.subject, reference.version)) not in seen:
                seen.add(version)
                referred = self._client.get_version(*version, deleted=True, fmt=fmt).schema
                definitions += self._definitions(reference.name, referred, fmt, seen)
        return [*definitions, (name, schema.schema_str)]
