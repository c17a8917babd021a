"""A peer of the sink: confluent-kafka and psycopg, with one upsert and one commit for each batch.

Usage: consumer.py BROKERS TOPIC GROUP DATABASE_URL REGISTRY_URL json|connect|avro
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import psycopg
from confluent_kafka import Consumer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

UPSERT = """
INSERT INTO vitals (patient_id, event_time, heart_rate)
SELECT * FROM unnest(%s::text[], %s::timestamptz[], %s::integer[])
ON CONFLICT (patient_id, event_time) DO UPDATE SET heart_rate = excluded.heart_rate
"""


def consume(brokers: str, topic: str, group: str, url: str, registry: str, kind: str) -> None:
    avro = AvroDeserializer(SchemaRegistryClient({"url": registry}))
    context = SerializationContext(topic, MessageField.VALUE)
    decoders: dict[str, Callable[[bytes], Any]] = {
        "json": json.loads,
        "connect": lambda value: json.loads(value)["payload"],
        "avro": lambda value: avro(value, context),
    }
    decode = decoders[kind]
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            # By default it would rest for a second whenever its buffer is full.
            "fetch.queue.backoff.ms": 10,
        }
    )
    consumer.subscribe([topic])
    with psycopg.connect(url, autocommit=True) as database:
        while True:
            readings = (decode(message.value() or b"") for message in consumer.consume(5000, 0.1))
            # One statement may not change a row twice.
            latest = {(it["patient_id"], it["event_time"]): it["heart_rate"] for it in readings}
            if latest:
                patients, times = zip(*latest, strict=True)
                database.execute(UPSERT, (list(patients), list(times), list(latest.values())))
                consumer.commit(asynchronous=True)


if __name__ == "__main__":
    consume(*sys.argv[1:])
