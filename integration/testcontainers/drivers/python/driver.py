"""Starts containers with Python's Kafka module. The package comment in ../../doc.go describes the requests."""

import sys
import time
from contextlib import ExitStack

from kafka import KafkaConsumer, KafkaProducer
from testcontainers.community.kafka import KafkaContainer
from testcontainers.core.network import Network

TOPIC = "greetings"


def produce_and_consume(address: str) -> float:
    """Returns when the record was acknowledged."""
    producer = KafkaProducer(bootstrap_servers=address, acks="all")
    producer.send(TOPIC, b"hello").get(timeout=60)
    acknowledged = time.monotonic()
    producer.close()

    consumer = KafkaConsumer(TOPIC, bootstrap_servers=address, group_id="readers", auto_offset_reset="earliest")
    value = next(consumer).value
    if value != b"hello":
        raise ValueError(f"read {value!r}")
    consumer.commit()
    consumer.close()
    return acknowledged


def start(request: list[str], cleanup: ExitStack) -> str:
    kafka = KafkaContainer(request[0])
    if "kraft" in request:
        kafka.with_kraft()
    if "network" in request:
        kafka.with_network(cleanup.enter_context(Network())).with_network_aliases("kafka")
    for word in request:
        if "=" in word:
            kafka.with_env(*word.split("=", 1))
    cleanup.callback(kafka.stop)

    begin = time.monotonic()
    try:
        kafka.start()
    except RuntimeError as error:
        return f"failed {error} {b' '.join(kafka.get_logs()).decode()}".replace("\n", " ")
    started = time.monotonic()
    acknowledged = started if "empty" in request else produce_and_consume(kafka.get_bootstrap_server())
    return f"started {kafka.get_wrapped_container().id} {(started - begin) * 1000} {(acknowledged - begin) * 1000}"


def main() -> None:
    while line := sys.stdin.readline():
        with ExitStack() as cleanup:
            print(start(line.rstrip("\n").split("\t"), cleanup), flush=True)
            sys.stdin.readline()
        print("stopped", flush=True)


if __name__ == "__main__":
    main()
