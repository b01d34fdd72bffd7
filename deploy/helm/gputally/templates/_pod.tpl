{{/* What every pod has. Service links are off because they would make GPUTALLY_* variables, which are settings. */}}
{{- define "gputally.podBasics" -}}
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end -}}

{{- define "gputally.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "gputally.claim" -}}
- metadata: {name: data}
  spec:
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: {{ quote .size }}}}
    {{- with .className }}
    storageClassName: {{ quote . }}
    {{- end }}
{{- end -}}

{{/*
The pod of one service. Takes a dict of root, service and resources; and optionally component (if not the service),
env (a dict), credentials (a Secret's name), credentialsPath, and privateCopy (a folder in /tmp to copy them to).
*/}}
{{- define "gputally.pod" -}}
{{- $root := .root -}}
{{- $values := $root.Values -}}
{{- $nats := $values.nats -}}
{{- $component := .component | default .service -}}
{{- $usesNats := ne .service "scheduler-config" -}}
{{- $authentication := $usesNats | ternary (empty $nats.url | ternary "password" $nats.authentication) "none" -}}
{{- $tls := and $usesNats $nats.url $nats.tls.secret -}}
{{- $image := printf "%s:%s" $values.image.repository ($values.image.tag | default $root.Chart.AppVersion) -}}
{{- $readsCluster := and (eq .service "ingest-kubernetes") (include "gputally.readsLocalCluster" $root) -}}
metadata:
  labels:
    {{- include "gputally.selector" (list $root $component) | nindent 4 }}
  annotations:
    checksum/settings: {{ print (include "gputally.settings" $root) $values.catalogue | sha256sum | quote }}
    {{- if eq .service "notifier" }}
    checksum/targets: {{ toJson $values.notifier.targets | sha256sum | quote }}
    {{- end }}
    {{- with $values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- include "gputally.podBasics" $root | nindent 2 }}
  {{- if $readsCluster }}
  serviceAccountName: {{ include "gputally.name" $root }}-ingest-kubernetes
  {{- end }}
  automountServiceAccountToken: {{ not (empty $readsCluster) }}
  {{- if eq .service "query" }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "gputally.selector" (list $root $component) | nindent 10 }}
  {{- end }}
  {{- if and .credentials .privateCopy }}
  # HTCondor ignores a token unless its reader owns it and nobody else can read it, which a Secret's files never meet.
  initContainers:
    - name: copy-tokens
      image: {{ quote $image }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [sh, -c, {{ printf "install -D -m 600 -t %s %s/*" .privateCopy .credentialsPath | quote }}]
      resources: {{ toJson .resources }}
      {{- include "gputally.confined" . | nindent 6 }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: credentials, mountPath: {{ .credentialsPath }}, readOnly: true}
  {{- end }}
  containers:
    - name: {{ .service }}
      image: {{ quote $image }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: [serve, {{ .service }}, --port, "8080"]
      ports: [{name: http, containerPort: 8080}]
      resources: {{ toJson .resources }}
      {{- include "gputally.confined" . | nindent 6 }}
      # Accounting may migrate its database, or write the demo's past, before it listens.
      startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 120}
      livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 15, timeoutSeconds: 10, failureThreshold: 4}
      readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
      env:
        - {name: GPUTALLY_CONFIG, value: /etc/gputally/settings/gputally.yaml}
        - {name: GPUTALLY_HTTP_HOST, value: 0.0.0.0}
        # Where `gputally doctor` finds the pod's own service.
        - {name: GPUTALLY_HEALTH_PORT, value: "8080"}
        {{- if not $values.http.public }}
        - name: GPUTALLY_HTTP_TOKEN
          valueFrom: {secretKeyRef: {name: {{ include "gputally.secret" $root | quote }}, key: http-token}}
        {{- end }}
        {{- if $usesNats }}
        - name: GPUTALLY_NATS_URL
          value: {{ $nats.url | default (printf "nats://%s-nats:4222" (include "gputally.name" $root)) | quote }}
        {{- end }}
        {{- if eq $authentication "password" }}
        - {name: GPUTALLY_NATS_USER, value: {{ .service }}}
        - name: GPUTALLY_NATS_PASSWORD
          valueFrom: {secretKeyRef: {name: {{ include "gputally.secret" $root | quote }}, key: nats-{{ .service }}}}
        {{- else if eq $authentication "credentials" }}
        - {name: GPUTALLY_NATS_CREDENTIALS_FILE, value: /etc/gputally/nats/user.creds}
        {{- end }}
        {{- if $tls }}
        - {name: GPUTALLY_NATS_TLS_CA_FILE, value: /etc/gputally/tls/ca.crt}
        {{- if $nats.tls.clientCertificate }}
        - {name: GPUTALLY_NATS_TLS_CERT_FILE, value: /etc/gputally/tls/tls.crt}
        - {name: GPUTALLY_NATS_TLS_KEY_FILE, value: /etc/gputally/tls/tls.key}
        {{- end }}
        {{- end }}
        {{- if eq .service "notifier" }}
        - name: GPUTALLY_NOTIFY
          valueFrom: {secretKeyRef: {name: {{ include "gputally.targetsSecret" $root | quote }}, key: notify}}
        {{- end }}
        {{- range $name, $value := .env }}
        - {name: {{ $name }}, value: {{ quote $value }}}
        {{- end }}
        {{- with $values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: settings, mountPath: /etc/gputally/settings, readOnly: true}
        {{- if has .service (list "accounting" "notifier") }}
        - {name: data, mountPath: /data}
        {{- end }}
        {{- if .credentials }}
        - {name: credentials, mountPath: {{ .credentialsPath }}, readOnly: true}
        {{- end }}
        {{- if eq $authentication "credentials" }}
        - {name: nats, mountPath: /etc/gputally/nats, readOnly: true}
        {{- end }}
        {{- if $tls }}
        - {name: tls, mountPath: /etc/gputally/tls, readOnly: true}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    - {name: settings, configMap: {name: {{ include "gputally.name" $root }}-settings}}
    {{- with .credentials }}
    - {name: credentials, secret: {secretName: {{ quote . }}, defaultMode: 288}}
    {{- end }}
    {{- if eq $authentication "credentials" }}
    - name: nats
      secret:
        secretName: {{ required "nats.authentication=credentials needs nats.credentialsSecret" $nats.credentialsSecret | quote }}
        defaultMode: 288
        items: [{key: {{ .service }}.creds, path: user.creds}]
    {{- end }}
    {{- if $tls }}
    - {name: tls, secret: {secretName: {{ quote $nats.tls.secret }}, defaultMode: 288}}
    {{- end }}
{{- end -}}

{{/* A Deployment. Takes what gputally.pod takes, and replicas. */}}
{{- define "gputally.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gputally.metadata" (list .root .service) | nindent 2 }}
spec:
  replicas: {{ .replicas | default 1 }}
  selector:
    matchLabels:
      {{- include "gputally.selector" (list .root .service) | nindent 6 }}
  template:
    {{- include "gputally.pod" . | nindent 4 }}
{{- end -}}

{{/* A Service. Takes (list $ COMPONENT PORT_NAME PORT). */}}
{{- define "gputally.service" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "gputally.metadata" (slice . 0 2) | nindent 2 }}
spec:
  selector:
    {{- include "gputally.selector" (slice . 0 2) | nindent 4 }}
  ports: [{name: {{ index . 2 }}, port: {{ index . 3 }}, targetPort: {{ index . 2 }}}]
{{- end -}}
