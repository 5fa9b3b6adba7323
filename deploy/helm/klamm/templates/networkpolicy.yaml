{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "klamm.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "klamm.brokerLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9093}]
      from:
        - podSelector:
            matchLabels: {{- include "klamm.brokerLabels" . | nindent 14 }}
    - ports: [{port: 9092}, {port: 8092}{{ if .Values.registry.enabled }}, {port: 8081}{{ end }}]
      from:
        # The check for a scale-down is among these. Without any entry, the rule would let everybody in.
        - podSelector:
            matchLabels: {{- include "klamm.releaseLabels" . | nindent 14 }}
        {{- range .Values.networkPolicy.from }}
        - {{ toJson . }}
        {{- end }}
    {{- if .Values.external.enabled }}
    - ports: [{port: 9094}]
    {{- end }}
{{- end }}
