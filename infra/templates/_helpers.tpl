{{- define "raywarden.image" -}}
{{- with .Values.image -}}
{{ .repository }}:{{ .tag | default $.Chart.AppVersion | toJson | trimAll "\"" }}{{ with .digest }}@{{ . }}{{ end }}
{{- end -}}
{{- end }}

{{- /* The ConfigMap's data, as JSON. */}}
{{- define "raywarden.settings" -}}
{{- $data := dict "RAYWARDEN_NAMESPACE" .Release.Namespace "RAYWARDEN_IMAGE" (include "raywarden.image" .) }}
{{- with .Values.watchNamespaces }}{{ $_ := set $data "RAYWARDEN_NAMESPACES" (join "," .) }}{{ end }}
{{- if .Values.takeOver }}{{ $_ := set $data "RAYWARDEN_TAKE_OVER" "true" }}{{ end }}
{{- range $name, $value := .Values.settings }}
{{- $text := toJson $value }}
{{- if kindIs "string" $value }}{{ $text = $value }}{{ end }}
{{- if kindIs "slice" $value }}{{ $text = join "," $value }}{{ end }}
{{- /* YAML reads a bare `off` as false. */}}
{{- if and (eq $text "false") (has $name (list "preflight" "defaultServeConfig" "defaultRetainFor")) }}
{{- $text = "off" }}
{{- end }}
{{- $_ := set $data (printf "RAYWARDEN_%s" (snakecase $name | upper)) $text }}
{{- end }}
{{- toJson $data }}
{{- end }}

{{- define "raywarden.validate" -}}
{{- $settings := .Values.settings }}
{{- $data := include "raywarden.settings" . | fromJson }}
{{- range regexFindAll "(?m)^[A-Z][^\r\n]*" (.Files.Get "setting-rules.txt") -1 }}
{{- $rule := splitn " " 4 . }}
{{- $value := get $data (print "RAYWARDEN_" $rule._0) }}
{{- range ternary (splitList "," $value) (list $value) (eq $rule._1 "list") }}
{{- if not (regexMatch (printf "%s^(%s)?$" (ternary "" "(?i)" (eq $rule._1 "exact")) $rule._2) (trim .)) }}
{{- fail (printf "settings.%s must be %s" (lower $rule._0 | camelcase | untitle) $rule._3) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and .Values.takeOver $settings.dryRun }}
{{- fail "with both takeOver and settings.dryRun, nothing would clean Redis" }}
{{- end }}
{{- if eq .Values.mode "standalone" }}
{{- if or .Values.broker .Values.eventPolicy.enabled }}
{{- fail "mode standalone has no Broker, so broker and eventPolicy cannot apply. For outcomes, set settings.outcomeSink" }}
{{- end }}
{{- if .Values.audit.expose }}
{{- fail "mode standalone has no Knative route, so audit.expose cannot apply. Set audit.enabled, and put an Ingress before the Service audit" }}
{{- end }}
{{- range keys (omit .Values.serviceAccountAnnotations "finalizer-cleanup" "uninstaller") }}
{{- fail (printf "mode standalone has no account %s. Move serviceAccountAnnotations.%s to finalizer-cleanup" . .) }}
{{- end }}
{{- else if $settings.outcomeSink }}
{{- fail "settings.outcomeSink needs mode standalone. On Knative, add a Trigger" }}
{{- end }}
{{- if and .Values.eventPolicy.enabled .Values.broker }}
{{- fail "eventPolicy would shut the other senders out of an existing broker" }}
{{- end }}
{{- if and .Values.pubsubPublisher.enabled (not $settings.pubsubTopic) }}
{{- fail "pubsubPublisher needs settings.pubsubTopic" }}
{{- end }}
{{- if and .Values.pubsubPull.enabled (not (and $settings.pubsubSubscription $settings.gkeCluster)) }}
{{- fail "pubsubPull needs settings.pubsubSubscription and settings.gkeCluster" }}
{{- end }}
{{- end }}

{{- /* The resources that a folder's kustomization lists. Helm makes the Namespace itself. */}}
{{- define "raywarden.folder" -}}
{{- $files := .root.Files }}
{{- $listed := ($files.Get (printf "%s/kustomization.yaml" .folder) | fromYaml).resources }}
{{- range $file := without $listed "namespace.yaml" }}
{{- range splitList "\n---\n" ($files.Get (printf "%s/%s" $.folder $file) | replace "\r\n" "\n") }}
{{- $document := printf "%s\n" . | fromYaml }}
{{- if not $document.kind }}{{ fail (printf "cannot read %s/%s: %v" $.folder $file $document) }}{{ end }}
{{- range $document.items | default (list $document) }}
{{- include "raywarden.object" (dict "root" $.root "object" . "namespace" $.namespace) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- /* One object, with what an overlay and the patching components would do to it. */}}
{{- define "raywarden.object" -}}
{{- $values := .root.Values }}
{{- $home := .root.Release.Namespace }}
{{- $object := .object }}
{{- $kind := $object.kind }}
{{- $metadata := $object.metadata }}
{{- $_ := mergeOverwrite $metadata (dict "labels" (dict "app.kubernetes.io/part-of" "raywarden")) }}
{{- with $values.annotations }}{{ $_ := merge $metadata (dict "annotations" (deepCopy .)) }}{{ end }}
{{- if not (regexMatch "^(Cluster|CustomResource|ValidatingAdmission)" $kind) }}
{{- $_ := set $metadata "namespace" .namespace }}
{{- end }}
{{- $isAlone := eq $values.mode "standalone" }}
{{- $isKept := hasKey $metadata.labels "raywarden.dev/keep" }}
{{- $account := "raywarden-finalizer-cleanup" }}
{{- if and $isAlone $object.subjects (not $isKept) }}
{{- $_ := set $object "subjects" (list (dict "kind" "ServiceAccount" "name" $account)) }}
{{- end }}
{{- range $object.subjects }}{{ $_ := set . "namespace" $home }}{{ end }}

