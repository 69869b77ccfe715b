# promtool test rules nbmilter-alerts.test.yml
# Each case holds an instance that must fire and a look-alike that must stay quiet.
rule_files: [nbmilter-alerts.yml]
evaluation_interval: 1m

tests:
  - name: down, but not for a restart
    interval: 1m
    input_series:
      - {series: 'up{job="nbmilter", instance="bad"}', values: 1 0x5}
      - {series: 'up{job="nbmilter", instance="restarted"}', values: 1 1 1 0 1}
      - {series: 'up{job="node", instance="other"}', values: 0x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: NbmilterDown}
      - eval_time: 3m
        alertname: NbmilterDown
        exp_alerts:
          - exp_labels: {severity: critical, job: nbmilter, instance: bad}
            exp_annotations:
              summary: nbmilter on bad does not answer, so mail may be waiting.

  - name: workers stay missing
    interval: 1m
    input_series:
      - {series: 'nbmilter_workers_configured{instance="bad"}', values: 2x10}
      - {series: 'nbmilter_workers{instance="bad"}', values: 1x10}
      - {series: 'nbmilter_workers_configured{instance="replaced"}', values: 2x10}
      - {series: 'nbmilter_workers{instance="replaced"}', values: 2x8 1 1}
    alert_rule_test:
      - eval_time: 10m
        alertname: NbmilterWorkersMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: nbmilter on bad cannot keep its workers running.

  - name: errors that matter
    interval: 1m
    input_series:
      - {series: 'nbmilter_errors_total{instance="bad", kind="relay"}', values: 0+1x30}
      - {series: 'nbmilter_errors_total{instance="blip", kind="relay"}', values: 0 1x30}
      - {series: 'nbmilter_errors_total{instance="bad", kind="scan"}', values: 0 1x30}
      - {series: 'nbmilter_errors_total{instance="probed", kind="protocol"}', values: 0+9x30}
    alert_rule_test:
      - eval_time: 10m
        alertname: NbmilterRelayErrors
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, kind: relay}
            exp_annotations:
              summary: nbmilter on bad cannot hand mail to the next hop.
      - eval_time: 10m
        alertname: NbmilterErrors
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, kind: scan}
            exp_annotations:
              summary: nbmilter on bad has scan errors.
      - {eval_time: 20m, alertname: NbmilterErrors}

  - name: limits
    interval: 30m
    input_series:
      - {series: 'nbmilter_errors_total{instance="bad", kind="limit"}', values: 0+1x16}
      - {series: 'nbmilter_errors_total{instance="blip", kind="limit"}', values: 0 9x15}
    alert_rule_test:
      - eval_time: 7h
        alertname: NbmilterLimitsReached
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, kind: limit}
            exp_annotations:
              summary: nbmilter on bad keeps deferring mail for a limit.

  - name: reloads
    interval: 1m
    input_series:
      - {series: 'nbmilter_last_reload_successful{instance="bad", what="config"}', values: 0x10}
      - {series: 'nbmilter_last_reload_successful{instance="mended", what="config"}', values: 0x3 1x7}
      - {series: 'nbmilter_restart_needed{instance="bad"}', values: 1x70}
      - {series: 'nbmilter_restart_needed{instance="restarted"}', values: 1x30 0x40}
    alert_rule_test:
      - eval_time: 10m
        alertname: NbmilterReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, what: config}
            exp_annotations:
              summary: nbmilter on bad refused a new config.
      - eval_time: 65m
        alertname: NbmilterRestartNeeded
        exp_alerts:
          - exp_labels: {severity: info, instance: bad}
            exp_annotations:
              summary: A changed setting on bad waits for a restart.

  - name: log lines are dropped now, not long ago
    interval: 1m
    input_series:
      - {series: 'nbmilter_log_lines_dropped_total{instance="bad"}', values: 0x20 5+5x10}
      - {series: 'nbmilter_log_lines_dropped_total{instance="mended"}', values: 0 900x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: NbmilterLogLinesDropped
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: nbmilter on bad drops log lines that nothing takes.

  - name: the starter, after a day
    interval: 5m
    input_series:
      - {series: 'nbmilter_model_starter{instance="bad"}', values: 1x300}
      - {series: 'nbmilter_model_starter{instance="trained"}', values: 1x100 0x200}
    alert_rule_test:
      - {eval_time: 23h, alertname: NbmilterStarterModel}
      - eval_time: 25h
        alertname: NbmilterStarterModel
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: nbmilter on bad still uses the starter model.

  # The clock starts at 0, so -2678400 is 31 days ago.
  - name: a stale model, unless it is the starter
    interval: 1m
    input_series:
      - {series: 'nbmilter_model_timestamp_seconds{instance="bad"}', values: -2678400x70}
      - {series: 'nbmilter_model_starter{instance="bad"}', values: 0x70}
      - {series: 'nbmilter_model_timestamp_seconds{instance="starter"}', values: -2678400x70}
      - {series: 'nbmilter_model_starter{instance="starter"}', values: 1x70}
      - {series: 'nbmilter_model_timestamp_seconds{instance="fresh"}', values: 0x70}
      - {series: 'nbmilter_model_starter{instance="fresh"}', values: 0x70}
    alert_rule_test:
      - eval_time: 65m
        alertname: NbmilterStaleModel
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The model on bad has learned nothing for 30 days.

  - name: a decline that lasts
    interval: 1m
    input_series:
      - {series: 'nbmilter_model_declined{instance="bad"}', values: 0 1x10}
      - {series: 'nbmilter_model_declined{instance="undone"}', values: 1x3 0x7}
    alert_rule_test:
      - {eval_time: 3m, alertname: NbmilterModelDeclined}
      - eval_time: 10m
        alertname: NbmilterModelDeclined
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: The model on bad gets too many of its own lessons wrong.
              description: >-
                The likely cause is one teacher's wrong lessons. `nbmilter doctor` names the teacher,
                and `nbmilter model teachers` lists them all. Take the lessons back with
                `nbmilter model undo --user NAME [--since WHEN]`, or the self-taught ones with
                `nbmilter model undo --auto`.

  - name: a burst of doubted votes, but not a large old number
    interval: 1m
    input_series:
      - {series: 'nbmilter_doubted_votes{instance="bad"}', values: 3x60 103x10}
      - {series: 'nbmilter_doubted_votes{instance="careless"}', values: 500x60 504x10}
    alert_rule_test:
      - eval_time: 70m
        alertname: NbmilterDoubtedVotes
        exp_alerts:
          - exp_labels: {severity: info, instance: bad}
            exp_annotations:
              summary: Someone teaches bad much that it doubts; see `nbmilter model teachers`.

  - name: a large expiry waits
    interval: 1m
    input_series:
      - {series: 'nbmilter_expiry_waiting_lessons{instance="bad"}', values: 3000x20}
      - {series: 'nbmilter_expiry_waiting_lessons{instance="answered"}', values: 3000x10 0x10}
    alert_rule_test:
      - eval_time: 20m
        alertname: NbmilterExpiryWaiting
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The expiry of 3000 lessons on bad waits for `nbmilter model expire`.

  - name: the spam share jumps or collapses after three hours, with enough mail to tell
    interval: 5m
    input_series:
      - {series: 'nbmilter_messages_total{instance="bad", verdict="spam"}', values: 0+20x36 810+90x12}
      - {series: 'nbmilter_messages_total{instance="bad", verdict="ham"}', values: 0+80x36 2890+10x12}
      - {series: 'nbmilter_messages_total{instance="blind", verdict="spam"}', values: 0+60x36 2160x12}
      - {series: 'nbmilter_messages_total{instance="blind", verdict="ham"}', values: 0+40x36 1540+100x12}
      - {series: 'nbmilter_messages_total{instance="steady", verdict="spam"}', values: 0+80x48}
      - {series: 'nbmilter_messages_total{instance="steady", verdict="ham"}', values: 0+20x48}
      - {series: 'nbmilter_messages_total{instance="tiny", verdict="spam"}', values: 0x36 1+1x12}
      - {series: 'nbmilter_messages_total{instance="tiny", verdict="ham"}', values: 0+1x36 36x12}
    alert_rule_test:
      - {eval_time: 3h, alertname: NbmilterSpamShareShift}
      - eval_time: 3h40m
        alertname: NbmilterSpamShareShift
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The share of spam on bad moved by over 25 points.
          - exp_labels: {severity: warning, instance: blind}
            exp_annotations:
              summary: The share of spam on blind moved by over 25 points.

  - name: a stolen account, until it is resumed
    interval: 1m
    input_series:
      - {series: 'nbmilter_suspect_accounts{instance="bad"}', values: 0 0 1}
      - {series: 'nbmilter_suspect_accounts{instance="resumed"}', values: 1 1 0}
    alert_rule_test:
      - eval_time: 2m
        alertname: NbmilterStolenAccount
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: An account on bad seems stolen. See `nbmilter accounts list`.

  - name: notices that stop, but not a first run that takes a while
    interval: 1m
    input_series:
      - {series: 'nbmilter_notices_last_run_timestamp_seconds{instance="bad"}', values: 0x70}
      - {series: 'nbmilter_notices_last_run_timestamp_seconds{instance="running"}', values: 0+60x70}
      - {series: 'nbmilter_notices_last_run_timestamp_seconds{instance="restarted"}', values: 0+60x55 0x14}
    alert_rule_test:
      - eval_time: 70m
        alertname: NbmilterNoticesStopped
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Users on bad are not told of their held mail.

  - name: a request for held mail, until it is answered
    interval: 1m
    input_series:
      - {series: 'nbmilter_release_requests{instance="bad"}', values: 0 0 1}
      - {series: 'nbmilter_release_requests{instance="answered"}', values: 1 1 0}
    alert_rule_test:
      - eval_time: 2m
        alertname: NbmilterReleaseRequested
        exp_alerts:
          - exp_labels: {severity: info, instance: bad}
            exp_annotations:
              summary: A user on bad asks for held mail. See the console's quarantine.

  - name: the cluster
    interval: 1m
    input_series:
      - {series: 'nbmilter_cluster_connected{instance="bad"}', values: 0x15}
      - {series: 'nbmilter_cluster_connected{instance="back"}', values: 0x5 1x10}
      - {series: 'nbmilter_cluster_lag_seconds{instance="bad"}', values: 100+60x15}
      - {series: 'nbmilter_cluster_lag_seconds{instance="prompt"}', values: 2x15}
    alert_rule_test:
      - eval_time: 12m
        alertname: NbmilterClusterDisconnected
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: nbmilter on bad cannot reach Redis.
      - eval_time: 12m
        alertname: NbmilterReplicationLag
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Lessons reach or leave bad over a minute late.
