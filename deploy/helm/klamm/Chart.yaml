apiVersion: v2
name: klamm
description: A cluster of Klamm, the Kafka-compatible broker
type: application
version: 0.1.0
# Pods have had the label apps.kubernetes.io/pod-index, which is the broker's ID, since this version.
kubeVersion: ">=1.28.0-0"
