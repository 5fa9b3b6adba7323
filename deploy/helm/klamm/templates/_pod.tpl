{{- /* What the brokers' pods share with the pod that checks a scale-down. Both meet the Pod Security Standard "restricted". */ -}}
{{- define "klamm.pod" -}}
automountServiceAccountToken: false
# A Service named klamm would otherwise add variables that look like settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end -}}

{{- define "klamm.container" -}}
image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- /* The variables with which the klamm command logs in as the admin. The list goes on from KLAMM_BROKERS. */ -}}
{{- define "klamm.clientEnv" -}}
{{- if .Values.tls.enabled }}
- {name: KLAMM_TLS_CA, value: /etc/klamm/tls/ca.crt}
{{- end }}
{{- if .Values.auth.enabled }}
- {name: KLAMM_SASL, value: {{ has "SCRAM-SHA-256" .Values.auth.mechanisms | ternary "scram-sha-256" "scram-sha-512" }}}
- {name: KLAMM_USER, value: {{ quote .Values.auth.adminUser }}}
- name: KLAMM_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ include "klamm.secretName" . | quote }}, key: admin-password}
{{- end }}
{{- end -}}
