{{- if not .Values.existingSecret -}}
{{- /* The volumes outlive the release, and hold the admin's password. So the secret is kept too, and a later install takes it over. */ -}}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "klamm.name" .) | dig "data" dict -}}
apiVersion: v1
kind: Secret
metadata: {{- include "klamm.metadata" (dict "root" . "annotations" (dict "helm.sh/resource-policy" "keep")) | nindent 2 }}
data:
  {{- range list "cluster-secret" "admin-password" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
