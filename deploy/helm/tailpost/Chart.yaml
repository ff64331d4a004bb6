apiVersion: v2
name: tailpost
description: The Tailpost relay, which moves events from an outbox in Postgres to Redis Streams
type: application
home: https://github.com/tailpost/tailpost
kubeVersion: ">=1.27.0-0"
# A release sets this, and sets appVersion to the tag of its image.
version: 0.0.0
