apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tailpost.name" . }}
  labels: {{- include "tailpost.relayLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # No relay is ready while Redis is down, and that must not keep a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tailpost.relayLabels" . | nindent 6 }}
