# One broker, at localhost:9092. Run it from this directory: docker compose -f one.yaml up
services:
  corelog:
    image: corelog:0.1.0
    security_opt: [seccomp=../seccomp.json]
    ulimits: {memlock: -1, nofile: 1048576}
    stop_grace_period: 5m
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["data:/var/lib/kafka/data"]
    # Other containers use corelog:19092.
    environment:
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,CONTAINERS://corelog:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT
volumes:
  data:
