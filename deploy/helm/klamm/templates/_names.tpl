{{- define "klamm.name" -}}
{{- .Values.fullnameOverride | default (contains "klamm" .Release.Name | ternary .Release.Name (print .Release.Name "-klamm")) -}}
{{- end -}}

{{- define "klamm.secretName" -}}
{{- .Values.existingSecret | default (include "klamm.name" .) -}}
{{- end -}}

{{- /* The host name of the Service that clients start from. */ -}}
{{- define "klamm.host" -}}
{{- printf "%s.%s.svc.%s" (include "klamm.name" .) .Release.Namespace .Values.clusterDomain -}}
{{- end -}}

{{- /* The host name of one broker. It takes a list of the root context and the broker's ID. */ -}}
{{- define "klamm.brokerHost" -}}
{{- $root := first . -}}
{{- printf "%[1]s-%[2]v.%[1]s-brokers.%[3]s.svc.%[4]s" (include "klamm.name" $root) (last .) $root.Release.Namespace $root.Values.clusterDomain -}}
{{- end -}}

{{- /* Prometheus' label job, which tells clusters apart. */ -}}
{{- define "klamm.job" -}}
{{- printf "%s/%s" .Release.Namespace (include "klamm.name" .) -}}
{{- end -}}

{{- /* The labels of every pod of the release. They never change, as a StatefulSet's selector may not. */ -}}
{{- define "klamm.releaseLabels" -}}
app.kubernetes.io/name: klamm
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "klamm.brokerLabels" -}}
{{ include "klamm.releaseLabels" . }}
app.kubernetes.io/component: broker
{{- end -}}

{{- /* An object's metadata. It takes a dict of root and, optionally, a suffix for the name, labels and annotations. */ -}}
{{- define "klamm.metadata" -}}
name: {{ print (include "klamm.name" .root) (.suffix | default "") | quote }}
namespace: {{ .root.Release.Namespace | quote }}
{{- $labels := include "klamm.releaseLabels" .root | fromYaml }}
labels: {{ merge $labels (dict "app.kubernetes.io/managed-by" .root.Release.Service) (.labels | default dict) | toYaml | nindent 2 }}
{{- with .annotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end -}}
