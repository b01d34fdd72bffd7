{{- if not .Values.nats.url }}
{{- if gt (int .Values.nats.streamReplicas) 1 }}
{{- fail "the bundled NATS is one server; nats.streamReplicas needs an outside cluster in nats.url" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gputally.metadata" (list . "nats") | nindent 2 }}
data:
  nats.conf: |
    # Left alone, the limit follows the disk's free space, and a stream that no longer fits in it is not loaded.
    jetstream { max_file_store: 1099511627776 }
    {{- .Files.Get "files/accounts.conf" | nindent 4 }}
---
{{ include "gputally.service" (list . "nats" "nats" 4222) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "gputally.metadata" (list . "nats") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "gputally.name" . }}-nats
  selector:
    matchLabels:
      {{- include "gputally.selector" (list . "nats") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gputally.selector" (list . "nats") | nindent 8 }}
      annotations:
        checksum/accounts: {{ .Files.Get "files/accounts.conf" | sha256sum | quote }}
    spec:
      {{- include "gputally.podBasics" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          command: [nats-server]
          args: [--config, /etc/nats/nats.conf, --store_dir, /data, --addr, 0.0.0.0, --http_port, "8222"]
          ports: [{name: nats, containerPort: 4222}, {name: monitor, containerPort: 8222}]
          resources: {{ toJson .Values.nats.resources }}
          {{- include "gputally.confined" . | nindent 10 }}
          startupProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 5, failureThreshold: 60}
          # The full check: after one failed write, NATS stores nothing more until it is restarted.
          livenessProbe: {httpGet: {path: /healthz, port: monitor}, timeoutSeconds: 5, failureThreshold: 9}
          readinessProbe: {httpGet: {path: /healthz, port: monitor}, timeoutSeconds: 5}
          env:
            {{- /* A user with no service gets accounting's password, so that existingSecret needs no key for it. */}}
            {{- $inUse := include "gputally.usersInUse" . | fromJsonArray }}
            {{- range include "gputally.natsUsers" . | splitList " " }}
            - name: NATS_PASSWORD_{{ replace "-" "_" . | upper }}
              valueFrom: {secretKeyRef: {name: {{ include "gputally.secret" $ | quote }}, key: nats-{{ has . $inUse | ternary . "accounting" }}}}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: {{ include "gputally.name" . }}-nats}}
  volumeClaimTemplates:
    {{- include "gputally.claim" .Values.nats.storage | nindent 4 }}
---
# The monitoring port has no password, so only the kubelet's probes may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gputally.metadata" (list . "nats") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gputally.selector" (list . "nats") | nindent 6 }}
  ingress: [{ports: [{port: 4222}]}]
{{- end }}
