apiVersion: 1

providers:
  - name: adbandit
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
