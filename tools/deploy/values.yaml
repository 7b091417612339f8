# Required: an image that you built from the Dockerfile, such as registry.example.com/quire:0.1.0-cuda.
image: ""
imagePullSecrets: []

# Required: a Hugging Face name, or a checkpoint's folder in one of `volumeMounts`.
model: ""
# More models behind the same port: names, or objects of options such as {model: NAME, served_model_name: embed}.
# Of several `gpus`, each runs on the first unless it has a tensor_parallel_size.
extraModels: []
# Further flags, such as [--max-model-len, 4096]. They come last, so they win.
args: []

# NVIDIA GPUs for each pod. Several share the model, and with 0 it runs on the CPU.
gpus: 0
# On the CPU, Quire fits its threads and its KV cache to these limits.
resources:
  limits:
    cpu: 4
    memory: 8Gi

# Where downloads, the GPU's tuning record and the CUDA driver's cache go: any volume source, such as
# {persistentVolumeClaim: {claimName: models}}. Without one, each new pod downloads the model and tunes again.
cacheVolume: {}

# Existing Secrets, each used if it has a name.
secrets:
  hfToken: {name: "", key: token}
  apiKeys: {name: "", key: keys} # Separated by commas or white space.
  tls: {name: ""} # Of type kubernetes.io/tls. The port then speaks only HTTPS.
# Without secrets.apiKeys, all that can reach a pod could use it, so a server is refused unless this is true.
# It is also for keys that come through `env` or `args`, or that a gateway checks.
allowNoApiKey: false

server:
  replicas: 1
  host: 0.0.0.0
  port: 8000
  serviceType: ClusterIP
  # To download and load the model. After that, the container is restarted.
  startupSeconds: 1800
  # A deleted pod goes on serving for this long, while proxies learn that it is leaving.
  preStopSeconds: 10
  # Then its open requests have this long to finish.
  shutdownSeconds: 120
  # With no room for one more pod, such as no spare GPU, swap the two numbers.
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}

# Needs the pods' metrics in the custom metrics API, as from prometheus-adapter. Replaces server.replicas.
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  # The mean length of a replica's queue to aim for.
  waitingPerReplica: 4
  # Unless 0, also keep enough replicas for this many running requests on each.
  runningPerReplica: 0
  # The load must stay low for this long before a replica goes.
  scaleDownSeconds: 600

monitoring:
  # For the Prometheus Operator. Without it, the pods have prometheus.io annotations.
  podMonitor: {enabled: false, labels: {}, interval: 15s}
  # A ConfigMap of dashboard.json, for the sidecar of Grafana's chart.
  dashboard: {enabled: false}

# For the Gateway API Inference Extension. The endpoint picker is a Service that you run.
inferencePool:
  enabled: false
  endpointPicker: {name: "", port: 9002, failureMode: FailOpen}

# Runs `quire batch` as an Indexed Job, instead of the server.
batch:
  enabled: false
  # Required: a volume source that all shards share.
  volume: {}
  # Paths in that volume. Shard K of N writes OUTPUT-K-of-N.jsonl.
  input: requests.jsonl
  output: answers
  shards: 1
  # Shards that run at once. With 0, all do.
  parallelism: 0
  # For each shard. An eviction does not count.
  retries: 3

# These go into the pods as they are.
env: []
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}
serviceAccountName: ""
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
