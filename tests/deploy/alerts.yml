# Scenarios for `promtool test rules`. Each check lists all that fires then, which may be nothing.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m
group_eval_order: [shoal.records, shoal.alerts]

tests:
  - name: all is well, also through a burst and a restart
    interval: 1m
    input_series:
      - &up {series: 'up{job="shoal", instance="a"}', values: 1x200}
      - &publishing {series: 'shoal_snapshot_age_seconds{job="shoal", instance="a"}', values: 1x200}
      - &interval {series: 'shoal_snapshot_interval_seconds{job="shoal", instance="a"}', values: 1x200}
      - &deadline {series: 'shoal_erase_within_seconds{job="shoal", instance="a"}', values: 1000x200}
      - &old {series: 'process_start_time_seconds{job="shoal", instance="a"}', values: -9000x200}
      - {series: 'up{job="shoal", instance="b"}', values: 1x20 0 0 1x100}
      - {series: 'up{job="other", instance="c"}', values: 0x200}
      - {series: 'shoal_shard_staleness_seconds{job="shoal", instance="a", shard="1"}', values: 5x20 120 180 5x100}
      - {series: 'shoal_unerased_removal_age_seconds{job="shoal", instance="a", shard="1"}', values: 0+60x10 0+60x10 0x100}
      - {series: 'shoal_unreadable_removals_total{job="shoal", instance="a"}', values: 7x200}
      - {series: 'shoal_events_total{job="shoal", instance="a", op="delete", outcome="lost"}', values: 7x200}
      - &events {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="inserted"}', values: 0+60000x200}
      - {series: 'shoal_input_lag_records{job="shoal", instance="a"}', values: 20000x30 900000x5 20000x100}
      - &updates {series: 'shoal_updates_total{job="shoal", instance="a", model="kcenter"}', values: 0+60000x200}
      - {series: 'shoal_update_seconds_total{job="shoal", instance="a", model="kcenter"}', values: 0+30x200}
      - {series: 'shoal_input_age_seconds{job="shoal", instance="a"}', values: 0x200}
      # This worker has no input partition.
      - {series: 'shoal_input_age_seconds{job="shoal", instance="b"}', values: 50000+60x200}
      - {series: 'shoal_event_time_lag_seconds{job="shoal", instance="a"}', values: 2x200}
      - {series: 'shoal_clusters{job="shoal", instance="a", model="denstream"}', values: 30x40 12x20 90x60}
      - {series: 'shoal_group_wait_seconds{job="shoal", instance="a"}', values: 3x30 200 3x100}
      - {series: 'shoal_clamped_times_total{job="shoal", instance="a"}', values: 0+600x200}
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="expired"}', values: 0+3000x200}
      - {series: 'shoal_events_total{job="shoal", instance="a", op="unknown", outcome="rejected"}', values: 0+600x200}
    promql_expr_test:
      - eval_time: 100m
        expr: &ever max_over_time(ALERTS{alertstate="firing"}[1d])

  - name: a removal outlives the deadline, and is then erased
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *deadline
      - {series: 'shoal_unerased_removal_age_seconds{job="shoal", instance="a", shard="1"}', values: 0+60x20 0x10}
    promql_expr_test:
      - eval_time: 16m
        expr: &firing count by (alertname, shard, model) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="ShoalErasureAtRisk", shard="1"}', value: 1}
      - eval_time: 17m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalErasureOverdue", shard="1"}', value: 1}
      - {eval_time: 21m, expr: *firing}

  - name: a removal is unreadable
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *old
      - {series: 'shoal_unreadable_removals_total{job="shoal", instance="a"}', values: 0x9 1x100}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalUnreadableRemoval"}', value: 1}
      - {eval_time: 71m, expr: *firing}

  - name: a delete loses to a clock
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *old
      - {series: 'shoal_events_total{job="shoal", instance="a", op="delete", outcome="lost"}', values: 0x9 1x100}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalDeleteLost"}', value: 1}
      - {eval_time: 71m, expr: *firing}

  - name: both happen before a worker's first scrape
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'process_start_time_seconds{job="shoal", instance="a"}', values: 0x100}
      - {series: 'shoal_unreadable_removals_total{job="shoal", instance="a"}', values: 1x100}
      - {series: 'shoal_events_total{job="shoal", instance="a", op="delete", outcome="lost"}', values: 1x100}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalUnreadableRemoval"}', value: 1}
          - {labels: '{alertname="ShoalDeleteLost"}', value: 1}
      - {eval_time: 61m, expr: *firing}

  - name: one shard fills up
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_shard_fullness{job="shoal", instance="a", shard="0"}', values: 0.1x19}
      - {series: 'shoal_shard_fullness{job="shoal", instance="a", shard="1"}', values: 0.69x9 0.71x9}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalShardFilling"}', value: 1}

  - name: a shard is full
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="over_limit"}', values: 0x9 50+50x9}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalShardFull"}', value: 1}

  - name: workers answer, but none publishes
    interval: 1m
    input_series:
      - *up
      - {series: 'shoal_snapshot_age_seconds{job="shoal", instance="a"}', values: 1x9 stale}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalNoPublisher"}', value: 1}

  - name: no worker is left to scrape
    interval: 1m
    input_series:
      - {series: 'up{job="shoal", instance="a"}', values: 1x9 stale}
      - {series: 'shoal_snapshot_age_seconds{job="shoal", instance="a"}', values: 1x9 stale}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalNoPublisher"}', value: 1}

  - name: snapshots stop
    interval: 1m
    input_series:
      - *up
      - *interval
      - {series: 'shoal_snapshot_age_seconds{job="shoal", instance="a"}', values: 1x9 61+60x9}
    promql_expr_test:
      - {eval_time: 12m, expr: *firing}
      - eval_time: 13m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalSnapshotStale"}', value: 1}

  - name: snapshots are set to be ten minutes apart
    interval: 1m
    input_series:
      - *up
      - {series: 'shoal_snapshot_interval_seconds{job="shoal", instance="a"}', values: 600x20}
      - {series: 'shoal_snapshot_age_seconds{job="shoal", instance="a"}', values: 0+60x10}
      - {series: 'shoal_shard_staleness_seconds{job="shoal", instance="a", shard="1"}', values: 0+60x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}

  - name: one shard falls silent
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *interval
      - {series: 'shoal_shard_staleness_seconds{job="shoal", instance="a", shard="0"}', values: 1x30}
      - {series: 'shoal_shard_staleness_seconds{job="shoal", instance="a", shard="1"}', values: 1x9 61+60x20}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalShardSilent", shard="1"}', value: 1}

  - name: input comes faster than it is applied
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *events
      - {series: 'shoal_input_lag_records{job="shoal", instance="a"}', values: 0+10000x30}
    promql_expr_test:
      - {eval_time: 16m, expr: *firing}
      - eval_time: 17m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalInputLag"}', value: 1}

  - name: input waits, and nothing is applied
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_events_total{job="shoal", instance="a", op="unknown", outcome="rejected"}', values: 0x30}
      - {series: 'shoal_input_lag_records{job="shoal", instance="a"}', values: 5000x30}
    promql_expr_test:
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalInputLag"}', value: 1}

  - name: updates become ten times as costly
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *updates
      - {series: 'shoal_update_seconds_total{job="shoal", instance="a", model="kcenter"}', values: 0+3x60 210+30x30}
    promql_expr_test:
      - {eval_time: 70m, expr: *firing}
      - eval_time: 75m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalUpdateCostSpike", model="kcenter"}', value: 1}

  - name: traffic thins out, so the snapshots' cost falls on few updates
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_updates_total{job="shoal", instance="a", model="kcenter"}', values: 0+60000x60 3600060+60x30}
      - {series: 'shoal_update_seconds_total{job="shoal", instance="a", model="kcenter"}', values: 0+3x60 181+1x30}
    promql_expr_test:
      - {eval_time: 85m, expr: *firing}

  - name: one worker of two is down
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'up{job="shoal", instance="b"}', values: 1x9 0x20}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalWorkerDown"}', value: 1}

  - name: there is no erasure deadline
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_erase_within_seconds{job="shoal", instance="a"}', values: 0x20}
      - {series: 'shoal_unerased_removal_age_seconds{job="shoal", instance="a", shard="1"}', values: 0+60x20}
    promql_expr_test:
      - {eval_time: 20m, expr: *ever}

  - name: a round of merges takes three minutes
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *interval
      - {series: 'shoal_group_wait_seconds{job="shoal", instance="a"}', values: 0+60x2 0+60x2 0+60x2 0+60x2 0+60x2}
    promql_expr_test:
      - {eval_time: 11m, expr: *firing}
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalGroupsWaiting"}', value: 1}

  - name: a shard holds too many groups
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="over_group_limit"}', values: 0x9 50+50x9}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalTooManyGroups"}', value: 1}

  - name: a busy input stops, and comes back
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="inserted"}', values: 0+60000x10 600000x30}
      - {series: 'shoal_input_age_seconds{job="shoal", instance="a"}', values: 0x10 60+60x19 0x5}
    promql_expr_test:
      - {eval_time: 25m, expr: *firing}
      - eval_time: 26m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalNoInput"}', value: 1}
      - {eval_time: 32m, expr: *firing}

  - name: a thin input is quiet for an hour
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="inserted"}', values: 0+1x5 5x90}
      - {series: 'shoal_input_age_seconds{job="shoal", instance="a"}', values: 0x5 60+60x70}
    promql_expr_test:
      - {eval_time: 75m, expr: *ever}

  - name: there has been no input for half a day
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_input_age_seconds{job="shoal", instance="a"}', values: 43140+60x5}
    promql_expr_test:
      - {eval_time: 1m, expr: *firing}
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalNoInput"}', value: 1}

  - name: a job in front of the input falls an hour behind
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *interval
      - *events
      - {series: 'shoal_event_time_lag_seconds{job="shoal", instance="a"}', values: 1x9 3600x20}
    promql_expr_test:
      - {eval_time: 24m, expr: *firing}
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalEventTimeBehind"}', value: 1}

  - name: old data is replayed, and ends
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *interval
      - {series: 'shoal_replaying{job="shoal", instance="a"}', values: 1x120}
      - {series: 'shoal_event_time_lag_seconds{job="shoal", instance="a"}', values: 300000000x120}
      - {series: 'shoal_input_age_seconds{job="shoal", instance="a"}', values: 50000+60x120}
      - *events
      - {series: 'shoal_clusters{job="shoal", instance="a", model="denstream"}', values: 40x70 0x50}
    promql_expr_test:
      - {eval_time: 110m, expr: *ever}

  - name: a first run reads a backlog, much of which has expired
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *interval
      - *events
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="expired"}', values: 0+200000x30}
      - {series: 'shoal_event_time_lag_seconds{job="shoal", instance="a"}', values: 90000-2000x30}
      - {series: 'shoal_input_lag_records{job="shoal", instance="a"}', values: 9000000-260000x30}
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalInputLag"}', value: 1}

  - name: one producer's clock runs ahead
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *events
      - {series: 'shoal_clamped_times_total{job="shoal", instance="a"}', values: 0+20000x30}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalFutureTimes"}', value: 1}

  - name: expired and rejected inserts together are the most
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *events
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="expired"}', values: 0+40000x30}
      - {series: 'shoal_events_total{job="shoal", instance="a", op="unknown", outcome="rejected"}', values: 0+40000x30}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalInsertsDropped"}', value: 1}

  - name: the only records of a quiet hour are bad
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_events_total{job="shoal", instance="a", op="unknown", outcome="rejected"}', values: 0+1x60}
      - {series: 'shoal_clamped_times_total{job="shoal", instance="a"}', values: 0+1x60}
    promql_expr_test:
      - {eval_time: 60m, expr: *ever}

  - name: longitude and latitude are swapped from the start
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_events_total{job="shoal", instance="a", op="unknown", outcome="rejected"}', values: 0x30}
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="out_of_bounds"}', values: 0+60000x30}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalInsertsOutOfBounds"}', value: 1}

  - name: a producer begins to send positions outside the bounds
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *events
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="out_of_bounds"}', values: 0x60 200000+200000x30}
    promql_expr_test:
      - {eval_time: 75m, expr: *firing}
      - eval_time: 80m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalInsertsOutOfBounds"}', value: 1}

  - name: bounds pick one city from a stream of the world
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *events
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="out_of_bounds"}', values: 0+9000000x60}
    promql_expr_test:
      - {eval_time: 60m, expr: *ever}

  - name: hotspots run together into one
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *events
      - {series: 'shoal_clusters{job="shoal", instance="a", model="denstream"}', values: 40x59 1x40}
    promql_expr_test:
      - {eval_time: 89m, expr: *firing}
      - eval_time: 90m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="ShoalHotspotsGone"}', value: 1}

  - name: hotspots fade at night, with the traffic
    interval: 1m
    input_series:
      - *up
      - *publishing
      - {series: 'shoal_events_total{job="shoal", instance="a", op="insert", outcome="inserted"}', values: 0+60000x59 3546000+6000x50}
      - {series: 'shoal_clusters{job="shoal", instance="a", model="denstream"}', values: 40x59 0x50}
    promql_expr_test:
      - {eval_time: 100m, expr: *ever}

  - name: hotspots are rare
    interval: 1m
    input_series:
      - *up
      - *publishing
      - *events
      - {series: 'shoal_clusters{job="shoal", instance="a", model="denstream"}', values: 1x59 0x50}
    promql_expr_test:
      - {eval_time: 100m, expr: *ever}
