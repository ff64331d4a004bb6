{{- if .Values.migration.enabled }}
{{- $secret := .Values.migration.secret | default (include "tailpost.databaseSecret" .) -}}
{{- $shared := dict "root" . "secret" $secret -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "tailpost.name" . }}-migrate
  labels: {{- include "tailpost.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # A Job cannot be changed, so each run replaces the last. One that failed is kept until then, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: {{ .Values.migration.deadlineSeconds }}
  template:
    metadata:
      labels:
        {{- include "tailpost.labels" . | nindent 8 }}
        app.kubernetes.io/component: migration
    spec:
      restartPolicy: Never
      {{- include "tailpost.podSettings" $shared | nindent 6 }}
      containers:
        - name: migrate
          args: [migrate, up]
          {{- include "tailpost.containerSettings" $shared | nindent 10 }}
          env: {{- include "tailpost.env" $shared | nindent 12 }}
{{- end }}
