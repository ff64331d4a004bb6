# These scale on the relay's metrics, because KEDA's Redis scaler sees one shard only, and goes by
# a lag field that Redis may leave empty. Every relay reports the same figures, hence max.
# Pending entries and parked events that have a due time count, or a retry would be stranded at zero
# replicas. For a group of plain Redis clients, leave tailpost_group_due_events out.
#
# A figure that is unknown has no series, as when the relays are down. KEDA would read that as 0,
# so it is made an error, and the fallback keeps consumers running. Due events are also unknown
# until the group's first consumer has reported. That counts as one event, which starts a consumer.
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
  fallback: {failureThreshold: 3, replicas: 2}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        ignoreNullValues: "false"
        threshold: "1000"
        query: >-
          max(tailpost_group_lag_events{stream="orders", group="billing"})
          + max(tailpost_group_pending_events{stream="orders", group="billing"})
          + (max(tailpost_group_due_events{stream="orders", group="billing"}) or vector(1))
---
# An Unordered group. Any number of replicas share the work, whatever the shard count.
# At zero replicas, a retry that an operator asks for is seen only if the relay has the consumer's database.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mailer
spec:
  scaleTargetRef: {name: mailer}
  minReplicaCount: 0
  maxReplicaCount: 30
  fallback: {failureThreshold: 3, replicas: 2}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        ignoreNullValues: "false"
        threshold: "100"
        query: >-
          max(tailpost_group_lag_events{stream="invoices", group="mailer"})
          + max(tailpost_group_pending_events{stream="invoices", group="mailer"})
          + (max(tailpost_group_due_events{stream="invoices", group="mailer"}) or vector(1))
