# Scrapes `gputally run` on this machine. docs/monitoring.md says how to add a token, and the other services.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gputally
    static_configs:
      - targets: ["127.0.0.1:8080", "127.0.0.1:8081"]
