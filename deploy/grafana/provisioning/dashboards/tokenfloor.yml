apiVersion: 1
providers:
  - name: tokenfloor
    type: file
    options: {path: /etc/grafana/dashboards}
