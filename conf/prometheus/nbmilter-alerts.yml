# docs/monitoring.md has a section for each alert.
# After a change: promtool test rules nbmilter-alerts.test.yml
groups:
  - name: nbmilter
    rules:
      - alert: NbmilterDown
        expr: up{job="nbmilter"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: nbmilter on {{ $labels.instance }} does not answer, so mail may be waiting.

      - alert: NbmilterWorkersMissing
        expr: nbmilter_workers_configured - nbmilter_workers > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: nbmilter on {{ $labels.instance }} cannot keep its workers running.

      - alert: NbmilterRelayErrors
        expr: increase(nbmilter_errors_total{kind="relay"}[10m]) > 3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: nbmilter on {{ $labels.instance }} cannot hand mail to the next hop.

      - alert: NbmilterErrors
        expr: increase(nbmilter_errors_total{kind=~"scan|quarantine|learn|store|worker|internal|console"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: nbmilter on {{ $labels.instance }} has {{ $labels.kind }} errors.

      # Postfix tries a deferred message again at least every 80 minutes.
      - alert: NbmilterLimitsReached
        expr: increase(nbmilter_errors_total{kind="limit"}[2h]) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: nbmilter on {{ $labels.instance }} keeps deferring mail for a limit.

      - alert: NbmilterReloadFailed
        expr: nbmilter_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: nbmilter on {{ $labels.instance }} refused a new {{ $labels.what }}.

      - alert: NbmilterLogLinesDropped
        expr: increase(nbmilter_log_lines_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: nbmilter on {{ $labels.instance }} drops log lines that nothing takes.

      - alert: NbmilterRestartNeeded
        expr: nbmilter_restart_needed == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A changed setting on {{ $labels.instance }} waits for a restart.

      - alert: NbmilterStarterModel
        expr: nbmilter_model_starter == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: nbmilter on {{ $labels.instance }} still uses the starter model.

      - alert: NbmilterStaleModel
        expr: >-
          (time() - nbmilter_model_timestamp_seconds) / 86400 > 30
          and nbmilter_model_starter == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The model on {{ $labels.instance }} has learned nothing for 30 days.

      - alert: NbmilterModelDeclined
        expr: nbmilter_model_declined == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The model on {{ $labels.instance }} gets too many of its own lessons wrong.
          description: >-
            The likely cause is one teacher's wrong lessons. `nbmilter doctor` names the teacher,
            and `nbmilter model teachers` lists them all. Take the lessons back with
            `nbmilter model undo --user NAME [--since WHEN]`, or the self-taught ones with
            `nbmilter model undo --auto`.

      - alert: NbmilterDoubtedVotes
        expr: delta(nbmilter_doubted_votes[1h]) > 25
        labels: {severity: info}
        annotations:
          summary: Someone teaches {{ $labels.instance }} much that it doubts; see `nbmilter model teachers`.

      - alert: NbmilterExpiryWaiting
        expr: nbmilter_expiry_waiting_lessons > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The expiry of {{ $value }} lessons on {{ $labels.instance }} waits for `nbmilter model expire`.

      # The baseline is short, so that the slow swing between night and day stays quiet.
      - alert: NbmilterSpamShareShift
        expr: >-
          abs(
            sum by (instance) (rate(nbmilter_messages_total{verdict="spam"}[30m]))
            / sum by (instance) (rate(nbmilter_messages_total[30m]))
            - sum by (instance) (rate(nbmilter_messages_total{verdict="spam"}[3h]))
            / sum by (instance) (rate(nbmilter_messages_total[3h]))
          ) > 0.25
          and sum by (instance) (increase(nbmilter_messages_total[30m])) >= 50
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The share of spam on {{ $labels.instance }} moved by over 25 points.

      - alert: NbmilterStolenAccount
        expr: nbmilter_suspect_accounts > 0
        labels: {severity: critical}
        annotations:
          summary: An account on {{ $labels.instance }} seems stolen. See `nbmilter accounts list`.

      - alert: NbmilterNoticesStopped
        expr: time() - nbmilter_notices_last_run_timestamp_seconds > 1800
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Users on {{ $labels.instance }} are not told of their held mail.

      - alert: NbmilterReleaseRequested
        expr: nbmilter_release_requests > 0
        labels: {severity: info}
        annotations:
          summary: A user on {{ $labels.instance }} asks for held mail. See the console's quarantine.

      - alert: NbmilterClusterDisconnected
        expr: nbmilter_cluster_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: nbmilter on {{ $labels.instance }} cannot reach Redis.

      - alert: NbmilterReplicationLag
        expr: nbmilter_cluster_lag_seconds > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Lessons reach or leave {{ $labels.instance }} over a minute late.
