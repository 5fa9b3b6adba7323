"""The driver for three Python clients: driver.py CLIENT, then the command line in doc.go."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator

HEADERS = [("origin", b"test")]
stopping = threading.Event()


def login(*names: str) -> dict[str, str]:
    """LOGIN as a client's settings, given its names for the protocol and for LOGIN's fields."""
    return dict(zip(names, ["SASL_SSL", *os.environ["LOGIN"].split()])) if "LOGIN" in os.environ else {}


CONFLUENT = login("security.protocol", "sasl.mechanism", "sasl.username", "sasl.password", "ssl.ca.location")
KAFKA_PYTHON = login("security_protocol", "sasl_mechanism", "sasl_plain_username", "sasl_plain_password", "ssl_cafile")


def records() -> Iterator[list[bytes]]:
    for line in sys.stdin.buffer:
        yield line.rstrip(b"\n").split(b"\t")


def show(topic: str, partition: int, offset: int, key: bytes, value: bytes, headers: Iterable[tuple[str, bytes]]) -> None:
    pairs = ",".join(f"{name}={data.decode()}" for name, data in headers)
    print(topic, partition, offset, key.decode(), value.decode(), pairs, sep="\t", flush=True)


def confluent_produce(bootstrap: str, topic: str, codec: str) -> None:
    from confluent_kafka import Producer

    errors = []
    producer = Producer({"bootstrap.servers": bootstrap, "compression.type": codec, "enable.idempotence": True} | CONFLUENT)
    for key, value in records():
        producer.produce(topic, value, key, headers=HEADERS, on_delivery=lambda err, _: err and errors.append(err))
        producer.poll(0)
    producer.flush()
    if errors:
        sys.exit(str(errors[0]))


def confluent_consume(bootstrap: str, topics: str, group: str, protocol: str = "classic") -> None:
    from confluent_kafka import Consumer

    consumer = Consumer(
        {"bootstrap.servers": bootstrap, "group.id": group, "auto.offset.reset": "earliest", "group.protocol": protocol}
        | CONFLUENT
    )
    consumer.subscribe(topics.split(","))
    while not stopping.is_set():
        m = consumer.poll(0.2)
        if m is None:
            continue
        if m.error():
            sys.exit(str(m.error()))
        show(m.topic(), m.partition(), m.offset(), m.key(), m.value(), m.headers())
    consumer.close()


def kafka_python_produce(bootstrap: str, topic: str, codec: str) -> None:
    from kafka import KafkaProducer

    producer = KafkaProducer(
        bootstrap_servers=bootstrap.split(","), compression_type=None if codec == "none" else codec, **KAFKA_PYTHON
    )
    for sent in [producer.send(topic, value, key, HEADERS) for key, value in records()]:
        sent.get()
    producer.close()


def kafka_python_consume(bootstrap: str, topics: str, group: str) -> None:
    from kafka import KafkaConsumer

    consumer = KafkaConsumer(
        *topics.split(","), bootstrap_servers=bootstrap.split(","), group_id=group, auto_offset_reset="earliest", **KAFKA_PYTHON
    )
    while not stopping.is_set():
        for batch in consumer.poll(timeout_ms=1000).values():
            for m in batch:
                show(m.topic, m.partition, m.offset, m.key, m.value, m.headers)
    consumer.close()


async def aiokafka_produce(bootstrap: str, topic: str, codec: str) -> None:
    from aiokafka import AIOKafkaProducer

    sent, lines = [], records()
    async with AIOKafkaProducer(
        bootstrap_servers=bootstrap.split(","),
        compression_type=None if codec == "none" else codec,
        enable_idempotence=True,
    ) as producer:
        while record := await asyncio.to_thread(next, lines, None):
            sent.append(await producer.send(topic, record[1], record[0], headers=HEADERS))
        await asyncio.gather(*sent)


async def aiokafka_consume(bootstrap: str, topics: str, group: str) -> None:
    from aiokafka import AIOKafkaConsumer

    async with AIOKafkaConsumer(
        *topics.split(","), bootstrap_servers=bootstrap.split(","), group_id=group, auto_offset_reset="earliest"
    ) as consumer:
        while not stopping.is_set():
            for batch in (await consumer.getmany(timeout_ms=200)).values():
                for m in batch:
                    show(m.topic, m.partition, m.offset, m.key, m.value, m.headers)


signal.signal(signal.SIGTERM, lambda *_: stopping.set())
client, verb, *args = sys.argv[1:]
result = globals()[f"{client}_{verb}"](*args)
if asyncio.iscoroutine(result):
    asyncio.run(result)
