{{- define "quire.selector" -}}
app.kubernetes.io/name: quire
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- /* Every object has the release's name. */}}
{{- define "quire.metadata" -}}
name: {{ quote .Release.Name }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "quire.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "quire.scheme" -}}
{{ if .Values.secrets.tls.name }}https{{ else }}http{{ end }}
{{- end }}

{{- /* What the pods of the server and the job share. A caller may add to the volumes, the mounts and the env. */}}

{{- define "quire.podLabels" -}}
{{ merge (include "quire.selector" . | fromYaml) .Values.podLabels | toYaml }}
{{- end }}

{{- define "quire.podSpec" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- /* As process 1, a batch job would not get a SIGTERM that it has no handler for, as while it loads. */}}
shareProcessNamespace: true
securityContext: {{ toJson .Values.podSecurityContext }}
{{- range $key := list "imagePullSecrets" "serviceAccountName" "runtimeClassName" "nodeSelector" "affinity" }}
{{- with get $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- if or .Values.gpus .Values.tolerations }}
tolerations:
  {{- if .Values.gpus }}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  {{- end }}
  {{- range .Values.tolerations }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
volumes:
  - name: cache
    {{- .Values.cacheVolume | default (dict "emptyDir" dict) | toYaml | nindent 4 }}
  {{- if gt (int .Values.gpus) 1 }}
  {{- /* NCCL needs more shared memory than a container's 64 MiB. */}}
  - {name: nccl, emptyDir: {medium: Memory}}
  {{- end }}
  {{- range .Values.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "quire.container" -}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- if .Values.gpus }}
{{- $cpus := dig "limits" "cpu" 0 $resources | float64 }}
{{- if and (gt (int .Values.gpus) 1) (gt $cpus 0.0) (lt $cpus (addf .Values.gpus 2)) }}
{{- fail "resources.limits.cpu must be at least gpus + 2: each GPU keeps a core busy" }}
{{- end }}
{{- $resources = merge (dict "limits" (dict "nvidia.com/gpu" .Values.gpus)) $resources }}
{{- end -}}
name: quire
image: {{ required "image is required: none is published, so build one from the Dockerfile" .Values.image | quote }}
resources: {{ toJson $resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: cache, mountPath: /cache}
  {{- if gt (int .Values.gpus) 1 }}
  - {name: nccl, mountPath: /dev/shm}
  {{- end }}
  {{- range .Values.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "quire.env" -}}
{{- /* The root file system is read-only. A server-side apply refuses a variable that is named twice. */}}
{{- $caches := dict "HF_HOME" "/cache" "XDG_CACHE_HOME" "/cache" "CUDA_CACHE_PATH" "/cache/cuda" }}
{{- range .Values.env }}
{{- $_ := unset $caches .name }}
{{- end }}
{{- range $name, $folder := $caches }}
- {name: {{ $name }}, value: {{ $folder }}}
{{- end }}
{{- if .Values.secrets.hfToken.name }}
- name: HF_TOKEN
  valueFrom: {secretKeyRef: {{ toJson .Values.secrets.hfToken }}}
{{- end }}
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- /* Naming the device makes a pod fail that did not get its GPU, where auto would take the CPU. */}}
{{- define "quire.lastArgs" -}}
- --device={{ if .Values.gpus }}cuda{{ else }}cpu{{ end }}
{{- if gt (int .Values.gpus) 1 }}
- --tensor-parallel-size={{ .Values.gpus }}
{{- end }}
{{- range .Values.extraModels }}
- {{ kindIs "string" . | ternary . (toJson .) | print "--extra-model=" | quote }}
{{- end }}
{{- range .Values.args }}
{{- /* Helm would print a large number with an exponent. */}}
- {{ kindIs "string" . | ternary . (toJson .) | quote }}
{{- end }}
{{- end }}
