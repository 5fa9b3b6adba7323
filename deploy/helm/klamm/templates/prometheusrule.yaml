{{- if .Values.metrics.alerts.enabled -}}
{{- /* alerts.yml is a link to docs/alerts.yml. Its rules are narrowed to this release, so that two releases raise no alert twice. */ -}}
{{- $groups := (.Files.Get "alerts.yml" | fromYaml).groups | required "alerts.yml must be a link to docs/alerts.yml, or a copy of it" -}}
{{- $job := printf "job=%q" (include "klamm.job" .) -}}
{{- range $groups -}}
  {{- range .rules -}}
    {{- $expr := replace `job="klamm"` $job .expr -}}
    {{- $expr = regexReplaceAll `\b(klamm_\w+)\{` $expr (printf "${1}{%s," $job) -}}
    {{- $expr = regexReplaceAll `\b(klamm_\w+)([^\w{]|$)` $expr (printf "${1}{%s}${2}" $job) -}}
    {{- $_ := set . "expr" $expr -}}
  {{- end -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "klamm.metadata" (dict "root" . "labels" .Values.metrics.alerts.labels) | nindent 2 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
