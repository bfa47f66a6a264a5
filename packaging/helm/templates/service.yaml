apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "corelog.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Readiness only paces restarts: while one broker is down, the rest are not ready, but they serve.
  publishNotReadyAddresses: true
  selector: {{- include "corelog.labels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092}
