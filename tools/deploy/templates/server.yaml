{{- if not .Values.batch.enabled }}
{{- if not (or .Values.secrets.apiKeys.name .Values.allowNoApiKey) }}
{{- fail "secrets.apiKeys.name is required; to serve without a key, set allowNoApiKey=true" }}
{{- end }}
{{- $server := .Values.server }}
{{- $tls := .Values.secrets.tls.name }}
{{- $health := dict "path" "/health" "port" "api" "scheme" (include "quire.scheme" . | upper) | toJson }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if not .Values.monitoring.podMonitor.enabled }}
{{- $annotations = merge $annotations (dict
  "prometheus.io/scrape" "true"
  "prometheus.io/scheme" (include "quire.scheme" .)
  "prometheus.io/port" (toString $server.port)
  "prometheus.io/path" "/metrics") }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "quire.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int $server.replicas }}
  {{- end }}
  {{- /* The usual ten minutes, for a node and the image, and then the model's time. */}}
  progressDeadlineSeconds: {{ add 600 $server.startupSeconds }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson $server.rollingUpdate }}
  selector:
    matchLabels:
      {{- include "quire.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "quire.podLabels" . | nindent 8 }}
      annotations:
        {{- toYaml $annotations | nindent 8 }}
    spec:
      {{- /* The last ten are for the requests that did not finish to take their errors. */}}
      terminationGracePeriodSeconds: {{ add $server.preStopSeconds $server.shutdownSeconds 10 }}
      {{- include "quire.podSpec" . | nindent 6 }}
        {{- if $tls }}
        - name: tls
          secret: {secretName: {{ quote $tls }}}
        {{- end }}
      containers:
        - {{- include "quire.container" . | nindent 10 }}
            {{- if $tls }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
          command: [quire, serve]
          args:
            - {{ required "model is required" .Values.model | quote }}
            - {{ print "--host=" $server.host | quote }}
            - --port={{ $server.port }}
            - --shutdown-timeout={{ int $server.shutdownSeconds }}
            {{- if $tls }}
            - --ssl-certfile=/tls/tls.crt
            - --ssl-keyfile=/tls/tls.key
            {{- end }}
            {{- include "quire.lastArgs" . | nindent 12 }}
          env:
            {{- include "quire.env" . | nindent 12 }}
            {{- if .Values.secrets.apiKeys.name }}
            - name: QUIRE_API_KEYS
              valueFrom: {secretKeyRef: {{ toJson .Values.secrets.apiKeys }}}
            {{- end }}
          ports:
            - {name: api, containerPort: {{ $server.port }}}
          {{- /* The port is open while the model loads, so a TCP probe would pass too early. These time out. */}}
          startupProbe:
            httpGet: {{ $health }}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div (add $server.startupSeconds 4) 5 }}
          readinessProbe:
            httpGet: {{ $health }}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {{ $health }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          {{- if $server.preStopSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ int $server.preStopSeconds }}}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "quire.metadata" . | nindent 2 }}
spec:
  type: {{ $server.serviceType }}
  selector:
    {{- include "quire.selector" . | nindent 4 }}
  ports:
    - name: api
      port: {{ $server.port }}
      targetPort: api
      appProtocol: {{ include "quire.scheme" . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "quire.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "quire.selector" . | nindent 6 }}
{{- end }}
