apiVersion: v2
name: corelog
description: A Kafka-compatible log broker that syncs before every acknowledgement
version: 0.1.0
appVersion: 0.1.0
# For the label that gives a pod its index.
kubeVersion: ">=1.28.0-0"
