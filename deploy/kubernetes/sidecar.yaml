# A relay in each pod of the producing service. One of them works. For relays in pods of their own, use the Helm chart.
# The Secret holds TAILPOST_DATABASE_URL and TAILPOST_REDIS_URL.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 3
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7678"}
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: orders
          image: orders:dev
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      initContainers:
        # No readiness probe: the service can take orders while Redis is down.
        - name: relay
          restartPolicy: Always # a native sidecar, which stops after the service; Kubernetes 1.29 on
          image: tailpost:dev
          args: [relay, --log-format, json]
          envFrom:
            - secretRef: {name: tailpost-relay}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          livenessProbe:
            httpGet: {path: /healthz, port: 7678}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
