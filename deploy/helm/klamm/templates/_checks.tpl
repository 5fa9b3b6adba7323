{{- /* Refuses what values.schema.json cannot, since it takes several values to tell. */ -}}
{{- define "klamm.checkValues" -}}
{{- $v := .Values -}}
{{- $name := include "klamm.name" . -}}
{{- if not (regexMatch "^[a-z]([a-z0-9-]{0,48}[a-z0-9])?$" $name) -}}
  {{- fail (printf "%q cannot name a Service: set fullnameOverride to a letter and up to 49 more letters, digits and dashes" $name) -}}
{{- end -}}
{{- if lt (int $v.replicas) (int $v.voters) -}}
  {{- fail (printf "replicas (%d) may not be below voters (%d); for a lone broker, set both to 1" (int $v.replicas) (int $v.voters)) -}}
{{- end -}}
{{- /* A broker that is left as the only one in the list would found a new cluster if it lost its volume. */ -}}
{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace $name | dig "data" "broker-0.properties" "" -}}
{{- $voters := regexFindAll "@" (regexFind `(?m)^controller\.quorum\.voters=.*` $installed) -1 | len -}}
{{- if lt (int $v.voters) $voters -}}
  {{- fail (printf "voters cannot be lowered from %d to %d" $voters (int $v.voters)) -}}
{{- end -}}

{{- $reserved := list "node.id" "broker.id" "broker.rack" "log.dir" "advertised.listeners" -}}
{{- $reserved = concat $reserved (include "klamm.ownSettings" . | fromJson | keys) -}}
{{- range $key, $value := $v.settings -}}
  {{- if has $key $reserved -}}
    {{- fail (printf "settings: the chart sets %s itself, from its other values" $key) -}}
  {{- end -}}
  {{- if has $key (list "cluster.secret" "initial.user.password" "remote.s3.access.key" "remote.s3.secret.key") -}}
    {{- fail (printf "settings: %s would stand in a ConfigMap; give it in existingSecret or tiering.existingSecret" $key) -}}
  {{- end -}}
  {{- if include "klamm.showsSecret" (list $key $value) -}}
    {{- fail (printf "settings: %s would stand in a ConfigMap; give it in extraEnv from a secret, or as a placeholder" $key) -}}
  {{- end -}}
  {{- if and (kindIs "float64" $value) (or (gt $value 9e15) (lt $value -9e15)) -}}
    {{- fail (printf "settings: Helm would round the value of %s; put it in quotes" $key) -}}
  {{- end -}}
{{- end -}}
{{- if ge (get $v.settings "controlled.shutdown.wait.ms" | int64) (mul $v.terminationGracePeriodSeconds 1000) -}}
  {{- fail "terminationGracePeriodSeconds must be longer than the setting controlled.shutdown.wait.ms" -}}
{{- end -}}

{{- if and $v.tls.enabled (not $v.tls.existingSecret) -}}
  {{- fail "tls.enabled needs tls.existingSecret, a secret with tls.crt, tls.key and ca.crt" -}}
{{- end -}}
{{- if and $v.tls.existingSecret (not $v.tls.enabled) -}}
  {{- fail "tls.existingSecret has no effect without tls.enabled" -}}
{{- end -}}
{{- if and $v.auth.enabled (not (has "SCRAM-SHA-256" $v.auth.mechanisms)) (not (has "SCRAM-SHA-512" $v.auth.mechanisms)) -}}
  {{- fail "auth.mechanisms needs SCRAM-SHA-256 or SCRAM-SHA-512, with which auth.adminUser logs in" -}}
{{- end -}}

{{- if $v.external.enabled -}}
  {{- if lt (len $v.external.addresses) (int $v.replicas) -}}
    {{- fail (printf "external.addresses needs a HOST:PORT for each of the %d brokers" (int $v.replicas)) -}}
  {{- end -}}
  {{- range $v.external.addresses -}}
    {{- if gt (splitList ":" . | last | int) 65535 }}{{ fail (printf "external.addresses: the port of %s is above 65535" .) }}{{ end -}}
  {{- end -}}
  {{- if not (or $v.external.allowInsecure (and $v.tls.enabled $v.auth.enabled)) -}}
    {{- fail "external.enabled needs tls.enabled and auth.enabled, or else external.allowInsecure" -}}
  {{- end -}}
  {{- if and $v.external.loadBalancerSourceRanges (ne $v.external.type "LoadBalancer") -}}
    {{- fail "external.loadBalancerSourceRanges needs external.type LoadBalancer" -}}
  {{- end -}}
{{- end -}}

{{- if $v.tiering.enabled -}}
  {{- if not (and $v.tiering.endpoint $v.tiering.bucket) -}}
    {{- fail "tiering.enabled needs tiering.endpoint and tiering.bucket" -}}
  {{- end -}}
  {{- if eq (empty $v.tiering.existingSecret) (not $v.tiering.instanceRole) -}}
    {{- fail "tiering.enabled needs either tiering.existingSecret or tiering.instanceRole" -}}
  {{- end -}}
{{- end -}}

{{- if and $v.metrics.serviceMonitor.enabled $v.auth.enabled (not $v.metrics.serviceMonitor.existingSecret) -}}
  {{- fail "with auth.enabled, a scrape needs metrics.serviceMonitor.existingSecret, a secret with username and password" -}}
{{- end -}}
{{- if and $v.metrics.alerts.enabled (not $v.metrics.serviceMonitor.enabled) -}}
  {{- fail "metrics.alerts.enabled needs metrics.serviceMonitor.enabled, whose label job the rules select" -}}
{{- end -}}
{{- end -}}

{{- /* Takes a list of a setting's name and value, and is empty unless that spells out a secret. A ${placeholder} only points to one. */ -}}
{{- define "klamm.showsSecret" -}}
{{- $key := first . -}}
{{- $value := last . | toString | trim -}}
{{- $placeholder := `\$\{[^}]+\}` -}}
{{- if hasSuffix "sasl.jaas.config" $key -}}
  {{- $options := regexReplaceAll (printf `=\s*"?%s` $placeholder) $value ";" -}}
  {{- if regexMatch `(?i)(password|secret|\buser_[^\s=;]*)\s*=` $options }}true{{ end -}}
{{- else if regexMatch `\.(password|secret|secret\.accepted|secret\.key|keystore\.key)$` $key -}}
  {{- if not (regexMatch (printf `^(%s)?$` $placeholder) $value) }}true{{ end -}}
{{- end -}}
{{- end -}}
