# Prometheus alert rules. `promtool test rules alerts_test.yml` tests them.
groups:
  - name: steadfast
    rules:
      - alert: SteadfastComponentDown
        expr: steadfast_component_up == 0
        for: 2m
        annotations: { summary: "{{ $labels.component }} keeps ending" }
      - alert: SteadfastReloadFailed
        expr: steadfast_reload_failed == 1
        annotations: { summary: "The file is not what runs, and a restart may fail" }
      - alert: SteadfastBreakerOpen
        expr: steadfast_breaker_open == 1
        for: 2m
        annotations: { summary: "{{ $labels.endpoint }} of {{ $labels.route }} is failing" }
      - alert: SteadfastBudgetSpent
        expr: rate(steadfast_stops_total{reason="budget"}[5m]) / ignoring(reason) rate(steadfast_calls_total[5m]) > 0.01
        for: 5m
        annotations: { summary: "{{ $labels.route }} has more faults than retries can hide" }
      - alert: SteadfastSlowCalls
        expr: histogram_quantile(0.99, rate(steadfast_call_duration_seconds_bucket[5m])) > 5
        for: 10m
        annotations: { summary: "Over 1% of the calls of {{ $labels.route }} take more than 5 s" }
      - alert: SteadfastHoldRanOut
        expr: sum without (reason) (increase(steadfast_stops_total{reason=~"unavailable|hold_full"}[5m])) > 0
        annotations: { summary: "{{ $labels.route }} was away for longer than its hold could hide" }
      - alert: SteadfastOverloaded
        expr: rate(steadfast_inbound_rejected_total{reason="overloaded"}[5m]) > 0
        for: 5m
        annotations: { summary: "{{ $labels.route }} needs more capacity" }
      - alert: SteadfastStoreDown
        expr: steadfast_store_up == 0
        for: 1m
        annotations: { summary: "Keyed writes and new jobs are being refused" }
      - alert: SteadfastUnknownOutcome
        expr: steadfast_keys_held{state="unknown"} > 0
        annotations: { summary: "A key is held until someone finds out what its request did" }
      - alert: SteadfastDeadJobs
        expr: steadfast_queue_jobs{state="dead"} > 0
        annotations: { summary: "{{ $labels.queue }} has jobs to redrive or purge" }
      - alert: SteadfastQueueBehind
        expr: steadfast_queue_oldest_due_seconds > 600
        for: 5m
        annotations: { summary: "{{ $labels.queue }} is over ten minutes behind" }
      - alert: SteadfastDestinationDisabled
        expr: steadfast_destinations{state="disabled"} > min_over_time(steadfast_destinations{state="disabled"}[1h])
        annotations: { summary: "A destination has been disabled in the last hour" }
      - alert: SteadfastDestinationUnsigned
        expr: steadfast_destinations_missing_secret > 0
        annotations: { summary: "A destination has no secret; give it one, or mark it as unsigned" }
      - alert: SteadfastSinkStalled
        expr: steadfast_sink_stalled == 1 or (steadfast_sink_stalled unless steadfast_sink_lag)
        for: 5m
        annotations: { summary: "{{ $labels.sink }} cannot write, or cannot read from Kafka" }
      - alert: SteadfastSinkLostMessages
        expr: steadfast_sink_gaps > 0
        annotations: { summary: "{{ $labels.sink }} has a gap; steadfast sinks status has its offsets" }
      - alert: SteadfastSinkNeedsALook
        expr: increase(steadfast_sink_collisions_total[15m]) > 0 or steadfast_sink_dead_messages > 0
        annotations: { summary: "{{ $labels.sink }} has collisions or dead messages" }
