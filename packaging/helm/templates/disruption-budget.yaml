apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "corelog.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A broker that is not ready may still hold the last copies.
  unhealthyPodEvictionPolicy: IfHealthyBudget
  selector:
    matchLabels: {{- include "corelog.labels" . | nindent 6 }}
