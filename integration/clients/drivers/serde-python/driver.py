"""Drives confluent-kafka's serializers. serializers_test.go describes the lines that it reads and prints."""

import json
import sys
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, json_format, message_factory

HEADER = "__value_schema_id"
URL, SCHEMAS = sys.argv[1], Path(sys.argv[2])
DESCRIPTORS = json_format.Parse((SCHEMAS / "descriptors.json").read_text(), descriptor_pb2.FileDescriptorSet())
Order = message_factory.GetMessages(DESCRIPTORS.file)["shop.Order"]


def write(client: SchemaRegistryClient, kind: str, topic: str, registers: bool, text: str) -> str:
    conf: dict[str, Any] = {"auto.register.schemas": registers}
    if not registers:
        conf["schema.id.serializer"] = header_schema_id_serializer
    context = SerializationContext(topic, MessageField.VALUE, [])
    if kind == "avro":
        value = AvroSerializer(client, (SCHEMAS / "order.avsc").read_text(), conf=conf)(json.loads(text), context)
    elif kind == "json":
        value = JSONSerializer((SCHEMAS / "order.json").read_text(), client, conf=conf)(json.loads(text), context)
    else:
        value = ProtobufSerializer(Order, client, conf)(json_format.Parse(text, Order()), context)
    return value.hex() + ":" + dict(context.headers).get(HEADER, b"").hex()


def read(client: SchemaRegistryClient, kind: str, topic: str, text: str) -> str:
    value, header = (bytes.fromhex(part) for part in text.split(":"))
    context = SerializationContext(topic, MessageField.VALUE, [(HEADER, header)] if header else [])
    if kind == "avro":
        return json.dumps(AvroDeserializer(client)(value, context))
    if kind == "json":
        return json.dumps(JSONDeserializer(None, schema_registry_client=client)(value, context))
    return json.dumps(json_format.MessageToDict(ProtobufDeserializer(Order, {}, client)(value, context)))


for line in sys.stdin:
    verb, kind, topic, text = line.split()
    # A new client has nothing cached, so each line reaches the registry.
    with SchemaRegistryClient({"url": URL}) as registry:
        print(read(registry, kind, topic, text) if verb == "read" else write(registry, kind, topic, verb == "register", text), flush=True)
