# All workers of one Shoal, and nothing else, must share a job whose name ends in "shoal".
groups:
  - name: shoal.records
    rules:
      - record: job_model:shoal_update_seconds:rate5m
        expr: sum by (job, model) (rate(shoal_update_seconds_total[5m]))
      - record: job_model:shoal_updates:rate5m
        expr: sum by (job, model) (rate(shoal_updates_total[5m]))
      - record: job_model:shoal_seconds_per_update:ratio_rate5m
        expr: job_model:shoal_update_seconds:rate5m / (job_model:shoal_updates:rate5m > 0)
      - record: job:shoal_events:rate5m
        expr: sum by (job) (rate(shoal_events_total[5m]))
      # The op of a rejected record is unknown, and it counts as an insert.
      - record: job:shoal_inserts:rate5m
        expr: sum by (job) (rate(shoal_events_total{op=~"insert|unknown"}[5m]))
      - record: job_outcome:shoal_inserts:ratio_rate5m
        expr: |
          sum by (job, outcome) (rate(shoal_events_total{op=~"insert|unknown"}[5m]))
            / on (job) group_left () (job:shoal_inserts:rate5m > 0)
      - record: job:shoal_hotspots:max
        expr: max by (job) (shoal_clusters{model="denstream"})
      - record: job:shoal_input_lag_records:sum
        expr: sum by (job) (shoal_input_lag_records)
      - record: job:shoal_removal_delay_seconds:p99_rate5m
        expr: |
          histogram_quantile(0.99,
            sum by (job, le) (rate(shoal_removal_delay_seconds_bucket[5m])))
      - record: job:shoal_stale_after_seconds:max
        expr: 60 + 2 * max by (job) (shoal_snapshot_interval_seconds)
      - record: job_shard:shoal_erasure_deadline_used:ratio
        expr: |
          max by (job, shard) (
            shoal_unerased_removal_age_seconds
              / ignoring (shard) group_left () (shoal_erase_within_seconds > 0))

      # increase() misses what a worker counted before its first scrape, so a worker that is
      # younger than the hour gives its whole count instead.
      - record: job:shoal_unreadable_removals:increase1h
        expr: |
          sum by (job) (
            (shoal_unreadable_removals_total > 0
              and on (job, instance) time() - process_start_time_seconds < 3600)
            or increase(shoal_unreadable_removals_total[1h]))
      - record: job_outcome:shoal_failed_events:increase1h
        expr: |
          sum by (job, outcome) (
            (shoal_events_total{outcome=~"lost|over_limit|over_group_limit"} > 0
              and on (job, instance) time() - process_start_time_seconds < 3600)
            or increase(shoal_events_total{outcome=~"lost|over_limit|over_group_limit"}[1h]))

  - name: shoal.alerts
    rules:
      - alert: ShoalErasureOverdue
        expr: job_shard:shoal_erasure_deadline_used:ratio > 1
        labels: {severity: critical}
        annotations:
          summary: Removed points may still be on the brokers' disks, past the deadline.
          runbook: docs/alerts.md#shoalerasureoverdue

      - alert: ShoalErasureAtRisk
        expr: job_shard:shoal_erasure_deadline_used:ratio > 0.9 <= 1
        labels: {severity: warning}
        annotations:
          summary: A removal has used nine tenths of the erasure deadline.
          runbook: docs/alerts.md#shoalerasureatrisk

      - alert: ShoalUnreadableRemoval
        expr: job:shoal_unreadable_removals:increase1h > 0
        labels: {severity: critical}
        annotations:
          summary: A rejected record may have been a delete or a forget.
          runbook: docs/alerts.md#shoalunreadableremoval

      - alert: ShoalDeleteLost
        expr: job_outcome:shoal_failed_events:increase1h{outcome="lost"} > 0
        labels: {severity: warning}
        annotations:
          summary: A delete left a point live, because the point was stamped later.
          runbook: docs/alerts.md#shoaldeletelost

      - alert: ShoalNoPublisher
        expr: |
          group by (job) (up{job=~".*shoal"}) unless on (job) shoal_snapshot_age_seconds
          or absent(up{job=~".*shoal"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is publishing snapshots.
          runbook: docs/alerts.md#shoalnopublisher

      - alert: ShoalSnapshotStale
        expr: max by (job) (shoal_snapshot_age_seconds) > job:shoal_stale_after_seconds:max
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The newest snapshot is old, and may show points that were removed since.
          runbook: docs/alerts.md#shoalsnapshotstale

      - alert: ShoalShardSilent
        expr: |
          max by (job, shard) (shoal_shard_staleness_seconds)
            > on (job) group_left job:shoal_stale_after_seconds:max
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: One shard's part of the snapshot is old.
          runbook: docs/alerts.md#shoalshardsilent

      - alert: ShoalInputLag
        expr: job:shoal_input_lag_records:sum > 1000 + 60 * job:shoal_events:rate5m
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a minute's work is waiting on the input topics.
          runbook: docs/alerts.md#shoalinputlag

      # The wait starts again with each round of merges, so take its peak.
      - alert: ShoalGroupsWaiting
        expr: |
          max by (job) (max_over_time(shoal_group_wait_seconds[5m]))
            > job:shoal_stale_after_seconds:max
          unless on (job) ALERTS{alertname="ShoalSnapshotStale"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some groups' snapshots are old, although others are published.
          runbook: docs/alerts.md#shoalgroupswaiting

      # The least age counts, since a worker may have no input partition.
      - alert: ShoalNoInput
        expr: |
          (min by (job) (shoal_input_age_seconds) > 900
            and min by (job) (shoal_input_age_seconds) * avg_over_time(job:shoal_events:rate5m[1d]) > 100
            or min by (job) (shoal_input_age_seconds) > 12 * 3600)
          unless on (job) shoal_replaying == 1
        labels: {severity: warning}
        annotations:
          summary: No worker has read a record for unusually long.
          runbook: docs/alerts.md#shoalnoinput

      - alert: ShoalEventTimeBehind
        expr: |
          max by (job) (shoal_event_time_lag_seconds)
            > 900 + max by (job) (shoal_snapshot_interval_seconds)
          unless on (job) shoal_replaying == 1
          unless on (job) ALERTS{alertname=~"ShoalInputLag|ShoalSnapshotStale"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers keep up with the input, but its newest events are old.
          runbook: docs/alerts.md#shoaleventtimebehind

      - alert: ShoalFutureTimes
        expr: |
          sum by (job) (rate(shoal_clamped_times_total[5m])) / job:shoal_inserts:rate5m > 0.1
          and job:shoal_inserts:rate5m > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the inserts have times in the future.
          runbook: docs/alerts.md#shoalfuturetimes

      # A backlog's partitions are read unevenly, so inserts that expire then are no fault.
      - alert: ShoalInsertsDropped
        expr: |
          sum by (job) (
            job_outcome:shoal_inserts:ratio_rate5m{outcome="rejected"}
            or job_outcome:shoal_inserts:ratio_rate5m{outcome="expired"}
              unless on (job) ALERTS{alertname="ShoalInputLag"}) > 0.5
          and job:shoal_inserts:rate5m > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most inserts are rejected, or are already older than the window.
          runbook: docs/alerts.md#shoalinsertsdropped

      # Bounds may be meant to pick one city from a larger stream.
      - alert: ShoalInsertsOutOfBounds
        expr: |
          (job_outcome:shoal_inserts:ratio_rate5m{outcome="out_of_bounds"} > 0.5
              > 2 * quantile_over_time(0.5, job_outcome:shoal_inserts:ratio_rate5m[1d])
            or job_outcome:shoal_inserts:ratio_rate5m{outcome="out_of_bounds"} == 1)
          and on (job) job:shoal_inserts:rate5m > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: All inserts are outside bounds, or most are and that is unusual.
          runbook: docs/alerts.md#shoalinsertsoutofbounds

      - alert: ShoalHotspotsGone
        expr: |
          5 * job:shoal_hotspots:max <= (quantile_over_time(0.5, job:shoal_hotspots:max[1d]) >= 5)
          and job:shoal_inserts:rate5m > 0.8 * quantile_over_time(0.5, job:shoal_inserts:rate5m[1d])
          unless on (job) shoal_replaying == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Most hotspots are gone, although inserts come at their usual rate.
          runbook: docs/alerts.md#shoalhotspotsgone

      - alert: ShoalShardFilling
        expr: max by (job) (shoal_shard_fullness) > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A shard holds over 70% of the points that memory or max-points allows.
          runbook: docs/alerts.md#shoalshardfilling

      - alert: ShoalShardFull
        expr: job_outcome:shoal_failed_events:increase1h{outcome="over_limit"} > 0
        labels: {severity: warning}
        annotations:
          summary: Inserts are refused, because a shard holds all that memory or max-points allows.
          runbook: docs/alerts.md#shoalshardfull

      - alert: ShoalTooManyGroups
        expr: job_outcome:shoal_failed_events:increase1h{outcome="over_group_limit"} > 0
        labels: {severity: warning}
        annotations:
          summary: Inserts are refused, because a shard holds the most groups that it can.
          runbook: docs/alerts.md#shoaltoomanygroups

      # Each snapshot has a fixed cost, so thin traffic alone raises the cost of an update. That
      # matters only once the model takes a real share of a core.
      - alert: ShoalUpdateCostSpike
        expr: |
          job_model:shoal_seconds_per_update:ratio_rate5m
            > 3 * quantile_over_time(0.5, job_model:shoal_seconds_per_update:ratio_rate5m[1d])
          and job_model:shoal_update_seconds:rate5m > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An update costs over three times what it usually does.
          runbook: docs/alerts.md#shoalupdatecostspike

      - alert: ShoalWorkerDown
        expr: up{job=~".*shoal"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker does not answer Prometheus.
          runbook: docs/alerts.md#shoalworkerdown
