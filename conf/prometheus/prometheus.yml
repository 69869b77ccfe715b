# A whole Prometheus configuration. To join one that you have, copy the rule file and the job.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - nbmilter-alerts.yml

scrape_configs:
  # The alerts and the dashboard select this job name.
  - job_name: nbmilter
    static_configs:
      - targets: ["127.0.0.1:9725"]
