# Every setting is listed in docs/settings.md.
sources:
  - name: prod
    kubeconfig: /etc/gputally/kubernetes/prod.yaml
  - name: campus
    collector: cm.example.org:9618

history:
  timezone: Europe/London
