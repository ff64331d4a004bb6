# Every relay of a database reports the same gauges, hence max.
groups:
  - name: tailpost
    rules:
      - alert: TailpostNoRelay
        # Relays that have all died leave no series. So a database counts for a day after it was last seen, unless it
        # was taken out of a file of databases, and a job counts for a week.
        expr: >-
          (
            max by (job, database) (present_over_time(tailpost_relay_working{database!=""}[1d]))
            unless max by (job, database) (tailpost_relay_working) == 1
            unless (
              max by (job, database) (present_over_time(tailpost_database_removed[1d]))
              unless max by (job, database) (tailpost_relay_working)
            )
          )
          or on (job) (
            max by (job) (present_over_time(tailpost_relay_working[1w])) unless max by (job) (tailpost_relay_working) == 1
          )
          or absent_over_time(tailpost_relay_working[1w])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No relay is working{{ with $labels.database }} for {{ . }}{{ end }}, so events wait in Postgres.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostnorelay

      - alert: TailpostBlind
        expr: max by (job, database) (tailpost_status_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No relay can read the status, so other alerts may be silent.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostblind

      - alert: TailpostDatabasesFile
        expr: min by (job) (tailpost_databases_file_ok) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The file given with --databases has an error, so some databases may have no relay.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostdatabasesfile

      - alert: TailpostStreamHeld
        expr: max by (job, database, stream, reason) (tailpost_stream_held) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Stream {{ $labels.stream }} is held ({{ $labels.reason }}).
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpoststreamheld

      - alert: TailpostBacklogOld
        expr: max by (job, database, stream) (tailpost_stream_backlog_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Events of {{ $labels.stream }} have waited in Postgres for over five minutes.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostbacklogold

      - alert: TailpostGroupBehind
        expr: max by (job, database, stream, group) (tailpost_group_lag_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.stream }} is over ten minutes behind.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostgroupbehind

      - alert: TailpostDeadLetters
        expr: max by (job, database, stream, group) (tailpost_group_dead_letters) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.stream }} has dead letters.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostdeadletters

      - alert: TailpostOutage
        # Looking back a minute bridges the gap in which a shard changes its owner.
        expr: |
          max by (job, database, stream, group, type) (max_over_time(tailpost_group_outage_type[1m]))
            * on (job, database, stream, group) group_left
          max by (job, database, stream, group) (max_over_time(tailpost_group_outage_seconds[1m])) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            Events of type "{{ $labels.type }}" have been failing in group {{ $labels.group }} of {{ $labels.stream }}
            for {{ $value | humanizeDuration }}. `tailpost status` shows the error.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostoutage

      - alert: TailpostKeyFailing
        # Parked events are not lag. By default a failing event dies after some minutes, and this comes before that.
        expr: max by (job, database, stream, group) (tailpost_group_due_events > 0 and tailpost_group_parked_seconds > 30)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.stream }} has parked events that keep failing.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostkeyfailing

      - alert: TailpostParkedOld
        expr: max by (job, database, stream, group) (tailpost_group_parked_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.stream }} has a key that has waited for over an hour.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostparkedold

      - alert: TailpostKeysHeld
        expr: max by (job, database, stream, group) (tailpost_group_held_events) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.stream }} has {{ $value | printf "%.0f" }} event(s) waiting behind dead letters.
          description: >-
            Fix the cause that `tailpost dlq summary` shows. Then retry the dead letters with
            `tailpost dlq retry --stream {{ $labels.stream }} --group {{ $labels.group }}`.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostkeysheld

      - alert: TailpostParkingFull
        expr: max by (job, database, stream, group) (tailpost_group_parking_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.stream }} has reached its limit of parked events, and has stopped reading.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostparkingfull

      - alert: TailpostGroupStopped
        expr: max by (job, database, stream, group) (tailpost_group_stopped) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.stream }} has stopped, because its database went back in time.
          description: >-
            `tailpost group recover {{ $labels.stream }} {{ $labels.group }}` says what was lost, and how to continue.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostgroupstopped

      - alert: TailpostRedisNearlyFull
        expr: max by (job) (tailpost_redis_memory_ratio) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis has used 90% of its maxmemory.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostredisnearlyfull

      - alert: TailpostRedisLosesData
        expr: sum by (job) (increase(tailpost_refills_total[15m])) > 0 or max by (job) (increase(tailpost_redis_evicted_keys_total[15m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Redis has lost or evicted data. The relay sends the events again automatically.
          runbook_url: https://github.com/tailpost/tailpost/blob/main/docs/runbook.md#tailpostredislosesdata
