{{- /* Each manifest is written once, in base/ and components/, which Kustomize builds too. */}}
{{- include "raywarden.validate" . }}
{{- $isAlone := eq .Values.mode "standalone" }}
{{- $wanted := dict
  "base" true
  "components/standalone" $isAlone
  (ternary "components/standalone-audit" "components/audit" $isAlone) (or .Values.audit.enabled .Values.audit.expose)
  "components/pubsub-pull" (and .Values.pubsubPull.enabled (not $isAlone))
  "components/pubsub-publisher" (and .Values.pubsubPublisher.enabled (not $isAlone))
  "components/event-policy" .Values.eventPolicy.enabled
  "components/take-over" .Values.takeOver
  "components/network-policy" .Values.networkPolicy.enabled
}}
{{- range $folder, $isWanted := $wanted }}
{{- if $isWanted }}
{{- include "raywarden.folder" (dict "root" $ "folder" $folder "namespace" $.Release.Namespace) }}
{{- end }}
{{- end }}
{{- range .Values.watchNamespaces | uniq }}
{{- include "raywarden.folder" (dict "root" $ "folder" "tenant" "namespace" .) }}
{{- end }}
{{- $settings := dict "apiVersion" "v1" "kind" "ConfigMap" "metadata" (dict "name" "raywarden") }}
{{- $_ := set $settings "data" (include "raywarden.settings" . | fromJson) }}
{{- include "raywarden.object" (dict "root" . "object" $settings "namespace" .Release.Namespace) }}
