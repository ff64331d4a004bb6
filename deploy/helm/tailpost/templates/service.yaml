apiVersion: v1
kind: Service
metadata:
  name: {{ include "tailpost.name" . }}
  labels: {{- include "tailpost.relayLabels" . | nindent 4 }}
spec:
  selector: {{- include "tailpost.relayLabels" . | nindent 4 }}
  # A relay is not ready while Postgres or Redis is down, which is when its dashboard is needed most.
  publishNotReadyAddresses: true
  # Each relay keeps the figures of its own charts.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 7678, targetPort: http}
