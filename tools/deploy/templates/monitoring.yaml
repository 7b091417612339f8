{{- $monitor := .Values.monitoring.podMonitor }}
{{- if and $monitor.enabled (not .Values.batch.enabled) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "quire.metadata" . | nindent 2 }}
    {{- range $key, $value := $monitor.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "quire.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: api
      path: /metrics
      interval: {{ $monitor.interval }}
      scheme: {{ include "quire.scheme" . }}
      {{- if .Values.secrets.tls.name }}
      {{- /* Pods are scraped by their addresses, which no certificate names. */}}
      tlsConfig: {insecureSkipVerify: true}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quire.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  quire.json: |
    {{- .Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
