image:
  # Build it from the repository's Dockerfile, and push it where the cluster can pull it.
  repository: gputally
  # The chart's appVersion unless given.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The cluster that the chart is installed in, read through the chart's own read-only service account.
localCluster:
  enabled: true
  name: kubernetes
  # Where its GPU metrics are, to find idle jobs and broken GPUs: a URL, or the fields in docs/idle.md. It goes into a
  # ConfigMap, so put a token in ingestKubernetes.credentialsSecret, and give `token_file: /etc/gputally/kubernetes/KEY`.
  prometheus: null

# Other clusters and pools, as in the `sources` setting:
#   - {name: east, kubeconfig: /etc/gputally/kubernetes/east.yaml}
#   - {name: campus, collector: "cm.example.org:9618"}
#   - {name: hpc, slurm: "https://head.example.org:6820", slurm_token_file: /etc/gputally/slurm/token}
sources: []

# The simulated site, instead of any real source.
demo: false

# Any other setting, as in the config file. It goes into a ConfigMap, so secrets belong in `extraEnv`.
settings: {}

# A GPU catalogue in TOML, added to the built-in one.
catalogue: ""

# Variables for every gputally container.
extraEnv: []

# A Secret of your own, instead of the generated one: for Argo CD, or anything else that uses `helm template`.
# Its keys are http-token and, for NATS with passwords, nats-subscriber and nats-SERVICE for each service that runs:
# nats-accounting, nats-query, nats-ingest-kubernetes and so on. For the bundled NATS, a password is letters and
# digits only, and starts with a letter.
existingSecret: ""

http:
  # Serve without a token, to anybody who can reach the services.
  public: false

ingestKubernetes:
  # A Secret of kubeconfigs, mounted at /etc/gputally/kubernetes.
  credentialsSecret: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

ingestHtcondor:
  # A Secret of IDTOKEN files. They are read when the pod starts, so restart it after changing one.
  credentialsSecret: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

ingestSlurm:
  # A Secret of slurmrestd's tokens, mounted at /etc/gputally/slurm. A renewed token is taken up without a restart.
  credentialsSecret: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

accounting:
  # One service and volume each. Several need disjoint, non-empty lists of sources.
  databases:
    - name: main
      sources: []
  storage: {size: 10Gi, className: ""}
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 3Gi}

query:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

schedulerConfig:
  enabled: true
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

# It runs when it has a target.
notifier:
  # As in the `notify` setting. They go into a Secret that only the notifier reads.
  targets: []
  # Or a Secret of your own, whose key `notify` holds that list as JSON.
  targetsSecret: ""
  storage: {size: 100Mi, className: ""}
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 512Mi}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

nats:
  # An outside NATS, or several with commas. Without it, one server is bundled.
  url: ""
  # For an outside NATS. `password` takes them from existingSecret. `credentials` takes a key
  # SERVICE.creds for each service from credentialsSecret: accounting.creds, query.creds and so on.
  authentication: password
  credentialsSecret: ""
  tls:
    # A Secret with ca.crt; and with tls.crt and tls.key, if clientCertificate is true.
    secret: ""
    clientCertificate: false
  # Copies of each stream; 3 on an outside cluster.
  streamReplicas: 1

  # The bundled server.
  image: nats:2.15.1-alpine
  storage: {size: 4Gi, className: ""}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
# OpenShift assigns these itself: set runAsUser, runAsGroup and fsGroup to null there.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
