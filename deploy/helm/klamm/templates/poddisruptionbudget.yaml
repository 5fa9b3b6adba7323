apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "klamm.metadata" (dict "root" .) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "klamm.brokerLabels" . | nindent 6 }}
