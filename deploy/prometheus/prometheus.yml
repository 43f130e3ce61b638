global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tokenfloor
    authorization: {credentials_file: /run/secrets/tokenfloor_token}
    static_configs:
      - targets: ["serve:8750"]
