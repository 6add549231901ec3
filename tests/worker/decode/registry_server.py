"""A small Schema Registry over HTTP, which can be told to fail."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit
from uuid import UUID

import orjson
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext

BY_TOPIC = {"subject.name.strategy": lambda *_: "posts-value"}
IN_HEADER = BY_TOPIC | {"schema.id.serializer": header_schema_id_serializer}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = orjson.loads(self.rfile.read(int(self.headers["Content-Length"])))
        number = self.server.add(**body)
        self.answer(200, {"id": number, "guid": str(UUID(int=number))})

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append((path, self.headers["Authorization"]))
        (subject,) = parse_qs(urlsplit(self.path).query).get("subject", [None])
        if path.startswith("/schemas/guids/"):
            path = f"/schemas/ids/{UUID(path.rpartition('/')[2]).int}"
        self.server.is_answering.wait()
        if self.server.outage:
            self.answer(*self.server.outage)
        elif (path, subject) in self.server.by_subject:
            self.answer(*self.server.by_subject[path, subject])
        elif "format=serialized" in self.path and path in self.server.serialized_forms:
            self.answer(200, self.server.documents[path] | self.server.serialized_forms[path])
        elif path in self.server.documents:
            self.answer(200, self.server.documents[path])
        else:
            self.answer(*self.server.unknown)

    def answer(self, status, body):
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else orjson.dumps(body))

    def log_message(self, *_):
        pass


class Server(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.config = {"url": f"http://127.0.0.1:{self.server_port}"}
        self.documents = {}
        self.asked = []
        self.outage = None
        self.unknown = (404, {"error_code": 40403, "message": "Schema not found"})
        self.serialized_forms = {}
        self.by_subject = {}  # Answers that depend on the subject, as in a schema context.
        self.is_answering = threading.Event()
        self.is_answering.set()

    def add(self, **schema):
        number = len(self.documents) + 1
        path = f"/schemas/ids/{number}"
        self.documents[path] = schema
        if schema.get("schemaType") == "PROTOBUF":
            # A registry gives Protobuf as source text, unless it is asked for the descriptor.
            self.serialized_forms[path] = {"schema": schema["schema"]}
            self.documents[path] = schema | {"schema": 'syntax = "proto3";'}
        return number

    def serialized(self, schema, value, serializer=AvroSerializer, headers=None, field="value"):
        """With a list of `headers`, the schema's id is added to it instead of to the bytes."""
        write = serializer(
            schema_registry_client=SchemaRegistryClient(self.config),
            schema_str=orjson.dumps(schema).decode(),
            conf=BY_TOPIC if headers is None else IN_HEADER,
        )
        return write(value, SerializationContext("posts", field, headers))


@contextmanager
def running_registry():
    with Server() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.is_answering.set()
            server.shutdown()
            thread.join()
