"""Sends orders with Confluent's serializers, whose schemas have references and logical types.

Usage: serializers.py BROKERS TOPIC REGISTRY_URL avro|protobuf|json first|second

The second version of each schema has one more field, and its order has the id 2.
"""

import fcntl
import importlib
import json
import sys
import tempfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext

brokers, topic, url, kind, version = sys.argv[1:]
registry = SchemaRegistryClient({"url": url})
is_second = version == "second"
order_id = 2 if is_second else 1
PLACED = datetime(9999, 12, 31, 23, 59, 59, 123000, UTC)
TOKEN = "0a0b0c0d-0000-4000-8000-000000000001"
PLAIN = {"state": "PAID", "tags": ["a", 'b"'], "counts": {"x": 1}, "weight": 0.1, "address": {"city": "Oslo"}}
if is_second:
    PLAIN["coupon"] = 7


def referring_to(name, inner, outer, schema_type):
    subject = f"{topic}-address"
    registry.register_schema(subject, Schema(json.dumps(inner), schema_type))
    return Schema(json.dumps(outer), schema_type, [SchemaReference(name, subject, 1)])


def avro():
    from confluent_kafka.schema_registry.avro import AvroSerializer

    def record(name, **fields):
        fields = [{"name": name, "type": kind} for name, kind in fields.items()]
        return {"type": "record", "name": name, "namespace": "shop", "fields": fields}

    order = record(
        "Order",
        price={"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2},
        day={"type": "int", "logicalType": "date"},
        placed=["null", {"type": "long", "logicalType": "timestamp-micros"}],
        opens={"type": "int", "logicalType": "time-millis"},
        token={"type": "string", "logicalType": "uuid"},
        raw={"type": "fixed", "name": "Three", "size": 3},
        state={"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
        tags={"type": "array", "items": "string"},
        counts={"type": "map", "values": "long"},
        weight="float",
        note=["null", "string"],
        address="shop.Address",
    )
    if is_second:
        order["fields"].append({"name": "coupon", "type": ["null", "long"], "default": None})
    value = {
        "price": Decimal("-123.45"),
        "day": date(2026, 3, 1),
        "placed": PLACED,
        "opens": time(9, 30),
        "token": UUID(TOKEN),
        "raw": b"\x00\xff\x10",
        "note": None,
        **PLAIN,
    }
    schema = referring_to("shop.Address", record("Address", city="string"), order, "AVRO")
    key = AvroSerializer(registry, json.dumps(record("Key", id="long")))
    return (key, {"id": order_id}), (AvroSerializer(registry, schema), value)


def protobuf():
    import google.type
    import grpc_tools
    from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
    from grpc_tools import protoc

    folder = Path(tempfile.mkdtemp(dir="."))
    (folder / "address.proto").write_text('syntax = "proto3"; package shop; message Address { string city = 1; }')
    (folder / "order.proto").write_text(f"""
        syntax = "proto3"; package shop;
        import "address.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
        import "google/type/date.proto"; import "google/type/timeofday.proto"; import "google/type/decimal.proto";
        message Key {{ int64 id = 1; }}
        message Shop {{
            enum State {{ NEW = 0; PAID = 1; }}
            message Order {{
                google.type.Decimal price = 1; google.type.Date day = 2; google.protobuf.Timestamp placed = 3;
                google.type.TimeOfDay opens = 4; google.protobuf.StringValue token = 5; bytes raw = 6; State state = 7;
                repeated string tags = 8; map<string, int64> counts = 9; float weight = 10; optional string note = 11;
                Address address = 12; {"int64 coupon = 13;" if is_second else ""}
            }}
        }}""")
    includes = [folder, Path(grpc_tools.__file__).parent / "_proto", Path(google.type.__path__[0]).parents[1]]
    files = ["address.proto", "order.proto"]
    assert protoc.main(["protoc", *(f"-I{path}" for path in includes), f"--python_out={folder}", *files]) == 0
    sys.path.append(str(folder))
    shop = importlib.import_module("order_pb2")
    value = shop.Shop.Order(
        price={"value": "-123.45"},
        day={"year": 2026, "month": 3, "day": 1},
        placed=PLACED,
        opens={"hours": 9, "minutes": 30},
        token={"value": TOKEN},
        raw=b"\x00\xff\x10",
        **PLAIN,
    )
    key = ProtobufSerializer(shop.Key, registry), shop.Key(id=order_id)
    return key, (ProtobufSerializer(shop.Shop.Order, registry), value)


def json_schema():
    from confluent_kafka.schema_registry.json_schema import JSONSerializer

    def record(title, **properties):
        draft = "http://json-schema.org/draft-07/schema#"
        return {"$schema": draft, "title": title, "type": "object", "properties": properties}

    def in_connect(name, **more):
        return {"title": f"org.apache.kafka.connect.data.{name}", **more}

    order = record(
        "Order",
        price=in_connect("Decimal", type="number"),
        day={"$ref": "address.json#/definitions/day"},
        placed={"oneOf": [{"type": "null"}, {"type": "string", "format": "date-time"}]},
        opens=in_connect("Time", type="integer"),
        token={"type": "string", "format": "uuid"},
        raw={"type": "string", "contentEncoding": "base64"},
        state={"type": "string"},
        tags={"type": "array", "items": {"type": "string"}},
        counts={"type": "object", "additionalProperties": {"type": "integer"}},
        weight={"type": "number"},
        note={"type": ["null", "string"]},
        address={"$ref": "address.json"},
        **({"coupon": {"type": "integer"}} if is_second else {}),
    )
    address = record("Address", city={"type": "string"}) | {"definitions": {"day": in_connect("Date", type="integer")}}
    value = {
        "price": -123.45,
        "day": 20513,
        "placed": PLACED.isoformat(),
        "opens": 34_200_000,
        "token": TOKEN,
        "raw": "AP8Q",
        "note": None,
        **PLAIN,
    }
    key = JSONSerializer(json.dumps(record("Key", id={"type": "integer"})), registry), {"id": order_id}
    return key, (JSONSerializer(referring_to("address.json", address, order, "JSON"), registry), value)


# Tests share the subjects of their references, and Apicurio refuses one of two clients that create a subject at once.
with open(__file__) as turn:
    fcntl.flock(turn, fcntl.LOCK_EX)
    parts = {"avro": avro, "protobuf": protobuf, "json": json_schema}[kind]()
    key, value = (
        serialize(part, SerializationContext(topic, field))
        for (serialize, part), field in zip(parts, [MessageField.KEY, MessageField.VALUE], strict=True)
    )
producer = Producer({"bootstrap.servers": brokers})
producer.produce(topic, value, key)
assert producer.flush(60) == 0
