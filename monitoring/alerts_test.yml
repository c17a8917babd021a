# Each alert is looked at twice: when it must still be quiet, and when it must fire. Samples are a minute apart.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'steadfast_component_up{component="queue.hooks"}', values: 1 0 1 1 0x10 }
    alert_rule_test:
      - { eval_time: 5m, alertname: SteadfastComponentDown }
      - eval_time: 7m
        alertname: SteadfastComponentDown
        exp_alerts:
          - exp_labels: { component: queue.hooks }
            exp_annotations: { summary: "queue.hooks keeps ending" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_reload_failed', values: 0 0 1 1 }
    alert_rule_test:
      - { eval_time: 1m, alertname: SteadfastReloadFailed }
      - eval_time: 2m
        alertname: SteadfastReloadFailed
        exp_alerts:
          - exp_labels: {}
            exp_annotations: { summary: "The file is not what runs, and a restart may fail" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_breaker_open{route="api",endpoint="a"}', values: 0 1 0 0 1x10 }
    alert_rule_test:
      - { eval_time: 5m, alertname: SteadfastBreakerOpen }
      - eval_time: 7m
        alertname: SteadfastBreakerOpen
        exp_alerts:
          - exp_labels: { route: api, endpoint: a }
            exp_annotations: { summary: "a of api is failing" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_calls_total{route="api"}', values: 0+1000x30 }
      - { series: 'steadfast_stops_total{route="api",reason="budget"}', values: 0+5x10 150+100x19 }
    alert_rule_test:
      - { eval_time: 10m, alertname: SteadfastBudgetSpent }
      - eval_time: 20m
        alertname: SteadfastBudgetSpent
        exp_alerts:
          - exp_labels: { route: api }
            exp_annotations: { summary: "api has more faults than retries can hide" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_call_duration_seconds_bucket{route="api",le="5"}', values: 0+1000x15 15900+900x20 }
      - { series: 'steadfast_call_duration_seconds_bucket{route="api",le="10"}', values: 0+1000x36 }
      - { series: 'steadfast_call_duration_seconds_bucket{route="api",le="+Inf"}', values: 0+1000x36 }
    alert_rule_test:
      - { eval_time: 20m, alertname: SteadfastSlowCalls }
      - eval_time: 30m
        alertname: SteadfastSlowCalls
        exp_alerts:
          - exp_labels: { route: api }
            exp_annotations: { summary: "Over 1% of the calls of api take more than 5 s" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_stops_total{route="api",reason="unavailable"}', values: 0 0 0 7 7 }
      - { series: 'steadfast_stops_total{route="api",reason="permanent"}', values: 0+10x4 }
    alert_rule_test:
      - { eval_time: 2m, alertname: SteadfastHoldRanOut }
      - eval_time: 4m
        alertname: SteadfastHoldRanOut
        exp_alerts:
          - exp_labels: { route: api }
            exp_annotations: { summary: "api was away for longer than its hold could hide" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_inbound_rejected_total{route="orders",reason="overloaded"}', values: 0x10 10+10x10 }
      - { series: 'steadfast_inbound_rejected_total{route="orders",reason="busy"}', values: 0+10x21 }
    alert_rule_test:
      - { eval_time: 12m, alertname: SteadfastOverloaded }
      - eval_time: 18m
        alertname: SteadfastOverloaded
        exp_alerts:
          - exp_labels: { route: orders, reason: overloaded }
            exp_annotations: { summary: "orders needs more capacity" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_store_up', values: 1 0 1 0x5 }
    alert_rule_test:
      - { eval_time: 3m, alertname: SteadfastStoreDown }
      - eval_time: 4m
        alertname: SteadfastStoreDown
        exp_alerts:
          - exp_labels: {}
            exp_annotations: { summary: "Keyed writes and new jobs are being refused" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_keys_held{state="unknown"}', values: 0 0 1 }
      - { series: 'steadfast_keys_held{state="running"}', values: 5 5 5 }
    alert_rule_test:
      - { eval_time: 1m, alertname: SteadfastUnknownOutcome }
      - eval_time: 2m
        alertname: SteadfastUnknownOutcome
        exp_alerts:
          - exp_labels: { state: unknown }
            exp_annotations: { summary: "A key is held until someone finds out what its request did" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_queue_jobs{queue="hooks",state="dead"}', values: 0 0 3 }
      - { series: 'steadfast_queue_jobs{queue="hooks",state="done"}', values: 9 9 9 }
    alert_rule_test:
      - { eval_time: 1m, alertname: SteadfastDeadJobs }
      - eval_time: 2m
        alertname: SteadfastDeadJobs
        exp_alerts:
          - exp_labels: { queue: hooks, state: dead }
            exp_annotations: { summary: "hooks has jobs to redrive or purge" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_queue_oldest_due_seconds{queue="hooks"}', values: 0+60x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: SteadfastQueueBehind }
      - eval_time: 17m
        alertname: SteadfastQueueBehind
        exp_alerts:
          - exp_labels: { queue: hooks }
            exp_annotations: { summary: "hooks is over ten minutes behind" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_destinations{state="disabled"}', values: 2x10 3x70 }
      - { series: steadfast_destinations_missing_secret, values: 0 0 1 }
    alert_rule_test:
      - { eval_time: 10m, alertname: SteadfastDestinationDisabled }
      - eval_time: 12m
        alertname: SteadfastDestinationDisabled
        exp_alerts:
          - exp_labels: { state: disabled }
            exp_annotations: { summary: "A destination has been disabled in the last hour" }
      - { eval_time: 75m, alertname: SteadfastDestinationDisabled }
      - { eval_time: 1m, alertname: SteadfastDestinationUnsigned }
      - eval_time: 2m
        alertname: SteadfastDestinationUnsigned
        exp_alerts:
          - exp_annotations: { summary: "A destination has no secret; give it one, or mark it as unsigned" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_sink_stalled{sink="vitals"}', values: 0x25 }
      - { series: 'steadfast_sink_lag{sink="vitals"}', values: 0x10 stale }
    alert_rule_test:
      - { eval_time: 14m, alertname: SteadfastSinkStalled }
      - eval_time: 18m
        alertname: SteadfastSinkStalled
        exp_alerts:
          - exp_labels: { sink: vitals }
            exp_annotations: { summary: "vitals cannot write, or cannot read from Kafka" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_sink_gaps{sink="vitals"}', values: 0 0 1 }
    alert_rule_test:
      - { eval_time: 1m, alertname: SteadfastSinkLostMessages }
      - eval_time: 2m
        alertname: SteadfastSinkLostMessages
        exp_alerts:
          - exp_labels: { sink: vitals }
            exp_annotations: { summary: "vitals has a gap; steadfast sinks status has its offsets" }
  - interval: 1m
    input_series:
      - { series: 'steadfast_sink_collisions_total{sink="vitals"}', values: 4 4 4 5 }
      - { series: 'steadfast_sink_dead_messages{sink="vitals"}', values: 0x3 }
    alert_rule_test:
      - { eval_time: 2m, alertname: SteadfastSinkNeedsALook }
      - eval_time: 3m
        alertname: SteadfastSinkNeedsALook
        exp_alerts:
          - exp_labels: { sink: vitals }
            exp_annotations: { summary: "vitals has collisions or dead messages" }
