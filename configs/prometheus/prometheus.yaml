# A starting point. A token belongs to one node, so each node has a scrape config, under the one job label.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: pulse-central
    # pulse token create prometheus --role monitor --days 365
    authorization: { credentials_file: /etc/prometheus/pulse-central.token }
    # From another machine the node needs admin_tls, and this needs "scheme: https".
    static_configs:
      - targets: ["127.0.0.1:7470"]
        labels: { job: pulse }
