# These scale on the relay's metrics, because KEDA's Redis scaler sees one shard only, and goes by
# a lag field that Redis may leave empty. Every relay reports the same figures, hence max.
# Pending entries count, or a retry would be stranded at zero replicas.
#
# Run `tailpost group create STREAM GROUP` first: a group that does not exist has no lag.

# An ordered group. A shard has one owner, so replicas beyond the shard count would stand idle.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef: {name: billing}
  minReplicaCount: 1
  maxReplicaCount: 8 # the stream's --shards
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        threshold: "1000"
        query: >-
          max(tailpost_group_lag_events{stream="orders", group="billing"})
          + max(tailpost_group_pending_events{stream="orders", group="billing"})
---
# An Unordered group. Any number of replicas share the work, whatever the shard count.
# At zero replicas, `tailpost dlq retry` waits for the next event to wake one.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mailer
spec:
  scaleTargetRef: {name: mailer}
  minReplicaCount: 0
  maxReplicaCount: 30
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        threshold: "100"
        query: >-
          max(tailpost_group_lag_events{stream="invoices", group="mailer"})
          + max(tailpost_group_pending_events{stream="invoices", group="mailer"})
