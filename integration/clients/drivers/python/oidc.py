"""Produces a line of input with librdkafka's own client-credentials flow: oidc.py TOPIC SETTING=VALUE..."""

import sys

from confluent_kafka import KafkaError, Producer


def main(topic: str, *settings: str) -> None:
    errors: list[KafkaError] = []
    producer = Producer(dict(setting.split("=", 1) for setting in settings))
    producer.produce(topic, input(), on_delivery=lambda err, _: err and errors.append(err))
    producer.flush()
    if errors:
        sys.exit(str(errors[0]))


main(*sys.argv[1:])
