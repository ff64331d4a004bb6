# A service built on consumerkit. keda.yaml sets its replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      terminationGracePeriodSeconds: 30 # more than the consumer's ShutdownTimeout
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: billing
          image: billing:dev
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          envFrom:
            - secretRef: {name: billing}
          env:
            - name: POD_NAME # the consumer's name in Redis
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
