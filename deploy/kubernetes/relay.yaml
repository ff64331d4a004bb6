# Two relays for one database: one works, one stands by.
# The secret holds TAILPOST_DATABASE_URL and TAILPOST_REDIS_URL. Add TAILPOST_DASHBOARD_PASSWORD to turn the dashboard on.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tailpost-relay
spec:
  replicas: 2
  selector:
    matchLabels: {app: tailpost-relay}
  template:
    metadata:
      labels: {app: tailpost-relay}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7678"}
    spec:
      # Otherwise a Service named tailpost-… would set TAILPOST_* variables.
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: tailpost-relay}
      containers:
        - name: relay
          image: tailpost:dev # build it from the Dockerfile, and push it to your registry
          args: [relay, --log-format, json]
          envFrom:
            - secretRef: {name: tailpost-relay}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: http, containerPort: 7678}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
