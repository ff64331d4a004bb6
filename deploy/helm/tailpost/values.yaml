# The chart never holds a URL or a password. It names Secrets that you have made in the release's namespace.

# Name either `database` or `databases`.
database:
  # The Secret that has the URL of one database, for the relay's role.
  secret: ""
  key: database-url
databases:
  # The Secret that has a file of many databases, with "NAME URL" on each line. Relays follow changes to it.
  secret: ""
  key: databases

redis:
  secret: ""
  key: redis-url

dashboard:
  # The Secret that has the dashboard's password. Without one, the relay serves only probes and metrics.
  secret: ""
  key: dashboard-password

# Runs `tailpost migrate up` before each install and upgrade.
migration:
  enabled: true
  # A Secret like the relay's, with the same key, but for the role that owns the schema. By default it is the relay's.
  secret: ""
  # The migration waits up to an hour for a session that has locked a table. Give Helm a --timeout to match.
  deadlineSeconds: 3900

image:
  repository: ghcr.io/tailpost/tailpost
  # By default, the release that the chart belongs to. A chart from a checkout needs it to be set.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One relay works for each database, and the others stand by.
replicas: 2

# More arguments of `tailpost relay`, such as [--retention, 72h].
args: []

# These apply to the migration too. Use them for other TAILPOST_ variables, and for certificates.
env: []
volumes: []
volumeMounts: []
serviceAccountName: ""
nodeSelector: {}
tolerations: []
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}

# For the relays' pods.
podAnnotations: {}
podLabels: {}

# `podMonitor` and `alerts` need the Prometheus Operator.
monitoring:
  podMonitor: false
  alerts: false
  # The labels by which your Prometheus selects those two.
  labels: {}
  # For a Prometheus that goes by prometheus.io/scrape.
  annotations: false
