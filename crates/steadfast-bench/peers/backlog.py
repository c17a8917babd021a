"""Fills a topic with synthetic readings, in one of the formats that the sink's benchmark compares.

Usage: backlog.py BROKERS TOPIC REGISTRY_URL json|connect|avro COUNT
"""

import json
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

START = datetime(2026, 3, 1, tzinfo=UTC)
AVRO = {
    "type": "record",
    "name": "Reading",
    "fields": [
        {"name": "patient_id", "type": "string"},
        {"name": "event_time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "heart_rate", "type": "int"},
    ],
}
CONNECT = {
    "type": "struct",
    "fields": [
        {"field": "patient_id", "type": "string"},
        {"field": "event_time", "type": "string", "name": "io.debezium.time.ZonedTimestamp"},
        {"field": "heart_rate", "type": "int32"},
    ],
}


def in_json(value: object) -> bytes:
    return json.dumps(value, default=datetime.isoformat, separators=(",", ":")).encode()


def fill(brokers: str, topic: str, registry: str, kind: str, count: str) -> None:
    avro = AvroSerializer(SchemaRegistryClient({"url": registry}), json.dumps(AVRO))
    context = SerializationContext(topic, MessageField.VALUE)
    encoders: dict[str, Callable[[dict[str, Any]], bytes | None]] = {
        "json": in_json,
        "connect": lambda reading: in_json({"schema": CONNECT, "payload": reading}),
        "avro": lambda reading: avro(reading, context),
    }
    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 100})
    for n in range(int(count)):
        patient, time = f"p{n % 1000:03}", START + timedelta(seconds=n // 1000)
        reading = {"patient_id": patient, "event_time": time, "heart_rate": 50 + n % 70}
        producer.produce(topic, encoders[kind](reading), patient.encode())
        if n % 50_000 == 0:
            producer.flush()
    producer.flush()


if __name__ == "__main__":
    fill(*sys.argv[1:])