{{- $selected := dict "matchExpressions" (list (dict
  "key" "kubernetes.io/metadata.name" "operator" "In" "values" $values.watchNamespaces
)) }}
{{- if dig "spec" "template" "" $object }}
{{- include "raywarden.workload" . }}
{{- else if eq $kind "ServiceAccount" }}
{{- with get $values.serviceAccountAnnotations (trimPrefix "raywarden-" $metadata.name) }}
{{- $_ := merge $metadata (dict "annotations" (deepCopy .)) }}
{{- end }}
{{- else if eq $kind "ValidatingAdmissionPolicyBinding" }}
{{- if dig "spec" "paramRef" "namespace" "" $object }}{{ $_ := set $object.spec.paramRef "namespace" $home }}{{ end }}
{{- if and $values.warnOnly (has $metadata.name (list "raywarden-worker-groups" "raywarden-annotations")) }}
{{- $_ := set $object.spec "validationActions" (list "Warn") }}
{{- end }}
{{- if and $values.watchNamespaces (has $metadata.name (list "raywarden-take-over" "raywarden-kuberay-job")) }}
{{- $_ := set $object.spec "matchResources" (dict "namespaceSelector" $selected) }}
{{- end }}
{{- else if and (eq $kind "ApiServerSource") $values.watchNamespaces }}
{{- $_ := set $object.spec "namespaceSelector" $selected }}
{{- else if eq $kind "EventPolicy" }}
{{- $optional := dict "audit-ingress" (or $values.audit.enabled $values.audit.expose) "audit-pull" $values.pubsubPull.enabled }}
{{- range $name, $isWanted := $optional }}
{{- $ref := dict "apiVersion" "sources.knative.dev/v1" "kind" "SinkBinding" "name" $name }}
{{- if $isWanted }}{{ $_ := set $object.spec "from" (append $object.spec.from (dict "ref" $ref)) }}{{ end }}
{{- end }}
{{- else if eq $kind "NetworkPolicy" }}
{{- range $object.spec.ingress }}
{{- range .from }}{{ $_ := set (first .namespaceSelector.matchExpressions) "values" $values.networkPolicy.ingressNamespaces }}{{ end }}
{{- end }}
{{- with $values.networkPolicy.egress }}
{{- $_ := set $object.spec "egress" . }}
{{- $_ := set $object.spec "policyTypes" (list "Ingress" "Egress") }}
{{- end }}
{{- end }}

{{- if and $values.broker (eq $kind "Trigger") }}
{{- $broker := splitList "\n---\n" (.root.Files.Get "base/broker.yaml" | replace "\r\n" "\n") | last | fromYaml }}
{{- $_ := set $object.spec "broker" $values.broker }}
{{- $_ := set $object.spec "delivery" $broker.spec.delivery }}
{{- else if and $values.broker (hasPrefix "sources.knative.dev/" $object.apiVersion) }}
{{- $_ := set $object.spec.sink.ref "name" $values.broker }}
{{- end }}

{{- $isOwnBroker := or (eq $kind "Broker") (eq $metadata.name "raywarden-channel") }}
{{- $isForAllTenants := and (eq $kind "ClusterRoleBinding") (hasKey $metadata.labels "raywarden.dev/scope") }}
{{- $isHold := and (eq $kind "ValidatingAdmissionPolicyBinding") (eq $metadata.name "raywarden-kuberay-job") }}
{{- $isOtherAccount := and (eq $kind "ServiceAccount") (not $isKept) (ne $metadata.name $account) }}
{{- $isForKnative := or (contains ".knative.dev/" $object.apiVersion) $isOwnBroker $isOtherAccount }}
{{- if not (or (and $isAlone $isForKnative) (and $isHold $values.settings.dryRun) (and $isOwnBroker $values.broker) (and $isForAllTenants $values.watchNamespaces)) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}

{{- define "raywarden.workload" -}}
{{- $values := .root.Values }}
{{- $name := .object.metadata.name }}
{{- $template := .object.spec.template }}
{{- if and $values.audit.expose (eq $name "audit-ingress") }}
{{- $_ := unset .object.metadata.labels "networking.knative.dev/visibility" }}
{{- end }}
{{- with $values.podAnnotations }}{{ $_ := mergeOverwrite $template.metadata (dict "annotations" (deepCopy .)) }}{{ end }}
{{- $settings := include "raywarden.settings" .root | fromJson }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $values $field }}{{ $_ := set $template.spec $field . }}{{ end }}
{{- end }}
{{- range $container := $template.spec.containers }}
{{- $_ := set $container "image" (include "raywarden.image" $.root) }}
{{- /* In the pod's own spec, so that no upgrade changes what a running revision starts with. */}}
{{- $_ := unset $container "envFrom" }}
{{- $own := list }}
{{- range $container.env }}{{ $own = append $own .name }}{{ end }}
{{- range $variable := keys $settings | sortAlpha | concat (list "RAYWARDEN_NAMESPACE") | uniq }}
{{- $value := get $settings $variable | replace "$" "$$" }}
{{- if and $value (not (has $variable $own)) }}
{{- $_ := set $container "env" (append $container.env (dict "name" $variable "value" $value)) }}
{{- end }}
{{- end }}
{{- with get $values.resources (trimPrefix "raywarden-" $name) }}{{ $_ := mergeOverwrite $container.resources . }}{{ end }}
{{- end }}
{{- end }}
