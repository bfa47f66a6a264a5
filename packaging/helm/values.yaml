image:
  # Push the release's image to a registry of your own, and name it here.
  repository: corelog
  tag: ""

# To shrink, run `corelog cluster drain` for the last nodes, lower this, then run `corelog cluster remove`.
brokers: 3
# The first brokers keep the metadata. Do not change this in a running cluster.
voters: 3

# Whole CPUs. They are the broker's alone where the kubelet has cpuManagerPolicy: static.
cores: 4
memory: 8Gi

storage:
  # A class of local NVMe volumes, with ext4 or XFS.
  className: local-nvme
  size: 1Ti
  # Volumes for each broker, one on each drive.
  drives: 1

# Where every machine has seccomp.json, below the kubelet's seccomp directory.
seccompProfile: corelog/seccomp.json

# A secret with tls.crt and tls.key, for clients. Its certificate must name
# *.RELEASE.NAMESPACE.svc and RELEASE.NAMESPACE.svc.
tlsSecret: ""
# A secret with tls.crt, tls.key and ca.crt, for links between brokers. Its certificate must name
# *.RELEASE.NAMESPACE.svc. Whoever this authority has signed for counts as a broker.
peerTlsSecret: ""
# A secret with a key `users`, which has NAME=PASSWORD on each line. It needs both of those above.
usersSecret: ""

# Any of corelog's settings, such as `acl.enable: true` or `super.users: User:admin`.
settings: {}
# More variables for the brokers, such as AWS's for tiered storage.
env: []

# A PodMonitor and the alerts, for the Prometheus Operator.
monitoring: false

nodeSelector: {}
tolerations: []
