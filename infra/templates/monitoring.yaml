{{- $objects := list }}
{{- if .Values.monitoring.podMonitor.enabled }}
{{- $objects = append $objects (.Files.Get "monitoring/pod-monitor.yaml" | fromYaml) }}
{{- end }}
{{- if .Values.monitoring.prometheusRule.enabled }}
{{- $objects = append $objects (dict
  "apiVersion" "monitoring.coreos.com/v1"
  "kind" "PrometheusRule"
  "metadata" (dict "name" "raywarden")
  "spec" (.Files.Get "monitoring/alerts.yaml" | replace "runbook_url: docs" (print "runbook_url: " (trimSuffix "/" .Values.monitoring.docsUrl)) | fromYaml)
) }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
{{- $objects = append $objects (dict
  "apiVersion" "v1"
  "kind" "ConfigMap"
  "metadata" (dict "name" "raywarden-dashboard" "labels" (dict "grafana_dashboard" "1"))
  "data" (dict "raywarden.json" (.Files.Get "monitoring/dashboard.json"))
) }}
{{- end }}
{{- range $objects }}
{{- $_ := mergeOverwrite .metadata (dict "labels" (deepCopy $.Values.monitoring.labels)) }}
{{- include "raywarden.object" (dict "root" $ "object" . "namespace" $.Release.Namespace) }}
{{- end }}
