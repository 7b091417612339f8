{{- if .Values.batch.enabled }}
{{- $batch := .Values.batch }}
{{- if not $batch.volume }}
{{- fail "batch.volume is required: it holds the input and the outputs" }}
{{- end -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "quire.metadata" . | nindent 2 }}
spec:
  completionMode: Indexed
  completions: {{ $batch.shards }}
  parallelism: {{ $batch.parallelism | default $batch.shards }}
  backoffLimitPerIndex: {{ int $batch.retries }}
  {{- /* A shard's next pod must wait until the last has let go of the output. */}}
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels:
        {{- include "quire.podLabels" . | nindent 8 }}
      annotations:
        {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "quire.podSpec" . | nindent 6 }}
        - name: data
          {{- toYaml $batch.volume | nindent 10 }}
      containers:
        - {{- include "quire.container" . | nindent 10 }}
            - {name: data, mountPath: /data}
          command: [quire, batch]
          {{- /* Kubernetes gives each pod of an Indexed Job this variable. */}}
          args:
            - {{ required "model is required" .Values.model | quote }}
            - {{ print "--input=/data/" $batch.input | quote }}
            - {{ print "--output=/data/" $batch.output "-$(JOB_COMPLETION_INDEX)-of-" $batch.shards ".jsonl" | quote }}
            - --shard=$(JOB_COMPLETION_INDEX)/{{ $batch.shards }}
            - --resume
            {{- include "quire.lastArgs" . | nindent 12 }}
          env:
            {{- include "quire.env" . | nindent 12 }}
{{- end }}
