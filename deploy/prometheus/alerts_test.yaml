# Each alert is quiet while all is well, for nine minutes, and fires once the trouble has lasted.
rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - {series: 'tailpost_relay_working{job="shop", instance="a"}', values: 1x9 0x20}
      - {series: 'tailpost_relay_working{job="shop", instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: TailpostNoRelay, eval_time: 9m}
      - alertname: TailpostNoRelay
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop}
            exp_annotations:
              summary: No relay is working, so events wait in Postgres.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostnorelay

  - interval: 1m
    input_series:
      - {series: 'tailpost_status_up{job="shop"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: TailpostBlind, eval_time: 9m}
      - alertname: TailpostBlind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: No relay can read the status, so other alerts may be silent.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostblind

  - interval: 1m
    input_series:
      - {series: 'tailpost_stream_held{job="shop", stream="orders", reason="full"}', values: _x10 1x20}
    alert_rule_test:
      - {alertname: TailpostStreamHeld, eval_time: 9m}
      - alertname: TailpostStreamHeld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, stream: orders, reason: full}
            exp_annotations:
              summary: Stream orders is held (full).
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpoststreamheld

  - interval: 1m
    input_series:
      - {series: 'tailpost_stream_backlog_seconds{job="shop", stream="orders"}', values: 1x9 400x20}
    alert_rule_test:
      - {alertname: TailpostBacklogOld, eval_time: 9m}
      - alertname: TailpostBacklogOld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, stream: orders}
            exp_annotations:
              summary: Events of orders have waited in Postgres for over five minutes.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostbacklogold

  - interval: 1m
    input_series:
      - {series: 'tailpost_group_lag_seconds{job="shop", stream="orders", group="billing"}', values: 340x9 700x20}
    alert_rule_test:
      - {alertname: TailpostGroupBehind, eval_time: 9m}
      - alertname: TailpostGroupBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, stream: orders, group: billing}
            exp_annotations:
              summary: Group billing of orders is over ten minutes behind.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostgroupbehind

  - interval: 1m
    input_series:
      - {series: 'tailpost_group_dead_letters{job="shop", stream="orders", group="billing"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: TailpostDeadLetters, eval_time: 9m}
      - alertname: TailpostDeadLetters
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, stream: orders, group: billing}
            exp_annotations:
              summary: Group billing of orders has dead letters.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostdeadletters

  - interval: 1m
    input_series:
      - {series: 'tailpost_group_outage_seconds{job="shop", stream="orders", group="billing"}', values: 0x9 400x20 0x9}
      - series: 'tailpost_group_outage_type{job="shop", stream="orders", group="billing", type="mail"}'
        values: _x10 1x20 stale
    alert_rule_test:
      - {alertname: TailpostOutage, eval_time: 9m}
      - {alertname: TailpostOutage, eval_time: 33m}
      - alertname: TailpostOutage
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, stream: orders, group: billing, type: mail}
            exp_annotations:
              summary: >-
                Events of type "mail" have been failing in group billing of orders
                for 6m 40s. `tailpost status` shows the error.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostoutage

  - interval: 1m
    input_series:
      - {series: 'tailpost_group_parked_seconds{job="shop", stream="orders", group="billing"}', values: 340x9 4000x20}
    alert_rule_test:
      - {alertname: TailpostParkedOld, eval_time: 9m}
      - alertname: TailpostParkedOld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, stream: orders, group: billing}
            exp_annotations:
              summary: Group billing of orders has a key that has waited for over an hour.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostparkedold

  - interval: 1m
    input_series:
      - {series: 'tailpost_group_held_keys{job="shop", stream="orders", group="billing"}', values: 1x30}
      - {series: 'tailpost_group_held_events{job="shop", stream="orders", group="billing"}', values: 0x9 7x20}
    alert_rule_test:
      - {alertname: TailpostKeysHeld, eval_time: 9m}
      - alertname: TailpostKeysHeld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, stream: orders, group: billing}
            exp_annotations:
              summary: Group billing of orders has 7 event(s) waiting behind dead letters.
              description: >-
                Fix the cause that `tailpost dlq summary` shows. Then retry the dead letters with
                `tailpost dlq retry --stream orders --group billing`.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostkeysheld

  - interval: 1m
    input_series:
      - {series: 'tailpost_group_parking_full{job="shop", stream="orders", group="billing"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: TailpostParkingFull, eval_time: 9m}
      - alertname: TailpostParkingFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, stream: orders, group: billing}
            exp_annotations:
              summary: Group billing of orders has reached its limit of parked events, and has stopped reading.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostparkingfull

  - interval: 1m
    input_series:
      - {series: 'tailpost_redis_memory_ratio{job="shop"}', values: 0.5x9 0.95x20}
    alert_rule_test:
      - {alertname: TailpostRedisNearlyFull, eval_time: 9m}
      - alertname: TailpostRedisNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: Redis has used 90% of its maxmemory.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostredisnearlyfull

  - interval: 1m
    input_series:
      - {series: 'tailpost_refills_total{job="shop"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: TailpostRedisLosesData, eval_time: 9m}
      - alertname: TailpostRedisLosesData
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: Redis has lost or evicted data. The relay sends the events again automatically.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostredislosesdata

  - interval: 1m
    alert_rule_test:
      - alertname: TailpostNoRelay
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No relay is working, so events wait in Postgres.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostnorelay

  - interval: 1m
    input_series:
      - {series: 'tailpost_relay_working{job="shop"}', values: 1x9 stale}
      - {series: 'tailpost_relay_working{job="crm"}', values: 1x30}
    alert_rule_test:
      - {alertname: TailpostNoRelay, eval_time: 9m}
      - alertname: TailpostNoRelay
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop}
            exp_annotations:
              summary: No relay is working, so events wait in Postgres.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostnorelay

  - interval: 1m
    input_series:
      - {series: 'tailpost_group_stopped{job="shop", stream="orders", group="billing"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: TailpostGroupStopped, eval_time: 9m}
      - alertname: TailpostGroupStopped
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, stream: orders, group: billing}
            exp_annotations:
              summary: Group billing of orders has stopped, because its database went back in time.
              description: '`tailpost group recover orders billing` says what was lost, and how to continue.'
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostgroupstopped

  # Databases share a job. The relay of crm dies, and trial is taken out of a file of databases.
  - interval: 1m
    input_series:
      - {series: 'tailpost_relay_working{job="all", database="shop"}', values: 1x30}
      - {series: 'tailpost_relay_working{job="all", database="crm"}', values: 1x9 stale}
      - {series: 'tailpost_relay_working{job="all", database="trial"}', values: 1x9 stale}
      - {series: 'tailpost_database_removed{job="all", database="trial"}', values: _x10 1x2 stale}
    alert_rule_test:
      - {alertname: TailpostNoRelay, eval_time: 9m}
      - alertname: TailpostNoRelay
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: all, database: crm}
            exp_annotations:
              summary: No relay is working for crm, so events wait in Postgres.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostnorelay

  - interval: 1m
    input_series:
      - {series: 'tailpost_databases_file_ok{job="shop"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: TailpostDatabasesFile, eval_time: 9m}
      - alertname: TailpostDatabasesFile
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: The file given with --databases has an error, so some databases may have no relay.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostdatabasesfile

  - interval: 1m
    input_series:
      - {series: 'tailpost_group_due_events{job="shop", stream="orders", group="billing"}', values: 0x9 1x20}
      - {series: 'tailpost_group_parked_seconds{job="shop", stream="orders", group="billing"}', values: 0x9 60+60x20}
    alert_rule_test:
      - {alertname: TailpostKeyFailing, eval_time: 9m}
      - alertname: TailpostKeyFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, stream: orders, group: billing}
            exp_annotations:
              summary: Group billing of orders has parked events that keep failing.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostkeyfailing

  # The query of keda.yaml, for a group whose consumer has never run, and then for relays that are down.
  - interval: 1m
    input_series:
      - {series: 'tailpost_group_lag_events{stream="invoices", group="mailer"}', values: 500x4 stale}
      - {series: 'tailpost_group_pending_events{stream="invoices", group="mailer"}', values: 0x4 stale}
    promql_expr_test:
      - expr: &keda >-
          max(tailpost_group_lag_events{stream="invoices", group="mailer"})
          + max(tailpost_group_pending_events{stream="invoices", group="mailer"})
          + (max(tailpost_group_due_events{stream="invoices", group="mailer"}) or vector(1))
        eval_time: 3m
        exp_samples: [{value: 501}]
      - {expr: *keda, eval_time: 6m}

  # Two tenants' databases have a stream and a group of the same names.
  - interval: 1m
    input_series:
      - {series: 'tailpost_group_outage_seconds{job="all", database="a", stream="s", group="g"}', values: 600x20}
      - {series: 'tailpost_group_outage_type{job="all", database="a", stream="s", group="g", type="t"}', values: 1x20}
      - {series: 'tailpost_group_outage_seconds{job="all", database="b", stream="s", group="g"}', values: 0x20}
    alert_rule_test:
      - alertname: TailpostOutage
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: all, database: a, stream: s, group: g, type: t}
            exp_annotations:
              summary: Events of type "t" have been failing in group g of s for 10m 0s. `tailpost status` shows the error.
              runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostoutage
