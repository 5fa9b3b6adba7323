{{- /* The settings that follow from the values and are the same on every broker, as JSON. */ -}}
{{- define "klamm.ownSettings" -}}
{{- $v := .Values -}}
{{- $voters := list -}}
{{- range until (int $v.voters) -}}
  {{- $voters = append $voters (printf "%d@%s:9093" . (include "klamm.brokerHost" (list $ .))) -}}
{{- end -}}

{{- $transport := $v.tls.enabled | ternary "SSL" "PLAINTEXT" -}}
{{- $protocol := print ($v.auth.enabled | ternary "SASL_" "") $transport -}}
{{- $s := dict
  "log.dirs" "/var/lib/kafka/data"
  "controller.quorum.voters" (join "," $voters)
  "controller.listener.names" "CONTROLLER"
  "listeners" (print "INTERNAL://:9092,CONTROLLER://:9093" ($v.external.enabled | ternary ",EXTERNAL://:9094" ""))
  "listener.security.protocol.map" (printf "INTERNAL:%[1]s,CONTROLLER:%[2]s,EXTERNAL:%[1]s" $protocol $transport)
  "schema.registry.listen" ($v.registry.enabled | ternary ":8081" "off")
-}}

{{- if $v.tls.enabled -}}
  {{- $s = merge $s (dict
    "ssl.keystore.location" "/etc/klamm/tls/tls.crt"
    "ssl.keystore.key.location" "/etc/klamm/tls/tls.key"
    "ssl.truststore.location" "/etc/klamm/tls/ca.crt"
  ) -}}
{{- end -}}

{{- if $v.auth.enabled -}}
  {{- $s = merge $s (dict
    "sasl.enabled.mechanisms" (join "," $v.auth.mechanisms)
    "authorizer.class.name" "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
    "super.users" (prepend $v.auth.superUsers (print "User:" $v.auth.adminUser) | join ";")
    "initial.user.name" $v.auth.adminUser
  ) -}}
{{- end -}}

{{- if $v.tiering.enabled -}}
  {{- $_ := set $s "remote.log.storage.system.enable" "true" -}}
  {{- $_ = set $s "remote.s3.credentials" ($v.tiering.instanceRole | ternary "instance" "static") -}}
  {{- range $key, $value := pick $v.tiering "endpoint" "bucket" "prefix" "region" -}}
    {{- if $value }}{{ $_ = set $s (print "remote.s3." $key) $value }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- toJson $s -}}
{{- end -}}

{{- /* The part of server.properties that all brokers share. A change of it starts a rollout. */ -}}
{{- define "klamm.sharedProperties" -}}
{{- $settings := include "klamm.ownSettings" . | fromJson -}}

{{- /* Without a login, the console answers only under names that it knows. */ -}}
{{- $service := printf "%s.%s" (include "klamm.name" .) .Release.Namespace -}}
{{- $hosts := list (include "klamm.name" .) $service (print $service ".svc") (include "klamm.host" .) -}}
{{- $hosts = append $hosts (get .Values.settings "http.allowed.hosts") | compact -}}
{{- $_ := set $settings "http.allowed.hosts" (join "," $hosts) -}}

{{- range $key, $value := omit .Values.settings "http.allowed.hosts" -}}
  {{- /* Helm reads numbers as floats, which would print as 6.048e+08. */ -}}
  {{- $_ = set $settings $key (kindIs "string" $value | ternary $value (toJson $value)) -}}
{{- end -}}

{{- range $key, $value := $settings -}}
{{ $key }}={{ $value | replace "\\" "\\\\" | replace "\n" "\\n" | replace "\r" "\\r" }}
{{ end -}}
{{- end -}}
