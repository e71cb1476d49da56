global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: ranker
    static_configs:
      - targets: ["ranker:8000"]
  - job_name: trainer
    static_configs:
      - targets: ["trainer:8001"]
  - job_name: biller
    static_configs:
      - targets: ["biller:8002"]
