# Run before each rollout. Older relays and consumers keep working on a newer schema.
# The secret holds TAILPOST_DATABASE_URL, for a role that may create the schema.
apiVersion: batch/v1
kind: Job
metadata:
  name: tailpost-migrate
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: migrate
          image: tailpost:dev # build it from the Dockerfile, and push it to your registry
          args: [migrate, up]
          envFrom:
            - secretRef: {name: tailpost-owner}
          securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
