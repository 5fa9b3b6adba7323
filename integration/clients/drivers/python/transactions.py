"""librdkafka's transactional producer, one call for each line of input: transactions.py BOOTSTRAP ID.

Each line is answered with "ok" or the name of the error.
"""

import sys

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

bootstrap, transactional_id = sys.argv[1:]
producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": transactional_id})


def send(topic: str, *keys: str) -> None:
    for key in keys:
        producer.produce(topic, key, key)
    producer.flush()


def offset(group: str, topic: str, partition: str, position: str) -> None:
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": group})
    positions = [TopicPartition(topic, int(partition), int(position))]
    producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
    consumer.close()


calls = {
    "init": producer.init_transactions,
    "begin": producer.begin_transaction,
    "send": send,
    "offset": offset,
    "commit": producer.commit_transaction,
    "abort": producer.abort_transaction,
}
for line in sys.stdin:
    name, *args = line.split()
    try:
        calls[name](*args)
        print("ok", flush=True)
    except KafkaException as e:
        print(e, file=sys.stderr)
        print(e.args[0].name(), flush=True)
