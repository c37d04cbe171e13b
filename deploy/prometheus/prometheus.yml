# One scrape of Flower covers the whole pool. The alerts expect this job's name.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: executor-pool
    static_configs:
      - targets: ["flower:5555"]
