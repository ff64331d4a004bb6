{{- $labels := merge (include "tailpost.labels" . | fromYaml) .Values.monitoring.labels -}}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "tailpost.name" . }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "tailpost.relayLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
# The rules cover every relay that a Prometheus scrapes, so turn them on in one release only.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "tailpost.name" . }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
