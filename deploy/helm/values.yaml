# No image is published: build the Dockerfile, push it, and name it here.
image:
  repository: certdash
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The address that people open. The default suits `kubectl port-forward`.
url: http://127.0.0.1:8000
# What pages and mail call this cluster.
clusterName: in-cluster

# The namespaces to scan, with a Role in each. Empty scans the whole cluster, with a ClusterRole.
namespaces: []

rotation:
  # Off, the ServiceAccount can read and nothing else.
  enabled: false
  # Where it may write. Empty means wherever it scans.
  namespaces: []
  # Lets it list every kind wherever it scans, to find what holds a CA before that CA changes.
  # Off, a CA change asks you to confirm the custom resources that it could not search.
  listAllKinds: false

# A DaemonSet that reports each node's certificate files. It runs as root, with read-only mounts.
agent:
  enabled: false
  # The chart creates it. Whoever can write ConfigMaps there can write the nodes' reports.
  namespace: certdash-agent
  createNamespace: true
  # Mounted so that the agent can read the usual paths in them. One that is missing is created.
  hostPaths: [/etc/kubernetes, /var/lib/kubelet/pki, /var/lib/rancher, /etc/etcd, /etc/ssl/etcd]
  # Further folders, each mounted and read whole.
  extraPaths: []
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  priorityClassName: ""
  resources:
    requests: {cpu: 5m, memory: 64Mi}
  securityContext:
    runAsUser: 0
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    # For the files that belong to etcd's own user.
    capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
    seccompProfile: {type: RuntimeDefault}

probes:
  # TLS handshakes with pods, webhooks, hosts and kubelets, to see what they really serve.
  enabled: true
  # Also reach the pods that a NetworkPolicy or a mesh closes to certdash. This right opens every
  # port of every pod that it scans.
  portForward: false

rbac:
  create: true

serviceAccount:
  create: true
  name: ""  # default: the release's
  annotations: {}

# Each credential is given either here, and then stored in a Secret of the chart's, or as a key
# of an existing Secret.

# Such as postgresql://certdash:PASSWORD@db.example.com/certdash. Default: SQLite, on a volume.
database:
  url: ""
  existingSecret: ""
  existingSecretKey: url

# Such as rediss://:PASSWORD@valkey.example.com. Default: a Valkey inside the pod.
queue:
  url: ""
  existingSecret: ""
  existingSecretKey: url

mail:
  url: ""  # such as smtp+tls://USER:PASSWORD@mail.example.com:587
  existingSecret: ""
  existingSecretKey: url
  from: ""
  alertTo: []

heartbeat:
  url: ""
  existingSecret: ""
  existingSecretKey: url

oidc:
  issuer: ""
  clientId: ""
  clientSecret: ""
  existingSecret: ""
  existingSecretKey: client-secret

# A Secret with the keys secret-key and encryption-keys. Default: the chart generates one, once.
# Name your own wherever `helm template` does the rendering, as under Argo CD.
keys:
  existingSecret: ""

# Further clusters: a Secret that holds a kubeconfig, and the contexts to scan.
kubeconfig:
  existingSecret: ""
  existingSecretKey: kubeconfig
  contexts: []

# A Secret that holds the file of Vault and Key Vault issuers, and any file that it names.
# It is mounted at /etc/certdash/issuers.
issuers:
  existingSecret: ""
  existingSecretKey: issuers.toml

# Clusters, channels, routes, policies, endpoints, repositories and group_roles, as for
# `certdash apply`. Give the variables that it refers to with extraEnvFrom.
configuration:
  name: helm
# Delete what `configuration` once listed, and no longer does.
pruneConfiguration: false

# More than one needs both `database` and `queue`.
replicas: 1

# The volume for SQLite. It outlives `helm uninstall`.
persistence:
  size: 2Gi
  storageClass: ""
  existingClaim: ""

valkey:
  image: valkey/valkey:8
  resources:
    requests: {cpu: 10m, memory: 16Mi}

service:
  type: ClusterIP
  port: 8000

monitoring:
  # A Secret that holds a metrics token. With it, the chart makes a ServiceMonitor.
  tokenSecret: ""
  tokenSecretKey: token
  # A PrometheusRule that alerts on the findings, and when certdash is stale or absent.
  rules: false
  job: ""  # the scrape job's name; default: the release's
  labels: {}  # by which your Prometheus selects those two
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  dashboardLabels: {grafana_dashboard: "1"}

# For the host in `url`.
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""

# For each of certdash's four containers. It suits 250 namespaces.
resources:
  requests: {cpu: 20m, memory: 144Mi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch  # else each start makes the database group-writable
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
