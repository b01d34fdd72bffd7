# Replace these sources with your own. Every setting is listed in docs/settings.md.
sources:
  - name: prod
    kubeconfig: /etc/gputally/kubernetes/prod.yaml
    # To find idle jobs and broken GPUs (docs/idle.md):
    # prometheus: http://prometheus.example.org:9090
  - name: campus
    collector: cm.example.org:9618
  # A Slurm cluster (docs/slurm.md):
  # - name: hpc
  #   slurm: http://head.example.org:6820
  #   slurm_token_file: /etc/gputally/slurm/token

history:
  timezone: Europe/London
