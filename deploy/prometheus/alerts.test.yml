# Each fault begins after half an hour of health.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: AdbanditDown
    interval: 1m
    input_series:
      - series: 'up{job="ranker",instance="a"}'
        values: "1x30 0x30"
    promql_expr_test:
      - expr: &AdbanditDown ALERTS{alertname="AdbanditDown", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditDown
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditDown",alertstate="firing",instance="a",job="ranker",severity="page"}'
            value: 1

  - name: AdbanditCallsFailing
    interval: 1m
    input_series:
      - series: 'adbandit_http_requests_total{status="200"}'
        values: "0+1000x60"
      - series: 'adbandit_http_requests_total{status="503"}'
        values: "0+1x30 130+100x30"
    promql_expr_test:
      - expr: &AdbanditCallsFailing ALERTS{alertname="AdbanditCallsFailing", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditCallsFailing
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditCallsFailing",alertstate="firing",severity="page"}'
            value: 1

  - name: AdbanditRankSlow
    interval: 1m
    input_series:
      - series: 'adbandit_http_request_duration_seconds_bucket{path="/rank",le="0.01"}'
        values: "0+100x30 3050+50x30"
      - series: 'adbandit_http_request_duration_seconds_bucket{path="/rank",le="0.1"}'
        values: "0+100x60"
      - series: 'adbandit_http_request_duration_seconds_bucket{path="/rank",le="+Inf"}'
        values: "0+100x60"
    promql_expr_test:
      - expr: &AdbanditRankSlow ALERTS{alertname="AdbanditRankSlow", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditRankSlow
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditRankSlow",alertstate="firing",severity="ticket"}'
            value: 1

  - name: AdbanditOutboxFilling
    interval: 1m
    input_series:
      - series: 'adbandit_outbox_fill_ratio{instance="a"}'
        values: "0.1x30 0.8x30"
    promql_expr_test:
      - expr: &AdbanditOutboxFilling ALERTS{alertname="AdbanditOutboxFilling", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditOutboxFilling
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditOutboxFilling",alertstate="firing",instance="a",severity="page"}'
            value: 1

  - name: AdbanditEventsDropped
    interval: 1m
    input_series:
      - series: 'adbandit_events_dropped_total{reason="store_failed"}'
        values: "0x30 5+5x30"
    promql_expr_test:
      - expr: &AdbanditEventsDropped ALERTS{alertname="AdbanditEventsDropped", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditEventsDropped
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditEventsDropped",alertstate="firing",reason="store_failed",severity="page"}'
            value: 1

  - name: AdbanditStoreErrors
    interval: 1m
    input_series:
      - series: 'adbandit_store_errors_total{instance="r",store="registry"}'
        values: "0x10 3x49"
      - series: 'adbandit_trainer_errors_total{instance="t",arm="a"}'
        values: "0x30 60+60x29"
    promql_expr_test:
      - expr: &AdbanditStoreErrors ALERTS{alertname="AdbanditStoreErrors", alertstate="firing"}
        eval_time: 22m
        exp_samples: []
      - expr: *AdbanditStoreErrors
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditStoreErrors",alertstate="firing",instance="t",severity="ticket"}'
            value: 1

  - name: AdbanditNoActiveTrainer
    interval: 1m
    input_series:
      - series: 'adbandit_model_version{arm="a"}'
        values: "3x60"
      - series: 'adbandit_trainer_active{arm="a"}'
        values: "1x30 0x30"
    promql_expr_test:
      - expr: &AdbanditNoActiveTrainer ALERTS{alertname="AdbanditNoActiveTrainer", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditNoActiveTrainer
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditNoActiveTrainer",alertstate="firing",arm="a",severity="ticket"}'
            value: 1

  - name: AdbanditTrainerBehind
    interval: 1m
    input_series:
      - series: 'adbandit_trainer_lag_events{arm="a"}'
        values: "100x30 100000x30"
      - series: 'adbandit_trainer_events_total{arm="a"}'
        values: "0+6000x60"
    promql_expr_test:
      - expr: &AdbanditTrainerBehind ALERTS{alertname="AdbanditTrainerBehind", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditTrainerBehind
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditTrainerBehind",alertstate="firing",arm="a",severity="ticket"}'
            value: 1

  - name: AdbanditLogUnreadable
    interval: 1m
    input_series:
      - series: 'adbandit_trainer_lag_events{arm="a",instance="active"}'
        values: "5x30 NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN"
      - series: 'adbandit_trainer_active{arm="a",instance="active"}'
        values: "1x60"
      - series: 'adbandit_trainer_lag_events{arm="a",instance="standby"}'
        values: "NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN"
      - series: 'adbandit_trainer_active{arm="a",instance="standby"}'
        values: "0x60"
    promql_expr_test:
      - expr: &AdbanditLogUnreadable ALERTS{alertname="AdbanditLogUnreadable", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditLogUnreadable
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditLogUnreadable",alertstate="firing",arm="a",severity="ticket"}'
            value: 1

  - name: AdbanditEventsExpired
    interval: 1m
    input_series:
      - series: 'adbandit_trainer_expired_events_total{arm="a"}'
        values: "0x30 500x30"
    promql_expr_test:
      - expr: &AdbanditEventsExpired ALERTS{alertname="AdbanditEventsExpired", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditEventsExpired
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditEventsExpired",alertstate="firing",arm="a",severity="ticket"}'
            value: 1

  - name: AdbanditModelStale
    interval: 1m
    input_series:
      - series: 'adbandit_model_created_timestamp_seconds{arm="a"}'
        values: "-1500x60"
      - series: 'adbandit_slates_total{arm="a"}'
        values: "0+10x60"
      - series: 'adbandit_model_created_timestamp_seconds{arm="pinned"}'
        values: "-9000x60"
      - series: 'adbandit_slates_total{arm="pinned"}'
        values: "0+10x60"
      - series: 'adbandit_model_pinned{arm="pinned"}'
        values: "1x60"
      - series: 'adbandit_model_created_timestamp_seconds{arm="idle"}'
        values: "-9000x60"
      - series: 'adbandit_slates_total{arm="idle"}'
        values: "5x60"
    promql_expr_test:
      - expr: &AdbanditModelStale ALERTS{alertname="AdbanditModelStale", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditModelStale
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditModelStale",alertstate="firing",arm="a",severity="ticket"}'
            value: 1

  - name: AdbanditVersionHeldBack
    interval: 1m
    input_series:
      - series: 'adbandit_trainer_held_models_total{arm="a",cause="worse"}'
        values: "0x40 1x20"
    promql_expr_test:
      - expr: &AdbanditVersionHeldBack ALERTS{alertname="AdbanditVersionHeldBack", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditVersionHeldBack
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditVersionHeldBack",alertstate="firing",arm="a",cause="worse",severity="ticket"}'
            value: 1

  - name: AdbanditModelRefused
    interval: 1m
    input_series:
      - series: 'adbandit_models_refused_total{arm="a"}'
        values: "0x40 1x20"
    promql_expr_test:
      - expr: &AdbanditModelRefused ALERTS{alertname="AdbanditModelRefused", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditModelRefused
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditModelRefused",alertstate="firing",arm="a",severity="ticket"}'
            value: 1

  - name: AdbanditFeedbackStopped
    interval: 1m
    input_series:
      - series: 'adbandit_trainer_feedback_silent{arm="a"}'
        values: "0x30 1x30"
    promql_expr_test:
      - expr: &AdbanditFeedbackStopped ALERTS{alertname="AdbanditFeedbackStopped", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditFeedbackStopped
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditFeedbackStopped",alertstate="firing",severity="page"}'
            value: 1

  - name: AdbanditConversionsStopped
    interval: 1m
    input_series:
      - series: 'adbandit_trainer_conversions_silent{arm="a"}'
        values: "0x30 1x30"
    promql_expr_test:
      - expr: &AdbanditConversionsStopped ALERTS{alertname="AdbanditConversionsStopped", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditConversionsStopped
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditConversionsStopped",alertstate="firing",severity="page"}'
            value: 1

  - name: AdbanditFeedbackUnmatched
    interval: 1m
    input_series:
      - series: 'adbandit_trainer_join_outcomes_total{arm="a",outcome="joined"}'
        values: "0+100x60"
      - series: 'adbandit_trainer_join_outcomes_total{arm="a",outcome="early"}'
        values: "0x60"
      - series: 'adbandit_trainer_join_outcomes_total{arm="a",outcome="unknown"}'
        values: "0+1x30 530+500x30"
    promql_expr_test:
      - expr: &AdbanditFeedbackUnmatched ALERTS{alertname="AdbanditFeedbackUnmatched", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditFeedbackUnmatched
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditFeedbackUnmatched",alertstate="firing",arm="a",severity="ticket"}'
            value: 1

  - name: AdbanditFeatureMissing
    interval: 1m
    input_series:
      - series: 'adbandit_model_missing_features{arm="a"}'
        values: "0x30 1x30"
    promql_expr_test:
      - expr: &AdbanditFeatureMissing ALERTS{alertname="AdbanditFeatureMissing", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditFeatureMissing
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditFeatureMissing",alertstate="firing",arm="a",severity="ticket"}'
            value: 1

  - name: AdbanditSampleRatioMismatch
    interval: 1m
    input_series:
      - series: 'adbandit_sample_ratio_p_value'
        values: "0.3x30 0.00001x30"
    promql_expr_test:
      - expr: &AdbanditSampleRatioMismatch ALERTS{alertname="AdbanditSampleRatioMismatch", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditSampleRatioMismatch
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditSampleRatioMismatch",alertstate="firing",severity="ticket"}'
            value: 1

  - name: AdbanditBillingBehind
    interval: 1m
    input_series:
      - series: 'adbandit_biller_billed_until_timestamp_seconds{instance="active"}'
        values: "0+60x30 1800x30"
      - series: 'adbandit_biller_billed_until_timestamp_seconds{instance="standby"}'
        values: "0x60"
    promql_expr_test:
      - expr: &AdbanditBillingBehind ALERTS{alertname="AdbanditBillingBehind", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditBillingBehind
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditBillingBehind",alertstate="firing",severity="page"}'
            value: 1

  - name: AdbanditNoBiller
    interval: 1m
    input_series:
      - series: 'adbandit_campaigns'
        values: "3x60"
      - series: 'adbandit_biller_billed_until_timestamp_seconds'
        values: "0+60x30 stale"
    promql_expr_test:
      - expr: &AdbanditNoBiller ALERTS{alertname="AdbanditNoBiller", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditNoBiller
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditNoBiller",alertstate="firing",severity="page"}'
            value: 1

  - name: AdbanditPlanStale
    interval: 1m
    input_series:
      - series: 'adbandit_campaigns{instance="a"}'
        values: "3x60"
      - series: 'adbandit_plan_created_timestamp_seconds{instance="a"}'
        values: "0+60x30 1800x30"
      - series: 'adbandit_campaigns{instance="b"}'
        values: "0x60"
      - series: 'adbandit_plan_created_timestamp_seconds{instance="b"}'
        values: "0x60"
    promql_expr_test:
      - expr: &AdbanditPlanStale ALERTS{alertname="AdbanditPlanStale", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditPlanStale
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditPlanStale",alertstate="firing",instance="a",severity="ticket"}'
            value: 1

  - name: AdbanditSpendGivenAway
    interval: 1m
    input_series:
      - series: 'adbandit_biller_charged_total'
        values: "0+100x60"
      - series: 'adbandit_biller_given_away_total'
        values: "0+1x30 50+20x30"
    promql_expr_test:
      - expr: &AdbanditSpendGivenAway ALERTS{alertname="AdbanditSpendGivenAway", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditSpendGivenAway
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditSpendGivenAway",alertstate="firing",severity="ticket"}'
            value: 1

  - name: AdbanditEventsUnbilled
    interval: 1m
    input_series:
      - series: 'adbandit_biller_unbilled_events_total'
        values: "0x10 2x20 5+3x30"
      - series: 'adbandit_biller_expired_events_total'
        values: "0x60"
    promql_expr_test:
      - expr: &AdbanditEventsUnbilled ALERTS{alertname="AdbanditEventsUnbilled", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditEventsUnbilled
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditEventsUnbilled",alertstate="firing",severity="ticket"}'
            value: 1

  - name: AdbanditCapsDown
    interval: 1m
    input_series:
      - series: 'adbandit_caps_down{instance="a"}'
        values: "0x27 1 0x2 1x30"
    promql_expr_test:
      - expr: &AdbanditCapsDown ALERTS{alertname="AdbanditCapsDown", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditCapsDown
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditCapsDown",alertstate="firing",instance="a",severity="page"}'
            value: 1

  - name: AdbanditCapsLost
    interval: 1m
    input_series:
      - series: 'adbandit_caps_lost_total'
        values: "0x44 1x16"
    promql_expr_test:
      - expr: &AdbanditCapsLost ALERTS{alertname="AdbanditCapsLost", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
      - expr: *AdbanditCapsLost
        eval_time: 60m
        exp_samples:
          - labels: 'ALERTS{alertname="AdbanditCapsLost",alertstate="firing",severity="ticket"}'
            value: 1
