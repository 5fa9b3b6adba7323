# Three brokers: docker compose up --wait
#
# Clients on this machine:  127.0.0.1:9092,127.0.0.1:9192,127.0.0.1:9292
# Clients in a container:   klamm-1:9092,klamm-2:9092,klamm-3:9092 on the network klamm_default
# The schema registry:      http://127.0.0.1:8081, and in a container http://klamm-1:8081
name: klamm

x-broker: &broker
  build: .
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  # Time to hand leadership over and sync the logs.
  stop_grace_period: 1m

x-settings: &settings
  KLAMM_CONTROLLER_QUORUM_VOTERS: 1@klamm-1:9093,2@klamm-2:9093,3@klamm-3:9093
  # The peer port is not published. Set a secret of your own before you share this network.
  KLAMM_CLUSTER_SECRET: ${KLAMM_CLUSTER_SECRET:-for-local-use-only}
  # The console may make changes without a login, since its ports are published on loopback only.
  KLAMM_HTTP_ANONYMOUS_CHANGES_ENABLE: "true"
  KLAMM_SCHEMA_REGISTRY_LISTEN: ":8081"
  KLAMM_LISTENERS: CONTAINERS://:9092,HOST://:19092,PEERS://:9093
  KLAMM_CONTROLLER_LISTENER_NAMES: PEERS
  KLAMM_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,PEERS:PLAINTEXT

services:
  klamm-1:
    <<: *broker
    environment:
      <<: *settings
      KLAMM_NODE_ID: 1
      KLAMM_ADVERTISED_LISTENERS: CONTAINERS://klamm-1:9092,HOST://127.0.0.1:9092
    ports: ["127.0.0.1:9092:19092", "127.0.0.1:8092:8092", "127.0.0.1:8081:8081"]
    volumes: ["klamm-1:/var/lib/kafka/data"]

  klamm-2:
    <<: *broker
    environment:
      <<: *settings
      KLAMM_NODE_ID: 2
      KLAMM_ADVERTISED_LISTENERS: CONTAINERS://klamm-2:9092,HOST://127.0.0.1:9192
    ports: ["127.0.0.1:9192:19092", "127.0.0.1:8192:8092", "127.0.0.1:8181:8081"]
    volumes: ["klamm-2:/var/lib/kafka/data"]

  klamm-3:
    <<: *broker
    environment:
      <<: *settings
      KLAMM_NODE_ID: 3
      KLAMM_ADVERTISED_LISTENERS: CONTAINERS://klamm-3:9092,HOST://127.0.0.1:9292
    ports: ["127.0.0.1:9292:19092", "127.0.0.1:8292:8092", "127.0.0.1:8281:8081"]
    volumes: ["klamm-3:/var/lib/kafka/data"]

volumes:
  klamm-1:
  klamm-2:
  klamm-3:
