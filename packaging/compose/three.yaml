# Three replicating brokers, at localhost:9092 to 9094. Other containers use corelog-1:19092.
# Run it from this directory: docker compose -f three.yaml up
x-broker: &broker
  image: corelog:0.1.0
  security_opt: [seccomp=../seccomp.json]
  ulimits: {memlock: -1, nofile: 1048576}
  stop_grace_period: 5m
x-settings: &settings
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@corelog-1:9093,2@corelog-2:9093,3@corelog-3:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
  KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://:9093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
  # They share one machine, and its first CPU. For speed, give each service a cpuset of its own.
  KAFKA_CORES: 1
  KAFKA_MEMORY: 512MiB

services:
  corelog-1:
    <<: *broker
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["data-1:/var/lib/kafka/data"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,CONTAINERS://corelog-1:19092
  corelog-2:
    <<: *broker
    ports: ["127.0.0.1:9093:9092"]
    volumes: ["data-2:/var/lib/kafka/data"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9093,CONTAINERS://corelog-2:19092
  corelog-3:
    <<: *broker
    ports: ["127.0.0.1:9094:9092"]
    volumes: ["data-3:/var/lib/kafka/data"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9094,CONTAINERS://corelog-3:19092
volumes:
  data-1:
  data-2:
  data-3:
