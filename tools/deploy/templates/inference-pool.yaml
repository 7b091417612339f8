{{- if and .Values.inferencePool.enabled (not .Values.batch.enabled) }}
{{- $picker := .Values.inferencePool.endpointPicker }}
{{- if .Values.secrets.tls.name }}
{{- fail "an InferencePool speaks plain HTTP to its pods: leave secrets.tls out, and end TLS at the gateway" }}
{{- end -}}
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  {{- include "quire.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "quire.selector" . | nindent 6 }}
  targetPorts:
    - number: {{ .Values.server.port }}
  endpointPickerRef:
    name: {{ required "inferencePool.endpointPicker.name is required" $picker.name | quote }}
    port: {number: {{ $picker.port }}}
    failureMode: {{ $picker.failureMode }}
{{- end }}
