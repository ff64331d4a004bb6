{{- $shared := dict "root" . "secret" (include "tailpost.databaseSecret" .) -}}
{{- $redisSecret := .Values.redis.secret | required "set redis.secret to the name of a Secret that has Redis's URL" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tailpost.name" . }}
  labels: {{- include "tailpost.relayLabels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "tailpost.relayLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tailpost.relayLabels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- if .Values.monitoring.annotations }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "7678"
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "tailpost.podSettings" $shared | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tailpost.relayLabels" . | nindent 14 }}
      containers:
        - name: relay
          args: {{ concat (list "relay" "--log-format" "json") .Values.args | toJson }}
          {{- include "tailpost.containerSettings" $shared | nindent 10 }}
          env:
            - name: POD_NAME # the relay's name in status
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: TAILPOST_REDIS_URL
              valueFrom:
                secretKeyRef: {name: {{ $redisSecret | quote }}, key: {{ .Values.redis.key | quote }}}
            {{- if .Values.dashboard.secret }}
            - name: TAILPOST_DASHBOARD_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ .Values.dashboard.secret | quote }}, key: {{ .Values.dashboard.key | quote }}}
            {{- end }}
            {{- include "tailpost.env" $shared | nindent 12 }}
          ports:
            - {name: http, containerPort: 7678}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
