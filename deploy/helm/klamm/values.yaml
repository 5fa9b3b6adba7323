# docs/kubernetes.md explains these values. values.schema.json refuses any others.

# The number of brokers. Their IDs start at 0.
replicas: 3
# How many of the first brokers keep the metadata: 1, 3 or 5. It can be raised later, and never lowered.
voters: 3

# No image is published. Build one with docker build, and name it here.
image:
  repository: klamm
  tag: latest
  pullPolicy: IfNotPresent
  # Names of secrets.
  pullSecrets: []

# The name of the StatefulSet and of the clients' Service. Empty: the release's, with -klamm unless it has that word.
fullnameOverride: ""
clusterDomain: cluster.local

# Any of docs/configuration.md. They go into a ConfigMap, so passwords are refused: give those through extraEnv or extraSecrets.
settings:
  controlled.shutdown.wait.ms: 60000
logLevel: info
# Variables, as in a container's env.
extraEnv: []
# Names of secrets. Each is mounted at /etc/klamm/secrets/NAME.
extraSecrets: []

# A secret with the keys cluster-secret and, for auth, admin-password. Empty: one is generated, and kept on uninstall.
existingSecret: ""

# Neither can be changed after the install.
storage:
  size: 20Gi
  # Empty: the cluster's default class.
  className: ""

resources:
  # A request. There is no limit, since a broker that is throttled for long loses its partitions.
  cpu: 500m
  # Both the request and the limit. The broker fits itself into it.
  memory: 2Gi

# Whether brokers are kept in different zones and on different nodes where possible (preferred), or else not run (required).
spread:
  zones: preferred
  nodes: preferred
nodeSelector: {}
tolerations: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
serviceAccountAnnotations: {}
# Leave room for controlled.shutdown.wait.ms, and then for syncing the logs.
terminationGracePeriodSeconds: 120

networkPolicy:
  enabled: true
  # Who may reach the brokers, the console, the metrics and the registry, as in a NetworkPolicy. The default is this namespace.
  from:
    - podSelector: {}

# TLS on every port.
tls:
  enabled: false
  # A secret with tls.crt, tls.key and ca.crt.
  existingSecret: ""

# Logins and ACLs on every port for clients.
auth:
  enabled: false
  # A super user, who is created at the first start with the secret's admin-password.
  adminUser: admin
  # More super users, as User:NAME.
  superUsers: []
  # One of the two kinds of SCRAM must stay, for that user. PLAIN, OAUTHBEARER and GSSAPI need further settings.
  mechanisms: [SCRAM-SHA-256, SCRAM-SHA-512]

# A Service for each broker, for clients outside Kubernetes.
external:
  enabled: false
  type: LoadBalancer
  # HOST:PORT for each broker, in order. The port is the Service's, or with NodePort the node's.
  addresses: []
  annotations: {}
  # Further annotations for each broker's Service, in order.
  brokerAnnotations: []
  loadBalancerSourceRanges: []
  # Outside access is refused without both tls and auth, unless this is true.
  allowInsecure: false

# The schema registry, on port 8081.
registry:
  enabled: false

tiering:
  enabled: false
  endpoint: ""
  bucket: ""
  prefix: ""
  region: ""
  # A secret with the keys access-key and secret-key. In its place, instanceRole takes the role of the pod or its node.
  existingSecret: ""
  instanceRole: false

# Both need the Prometheus Operator.
metrics:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
    # With auth: a secret with the keys username and password, of a user who may describe the cluster.
    existingSecret: ""
  alerts:
    enabled: false
    labels: {}

# Run the check for a scale-down before every upgrade. It is for tools such as Argo CD, under which the chart cannot see the
# present number of brokers. Turn it on after the first sync, since it fails without a cluster.
alwaysCheckScaleDown: false
