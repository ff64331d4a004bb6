{{/* The name of the release's objects. It leaves room for the migration's suffix. */}}
{{- define "tailpost.name" -}}
{{- $name := printf "%s-tailpost" .Release.Name -}}
{{- if contains "tailpost" .Release.Name -}}
{{- $name = .Release.Name -}}
{{- end -}}
{{- $name | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "tailpost.labels" -}}
app.kubernetes.io/name: tailpost
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Selects the relays, and not the migration's pod. */}}
{{- define "tailpost.relayLabels" -}}
{{ include "tailpost.labels" . }}
app.kubernetes.io/component: relay
{{- end }}

{{/* The Secret that names the relay's database, or its many. */}}
{{- define "tailpost.databaseSecret" -}}
{{- if and .Values.database.secret .Values.databases.secret -}}
{{- fail "database.secret and databases.secret are both set: set only one" -}}
{{- end -}}
{{- .Values.database.secret | default .Values.databases.secret
  | required "set database.secret to the name of a Secret that has the database's URL, or set databases.secret" -}}
{{- end }}

{{/*
The next three are shared by the relay and the migration. Each takes a dict of the chart's `root` and the `secret`
that names the databases. With these settings, Pod Security "restricted" admits the pods.
*/}}

{{- define "tailpost.podSettings" -}}
{{- $values := .root.Values -}}
# Otherwise a Service whose name begins with tailpost would set TAILPOST_ variables.
enableServiceLinks: false
automountServiceAccountToken: false
serviceAccountName: {{ $values.serviceAccountName | quote }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
volumes:
  {{- if $values.databases.secret }}
  - name: databases
    secret:
      secretName: {{ .secret | quote }}
      items:
        - {key: {{ $values.databases.key | quote }}, path: databases}
  {{- end }}
  {{- range $values.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "tailpost.containerSettings" -}}
{{- $values := .root.Values -}}
{{- $tag := $values.image.tag | default .root.Chart.AppVersion | required "set image.tag to the release to run" -}}
image: {{ printf "%s:%s" $values.image.repository $tag | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson $values.resources }}
volumeMounts:
  {{- if $values.databases.secret }}
  # The whole folder is mounted, because Kubernetes never updates a file that is mounted alone.
  - {name: databases, mountPath: /etc/tailpost/databases, readOnly: true}
  {{- end }}
  {{- range $values.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "tailpost.env" -}}
{{- $values := .root.Values -}}
{{- if $values.databases.secret -}}
- {name: TAILPOST_DATABASES, value: /etc/tailpost/databases/databases}
{{- else -}}
- name: TAILPOST_DATABASE_URL
  valueFrom:
    secretKeyRef: {name: {{ .secret | quote }}, key: {{ $values.database.key | quote }}}
{{- end }}
{{- range $values.env }}
- {{ toJson . }}
{{- end }}
{{- end }}
