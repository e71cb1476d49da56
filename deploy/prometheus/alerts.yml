# After a change: promtool test rules alerts.test.yml
groups:
  - name: adbandit
    rules:
      - alert: AdbanditDown
        expr: up{job=~"ranker|trainer|biller"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer"
          runbook: |-
            Read the process's log; a bad setting is named in its last line.
            With an API key set, Prometheus must send it too.
            Rankers keep serving while a trainer is down, and the trainer catches up afterwards.
            So does a biller, but campaigns with a budget stop until one is back.

      - alert: AdbanditCallsFailing
        expr: |-
          sum(rate(adbandit_http_requests_total{status=~"5.."}[5m]))
          / sum(rate(adbandit_http_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Over 1% of calls fail"
          runbook: |-
            503 on /rank is overload: add workers or rankers.
            503 on /feedback is a full disk or outbox.
            500 is a bug, and the ranker's log has its traceback.

      - alert: AdbanditRankSlow
        expr: |-
          histogram_quantile(0.99, sum by (le) (
            rate(adbandit_http_request_duration_seconds_bucket{path="/rank"}[5m]))) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "The 99th percentile of /rank is over 50 ms"
          runbook: |-
            Check that each worker has a core, and that no trainer shares it.
            Then look for longer candidate lists, or ad features that change with every request.

      - alert: AdbanditOutboxFilling
        expr: max by (instance) (adbandit_outbox_fill_ratio) > 0.5
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The outbox of {{ $labels.instance }} is over half full"
          runbook: |-
            The ranker cannot reach Kafka; its log says why. Nothing is lost yet.
            If Kafka will be down for long, raise storage.outbox_bytes. Keep the ranker's disk.

      - alert: AdbanditEventsDropped
        expr: sum by (reason) (increase(adbandit_events_dropped_total[10m])) > 0
        labels: {severity: page}
        annotations:
          summary: "Rankers drop events ({{ $labels.reason }})"
          runbook: |-
            store_failed, store_slow: the disk or the outbox is full or slow.
            too_large: an event is over the topic's limit, and lies in the ranker's too-large.jsonl;
            raise the topic's max.message.bytes, or send fewer or smaller features.
            Dropped decisions are neither learnt nor counted in the A/B test.

      - alert: AdbanditStoreErrors
        expr: |-
          sum by (instance) (rate(adbandit_store_errors_total[5m])) > 0
          or sum by (instance) (rate(adbandit_trainer_errors_total[5m])) > 0
          or sum by (instance) (rate(adbandit_biller_errors_total[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to use Kafka, Redis, the database or its disk"
          runbook: |-
            Its log names the store and the cause. Rankers go on with the model that they have.
            A full Redis needs room for two checkpoints and two models of each arm.
            Under a Kafka quota, events wait in the outbox until the quota is raised.

      - alert: AdbanditNoActiveTrainer
        expr: |-
          max by (arm) (adbandit_model_version)
          unless on (arm) (adbandit_trainer_active == 1)
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Nothing trains arm {{ $labels.arm }}"
          runbook: |-
            Start a trainer whose settings have this arm, and check that it reaches the registry.
            The last model keeps serving. No event is lost within storage.retention.

      - alert: AdbanditTrainerBehind
        expr: |-
          max by (arm) (adbandit_trainer_lag_events
            > 600 * rate(adbandit_trainer_events_total[5m]))
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The trainer of {{ $labels.arm }} is over ten minutes behind"
          runbook: |-
            After a pause, or for a new arm, wait while the lag falls.
            If it grows, give each arm a trainer of its own (--arm), or use a smaller model.

      - alert: AdbanditLogUnreadable
        # Only NaN differs from itself.
        expr: |-
          count by (arm) (adbandit_trainer_lag_events != adbandit_trainer_lag_events
            and adbandit_trainer_active == 1)
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The trainer of {{ $labels.arm }} cannot read all of the log"
          runbook: |-
            Its log names the broker or the partitions. It learns from those that it can read, and
            catches up on the others when they are back. Give topics three replicas.

      - alert: AdbanditEventsExpired
        expr: sum by (arm) (increase(adbandit_trainer_expired_events_total[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "The log of {{ $labels.arm }} has lost events"
          runbook: |-
            The trainer's log says whether retention deleted them, or the log was restored or made anew.
            Training goes on with what is left. Against the first, raise
            storage.retention and storage.log_bytes, or the topics' retention.

      - alert: AdbanditModelStale
        expr: |-
          time() - min by (arm) (adbandit_model_created_timestamp_seconds) > 3600
          and sum by (arm) (rate(adbandit_slates_total[30m] offset 15m)) > 0
          unless max by (arm) (adbandit_model_pinned) == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Arm {{ $labels.arm }} has traffic and a model over an hour old"
          runbook: |-
            If `adbandit models list` shows newer versions, they are held back, or a ranker cannot
            reach the registry. If it shows none, look at the trainer.
            Raise the limit here if trainer.publish_every is an hour or more.

      - alert: AdbanditVersionHeldBack
        expr: sum by (arm, cause) (increase(adbandit_trainer_held_models_total[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A version of {{ $labels.arm }} was held back ({{ $labels.cause }})"
          runbook: |-
            The last good version keeps serving. `adbandit models list` gives the reason.
            Look for a change in features or feedback at that time.
            If later versions are held too, `adbandit models rollback VERSION` with the serving
            version makes the trainer go on from it. `adbandit models pin VERSION` overrules the check.

      - alert: AdbanditModelRefused
        expr: sum by (arm) (increase(adbandit_models_refused_total[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A ranker refused a model of {{ $labels.arm }}"
          runbook: |-
            Its log says whether the model is damaged or from a newer release.
            If it is newer, upgrade the ranker. The last good model keeps serving.

      - alert: AdbanditFeedbackStopped
        expr: max(adbandit_trainer_feedback_silent) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Ads are ranked, and few or no clicks arrive"
          runbook: |-
            Check the ad server's calls to /feedback, and that they carry the ids that /rank gave.
            Under impressions = "confirmed", it may be the impression events that are missing.
            The model is safe: this traffic is set aside. Clicks that are sent within
            trainer.click_window are still learnt. If you send clicks in batches, lengthen `for`.
            A partial fall that outlasts that window is taken for real, so mend a loss before then.

      - alert: AdbanditConversionsStopped
        expr: max(adbandit_trainer_conversions_silent) == 1
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "Ads are clicked, and few or no conversions arrive"
          runbook: |-
            Check what sends `conversion` events, and that they carry the ids that /rank gave.
            The model is safe: these clicks are not learnt as failures. Send the missing events,
            with their timestamps, within trainer.conversion_window of their clicks.

      - alert: AdbanditFeedbackUnmatched
        expr: |-
          sum by (arm) (rate(adbandit_trainer_join_outcomes_total{outcome=~"unknown|late"}[15m]))
          > sum by (arm) (rate(adbandit_trainer_join_outcomes_total{outcome=~"joined|early"}[15m]))
          + sum by (arm) (rate(adbandit_trainer_join_outcomes_total{outcome="early"}[15m]))
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Most feedback that {{ $labels.arm }} reads matches no impression"
          runbook: |-
            unknown: request_id or ad_id differs from what /rank answered, or decisions were dropped.
            late: raise trainer.click_window, or send each event's timestamp.

      - alert: AdbanditFeatureMissing
        expr: max by (arm) (adbandit_model_missing_features) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Requests lack a feature that the model of {{ $labels.arm }} was trained on"
          runbook: |-
            The live page and /status name it, and its likely misspelling. Mend the ad server. If it
            was dropped on purpose, this ends by itself within a month.

      - alert: AdbanditSampleRatioMismatch
        expr: min(adbandit_sample_ratio_p_value) < 0.001
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Users are not split as the shares say"
          runbook: |-
            The verdict is withheld. Look for dropped events, or for an ad server that treats one arm's
            answers differently. Once it is mended, change experiment.salt to start the test afresh.

      - alert: AdbanditBillingBehind
        expr: time() - max(adbandit_biller_billed_until_timestamp_seconds) > 120
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Billing is over two minutes behind the log"
          runbook: |-
            Campaigns with a budget stop until it has caught up. Other ads go on.
            The biller's log says if Kafka or the database is down. If neither is, give the biller a
            core of its own, and PostgreSQL more memory. No charge is lost within storage.retention.

      - alert: AdbanditNoBiller
        expr: |-
          max(adbandit_campaigns) > 0
          unless max(adbandit_biller_billed_until_timestamp_seconds)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "There are campaigns, and no biller"
          runbook: |-
            Run `adbandit biller` with the rankers' settings, and have Prometheus scrape it.
            Until then nothing is billed, and campaigns with a budget do not run.

      - alert: AdbanditPlanStale
        expr: |-
          time() - min by (instance) (adbandit_plan_created_timestamp_seconds) > 120
          and max by (instance) (adbandit_campaigns) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} gets no new allowances for budgets"
          runbook: |-
            If billing is not behind, this ranker cannot reach the database, and its log says why.
            It then misses changes too: what it serves of a paused campaign is given away.

      - alert: AdbanditSpendGivenAway
        expr: |-
          sum(increase(adbandit_biller_given_away_total[1h]))
          > 0.02 * sum(increase(adbandit_biller_charged_total[1h]))
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Over 2% of what campaigns got in the last hour could not be billed"
          runbook: |-
            It was beyond a budget, or after a pause or an end. No advertiser was overcharged.
            Look for budgets that were just lowered, a burst of clicks, feedback that comes in late
            batches, or a ranker that cannot reach the database.

      - alert: AdbanditEventsUnbilled
        expr: |-
          sum(increase(adbandit_biller_unbilled_events_total[1h])) > 10
          or sum(increase(adbandit_biller_expired_events_total[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Events could not be billed"
          runbook: |-
            If the biller's log says that the log dropped events, raise storage.retention.
            Otherwise they were malformed, or their decision was lost with a ranker, or never made.
            Those are counted some seven hours later. Send each ad's token, which needs no decision.

      - alert: AdbanditCapsDown
        expr: max by (instance) (max_over_time(adbandit_caps_down[1m])) == 1
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} holds back all campaigns with a frequency cap"
          runbook: |-
            Redis is down or full, takes over 250 ms to answer, or denies MGET. The ranker's log says
            which. Other ads go on, and capped ones return by themselves.

      - alert: AdbanditCapsLost
        expr: sum(increase(adbandit_caps_lost_total[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Redis has lost the counts of frequency caps"
          runbook: |-
            Each user starts again from zero, and may see a campaign up to twice its cap in this span.
            Run Redis with `appendonly yes`.
