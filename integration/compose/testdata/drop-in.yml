# Services as they are written for other Kafka images, with only the image changed.
x-image: &image klamm-test-klamm-1

x-combined: &combined
  CLUSTER_ID: dHJpby1jbHVzdGVyLWlkMQ
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@trio-1:9093,2@trio-2:9093,3@trio-3:9093
  KAFKA_LISTENERS: PLAINTEXT://:19092,CONTROLLER://:9093,PLAINTEXT_HOST://:9092
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
  KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
  KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
  KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
  KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
  KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
  KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
  KAFKA_LOG_DIRS: /tmp/kraft-combined-logs

services:
  apache:
    image: *image
    ports: ["127.0.0.1:19101:9092"]
    environment:
      <<: *combined
      CLUSTER_ID: bG9uZS1jbHVzdGVyLWlkMQ
      KAFKA_NODE_ID: 1
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@apache:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT_HOST://localhost:19101,PLAINTEXT://apache:19092

  trio-1:
    image: *image
    ports: ["127.0.0.1:19111:9092"]
    environment:
      <<: *combined
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://trio-1:19092,PLAINTEXT_HOST://localhost:19111
  trio-2:
    image: *image
    ports: ["127.0.0.1:19112:9092"]
    environment:
      <<: *combined
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://trio-2:19092,PLAINTEXT_HOST://localhost:19112
  trio-3:
    image: *image
    ports: ["127.0.0.1:19113:9092"]
    environment:
      <<: *combined
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://trio-3:19092,PLAINTEXT_HOST://localhost:19113

  bitnami:
    image: *image
    ports: ["127.0.0.1:19102:9094"]
    volumes: ["bitnami:/bitnami"]
    environment:
      - ALLOW_PLAINTEXT_LISTENER=yes
      - KAFKA_ENABLE_KRAFT=yes
      - KAFKA_KRAFT_CLUSTER_ID=Yml0bmFtaS1jbHVzdGVyMQ
      - KAFKA_CFG_NODE_ID=0
      - KAFKA_CFG_PROCESS_ROLES=controller,broker
      - KAFKA_CFG_CONTROLLER_QUORUM_VOTERS=0@bitnami:9093
      - KAFKA_CFG_LISTENERS=PLAINTEXT://:9092,CONTROLLER://:9093,EXTERNAL://:9094
      - KAFKA_CFG_ADVERTISED_LISTENERS=PLAINTEXT://:9092,EXTERNAL://localhost:19102
      - KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,EXTERNAL:PLAINTEXT,PLAINTEXT:PLAINTEXT
      - KAFKA_CFG_CONTROLLER_LISTENER_NAMES=CONTROLLER

  # cp-kafka with ZooKeeper. Its listeners follow from the advertised ones.
  confluent:
    image: *image
    ports: ["127.0.0.1:19103:19103"]
    volumes: ["confluent:/var/lib/kafka/data"]
    environment:
      KAFKA_BROKER_ID: 1
      KAFKA_ZOOKEEPER_CONNECT: zookeeper:2181
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://confluent:29092,PLAINTEXT_HOST://localhost:19103
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_CONFLUENT_LICENSE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_JMX_PORT: 9101
      KAFKA_HEAP_OPTS: -Xmx512m

  # No settings, on a fresh file system, beside a Kubernetes service named kafka.
  bare:
    image: *image
    ports: ["127.0.0.1:19104:9092"]
    volumes: ["${FRESH_DISK}:/var/lib/kafka/data"]
    user: "${OWNER}"
    environment:
      KAFKA_PORT: tcp://127.0.0.1:9092
      KAFKA_PORT_9092_TCP: tcp://127.0.0.1:9092
      KAFKA_SERVICE_PORT: 9092

  properties:
    image: *image
    ports: ["127.0.0.1:19105:9092"]
    volumes: ["./server.properties:/mnt/shared/config/server.properties:ro"]

  # What the recipe for Testcontainers starts.
  one-port:
    image: *image
    ports: ["127.0.0.1:19106:19106"]
    environment:
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://localhost:19106

volumes:
  bitnami:
  confluent:
