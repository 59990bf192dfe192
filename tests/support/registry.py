"""Two schema registries on loopback: Apicurio's real one, and a stand-in that can ask for a login or fail."""

import json
import subprocess
import sys
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import message_factory, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.type import date_pb2, money_pb2
from google.type import decimal_pb2 as google_decimal_pb2

from headstart.local.processes import answering, free_port
from tests.support.servers import require

APICURIO = "2.3.1.Final"
CACHE = Path(__file__).parents[2] / ".cache" / f"apicurio-{APICURIO}"
COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy"
WELL_KNOWN = timestamp_pb2, wrappers_pb2, decimal_pb2, google_decimal_pb2, date_pb2, money_pb2


@contextmanager
def apicurio():
    """Yields the URL of its Confluent API. It keeps its schemas in memory."""
    require("java", "default-jre-headless")
    require("mvn", "maven")
    if not CACHE.is_dir():
        partial = CACHE.with_name("apicurio.partial")
        artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{APICURIO}:tar.gz:all"
        subprocess.run(["mvn", "--quiet", "--batch-mode", COPY, artifact, f"-DoutputDirectory={partial}"], check=True)
        (archive,) = partial.glob("*.tar.gz")
        with tarfile.open(archive) as packed:
            packed.extractall(partial, filter="data")
        archive.unlink()
        partial.rename(CACHE)
    port, (jar,) = free_port(), CACHE.glob("*-runner.jar")
    options = "-Xmx512m", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    with answering(["java", *options, "-jar", jar], f"{url}/subjects"):
        yield url


@contextmanager
def replying(reply, tls=None):
    """Yields the URL of a server whose `reply(request)` gives a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            status, body = reply(self)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class StandIn:
    """Serves what Confluent's serializers have registered with their own client's mock."""

    def __init__(self):
        self.client = SchemaRegistryClient.new_client({"url": "mock://"})
        self.url = self.authorization = self.failure = None
        self.asked = []

    def reply(self, request):
        self.asked.append(path := urlsplit(request.path).path)
        if self.failure:
            return self.failure
        if request.headers.get("Authorization") != self.authorization:
            return 401, {"error_code": 401}
        try:
            match list(map(unquote, path.split("/")[1:])):
                case ["schemas", "ids", number]:
                    schema = self.client.get_schema(int(number))
                case ["schemas", "guids", guid]:
                    schema = self.client.get_schema_by_guid(guid)
                case ["subjects", subject, "versions", version]:
                    schema = self.client.get_version(subject, int(version)).schema
                case _:
                    return 404, {"error_code": 404}
        except SchemaRegistryError:
            return 404, {"error_code": 40403}
        # As Confluent's server does before 7.9.
        if "format=" in request.path and schema.schema_type != "PROTOBUF":
            return 500, {"error_code": 500}
        return 200, schema.to_dict()


@contextmanager
def stand_in(tls=None):
    with replying((registry := StandIn()).reply, tls) as registry.url:
        yield registry


def serialized(serializer, value, topic="bars", field=MessageField.VALUE, headers=None):
    return serializer(value, SerializationContext(topic, field, headers))


def message_class(name, sources):
    """Compiles `.proto` files, given by their names."""
    known = [FileDescriptorProto.FromString(each.DESCRIPTOR.serialized_pb) for each in WELL_KNOWN]
    with tempfile.TemporaryDirectory() as folder:
        for file, source in sources.items():
            Path(folder, file).write_text(source)
        Path(folder, "known").write_bytes(FileDescriptorSet(file=known).SerializeToString())
        flags = "--descriptor_set_in=known", "--descriptor_set_out=out", "--include_imports", "-I."
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, *sources], cwd=folder, check=True)
        pool = DescriptorPool()
        for file in FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file:
            pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
