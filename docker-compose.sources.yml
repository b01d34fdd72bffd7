# Real sources instead of the demo:
#   docker compose -f docker-compose.yml -f docker-compose.sources.yml up
# It reads ./site, or $SITE_DIR, which user 10001 must be able to read:
#   gputally.yaml   the sources and other settings; start from deploy/gputally.example.yaml
#   kubernetes/     kubeconfigs, seen as /etc/gputally/kubernetes
#   htcondor/       IDTOKEN files, where the pool needs them; owned by user 10001, with mode 600
#   slurm/          slurmrestd's tokens, seen as /etc/gputally/slurm; they may be renewed in place
# The other name gives it other volumes, so that simulated and real history never meet.
name: gputally

x-settings: &settings
  GPUTALLY_DEMO: "false"
  GPUTALLY_CONFIG: /etc/gputally/gputally.yaml

x-config: &config
  type: bind
  source: ${SITE_DIR:-./site}/gputally.yaml
  target: /etc/gputally/gputally.yaml
  read_only: true
  bind: {create_host_path: false}

x-configured: &configured
  environment: *settings
  volumes: [*config]

services:
  ingest-kubernetes:
    environment: *settings
    volumes: [*config, "${SITE_DIR:-./site}/kubernetes:/etc/gputally/kubernetes:ro"]
  ingest-htcondor:
    environment:
      <<: *settings
      _CONDOR_SEC_TOKEN_DIRECTORY: /etc/gputally/htcondor
    volumes: [*config, "${SITE_DIR:-./site}/htcondor:/etc/gputally/htcondor:ro"]
  ingest-slurm:
    environment: *settings
    volumes: [*config, "${SITE_DIR:-./site}/slurm:/etc/gputally/slurm:ro"]
  accounting: *configured
  query: *configured
  notifier: *configured
  scheduler-config: *configured
