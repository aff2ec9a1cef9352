#!/usr/bin/env bash
# Installs, compares or removes raywarden. It needs only kubectl, and docker, podman or buildah to build.
set -euo pipefail

usage() {
  cat <<'USAGE'
Usage: ./deploy.sh [install|render|diff|uninstall] [options]

  install    Apply the manifests and wait until they are ready. The default; safe to repeat.
  render     Print the manifests. Needs no cluster.
  diff       Show what install would change. Exits 0 for nothing, 1 for something, 2 on error.
  uninstall  Stop the functions, remove raywarden's finalizers, labels and TTLs, then all but the claims.

Options:
  --image IMAGE        An image that is already pushed.
  --build IMAGE        Build IMAGE with docker, podman or buildah, push it, and use it.
  --namespace NAME     Where raywarden runs (raywarden-system).
  --context NAME       The kubeconfig context.
  --kubeconfig FILE    The kubeconfig file.
  --set NAME=VALUE     A RAYWARDEN_* setting. Repeatable.
  --watch A,B          Act only in these namespaces.
  --standalone         Run as one Deployment, without Knative. --knative goes back.
  --broker NAME        Use this existing Broker in raywarden's namespace.
  --event-policy       Let only raywarden send to its Broker. Needs Knative's authentication-oidc.
  --warn-only          Warn of a worker-group removal or a misspelt annotation instead of refusing it.
  --take-over          Never let KubeRay's cleanup Job run, not even where raywarden cannot purge.
  --audit              Add audit_ingress.
  --expose-audit       Add audit_ingress with a public route.
  --pubsub-pull        Add the Deployment that pulls GKE audit logs.
  --pubsub-publisher   Add pubsub_publisher.
  --timeout SECONDS    How long each wait may take (300).
  --yes                Uninstall without asking.
  --force              Uninstall even if finalizers, TTLs or drains are left behind.
  --delete-claims      Uninstall the claims, their CRDs and the namespace too.
  --reset              Drop the installed settings, mode, --watch and --take-over that are not given again.

Without --reset those are kept, and --set NAME= unsets one. Other options that are left out are removed.
USAGE
}

readonly SELECTOR=app.kubernetes.io/part-of=raywarden
readonly FINALIZER=raywarden.dev/redis-cleanup
readonly FEEDS=apiserversources.sources.knative.dev,pingsources.sources.knative.dev,triggers.eventing.knative.dev
readonly FUNCTIONS=services.serving.knative.dev
readonly WIRING=sinkbindings.sources.knative.dev,brokers.eventing.knative.dev
readonly POLICIES=eventpolicies.eventing.knative.dev
readonly CLUSTER_WIDE=validatingadmissionpolicybindings,validatingadmissionpolicies,clusterrolebindings,clusterroles
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
readonly RULES=$root/infra/setting-rules.txt

action=install image='' build='' namespace='' watch='' broker='' mode='' timeout=300
yes=false force=false reset=false delete_claims=false components=' '
settings=() connection=()

say() { printf '%s\n' "$*" >&2; }
die() { say "deploy.sh: $*"; exit 2; }
kube() { kubectl ${connection[@]+"${connection[@]}"} "$@"; }
wants() { [[ $components == *" $1 "* ]]; }
is_standalone() { [[ $mode == standalone ]]; }
is_name() { [[ $1 =~ ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$ ]]; }
quoted() { printf "'%s'" "${1//\'/\'\'}"; }

is_setting() { [[ $1 =~ ^RAYWARDEN_([A-Z_]+)$ ]] && grep -q "^${BASH_REMATCH[1]} " "$RULES"; }

# Prints what the setting $1 must be, unless the value $2 is that or is empty.
objection() (
  read -r _ comparison pattern wanted < <(grep "^${1#RAYWARDEN_} " "$RULES") || exit 0
  [[ $comparison == exact ]] || shopt -s nocasematch
  pattern="^ *($pattern)? *\$" entries=("$2")
  if [[ $comparison == list ]]; then IFS=, read -ra entries <<<"$2,"; fi
  for entry in "${entries[@]}"; do [[ $entry =~ $pattern ]] || { echo "$wanted"; break; }; done
)

# The setting that has the most pairs of letters in common with $1, and the fewest besides.
nearest_setting() (
  shopt -s nocasematch
  local written=${1//[^A-Za-z]/} name letters at score best='' most=-999
  if [[ $written == RAYWARDEN* ]]; then written=${written:9}; fi
  while read -r name _; do
    letters=${name//_/} score=0
    for ((at = 0; at < ${#letters} - 1; at++)); do
      if [[ $written == *"${letters:at:2}"* ]]; then score=$((score + 4)); else score=$((score - 1)); fi
    done
    if ((score > most)); then best=$name most=$score; fi
  done < <(grep '^[A-Z]' "$RULES")
  echo "RAYWARDEN_$best"
)

# $2 is further advice, should it be no setting.
add_setting() {
  local name=${1%%=*} wanted
  [[ $1 =~ ^[A-Za-z0-9_.-]+= && $1 != *$'\n'* ]] || die "--set takes RAYWARDEN_NAME=VALUE"
  # Any name may be unset, or a misspelt one that is installed could not be.
  is_setting "$name" || [[ $1 =~ ^RAYWARDEN_[A-Z_]+=$ ]] ||
    die "--set takes a setting, and $name is none. The nearest is $(nearest_setting "$name").${2-}"
  wanted=$(objection "$name" "${1#*=}")
  [[ -z $wanted ]] || die "$name must be $wanted.${2-}"
  case $name in
    RAYWARDEN_AUDIT_TOKEN) die "the audit token belongs in the Secret raywarden-audit, key token" ;;
    RAYWARDEN_IMAGE | RAYWARDEN_NAMESPACE | RAYWARDEN_NAMESPACES)
      die "use --image, --namespace or --watch in place of $name" ;;
    RAYWARDEN_TAKE_OVER) die "use --take-over in place of RAYWARDEN_TAKE_OVER" ;;
  esac
  settings+=("$1")
}

require_setting() {
  [[ " ${settings[*]-}" == *" $2="* ]] || die "--$1 needs --set $2=..."
}

parse_arguments() {
  while (($#)); do
    case $1 in
      install | render | diff | uninstall) action=$1 ;;
      -h | --help) usage; exit 0 ;;
      --yes | -y) yes=true ;;
      --force) force=true ;;
      --standalone | --knative)
        [[ ${mode:-${1#--}} == "${1#--}" ]] || die "choose one of --standalone and --knative"
        mode=${1#--} ;;
      --reset) reset=true ;;
      --delete-claims) delete_claims=true ;;
      --event-policy | --warn-only | --take-over | --audit | --pubsub-pull | --pubsub-publisher) components+="${1#--} " ;;
      --expose-audit) components+='audit expose-audit ' ;;
      --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}"; continue ;;
      --image | --build | --namespace | -n | --context | --kubeconfig | --set | --watch | --broker | --timeout)
        [[ -n ${2-} ]] || die "$1 needs a value"
        case $1 in
          --image) image=$2 ;;
          --build) build=$2 image=$2 ;;
          --namespace | -n) namespace=$2 ;;
          --context | --kubeconfig) connection+=("$1=$2") ;;
          --set) add_setting "$2" ;;
          --watch) watch=${watch:+$watch,}${2// /} ;;
          --broker) broker=$2 ;;
          --timeout) timeout=$2 ;;
        esac
        shift ;;
      *) die "unknown argument '$1'; see ./deploy.sh --help" ;;
    esac
    shift
  done
  local name names
  IFS=, read -ra names <<<"${namespace:-default},${broker:-default}${watch:+,$watch}"
  for name in "${names[@]}"; do is_name "$name" || die "'$name' is not a valid Kubernetes name"; done
  [[ $namespace$broker != *,* ]] || die "--namespace and --broker take one name"
  [[ $timeout =~ ^[1-9][0-9]*$ ]] || die "--timeout takes a number of seconds"
  [[ $image =~ ^[A-Za-z0-9._/:@-]*$ ]] || die "'$image' is not an image reference"
  check_combination
}

is_dry_run() { printf '%s\n' "${settings[@]-}" | grep -iE '^RAYWARDEN_DRY_RUN=' | tail -n 1 | grep -qiE '= *(true|1|yes|on) *$'; }

is_set() { printf '%s\n' "${settings[@]-}" | grep "^RAYWARDEN_$1=" | tail -n 1 | grep -q '=.*[^ ]'; }

# Only once the installed mode and settings are known.
check_mode() {
  local name needed
  while read -r _ name needed; do
    if is_set "$name" && ! is_set "$needed"; then die "RAYWARDEN_$name needs RAYWARDEN_$needed too"; fi
  done < <(grep '^needs ' "$RULES")
  if ! is_standalone; then
    [[ " ${settings[*]-}" != *" RAYWARDEN_OUTCOME_SINK=h"* ]] ||
      die "RAYWARDEN_OUTCOME_SINK needs --standalone. On Knative, add a Trigger and --set RAYWARDEN_OUTCOME_SINK="
  elif wants event-policy || [[ -n $broker ]]; then
    die "--standalone has no Broker, so --broker and --event-policy cannot apply. For outcomes, set RAYWARDEN_OUTCOME_SINK"
  elif wants expose-audit; then
    die "--standalone has no Knative route, so --expose-audit cannot apply. Use --audit, and put an Ingress before the Service audit"
  fi
}

check_combination() {
  if wants take-over && is_dry_run; then
    die "with both --take-over and RAYWARDEN_DRY_RUN, nothing would clean Redis"
  fi
  if wants event-policy && [[ -n $broker ]]; then
    die "--event-policy would shut the other senders out of an existing Broker"
  fi
  if wants pubsub-publisher; then require_setting pubsub-publisher RAYWARDEN_PUBSUB_TOPIC; fi
  if wants pubsub-pull; then
    require_setting pubsub-pull RAYWARDEN_PUBSUB_SUBSCRIPTION
    require_setting pubsub-pull RAYWARDEN_GKE_CLUSTER
  fi
}

# NAME=VALUE lines, in order of their names. Of two with one name the later counts.
pod_settings() {
  {
    printf '%s\n' "${settings[@]-}" "RAYWARDEN_IMAGE=$image" "RAYWARDEN_NAMESPACES=$watch"
    if wants take-over; then echo RAYWARDEN_TAKE_OVER=true; fi
  } | sed '1!G; h; $!d' | LC_ALL=C sort -s -u -t= -k1,1 | grep '=.'
}

# A line of a patch. Kubernetes reads $$ as one $.
variable() {
  local value=${1#*=}
  echo "      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: ${1%%=*}, value: $(quoted "${value//\$/\$\$}")}}"
}

# Writes an overlay to standard output. $1 says whether the Namespace is ours to create.
overlay() {
  local component setting
  if [[ -n $watch ]]; then components+='namespaced '; fi
  if [[ -n $broker ]]; then components+='existing-broker '; fi
  if is_dry_run; then components+='dry-run '; fi
  if is_standalone; then
    # The one process pulls and publishes wherever their settings are set.
    components=${components//pubsub-pull /}
    components=${components//pubsub-publisher /}
    components="${components//audit /standalone-audit }standalone "
  fi
  cat <<YAML
namespace: '$namespace'
labels: [{pairs: {${SELECTOR/=/: }}}]
resources: [../infra/base]
images: [{name: raywarden, newName: '$image'}]
components:
YAML
  for component in event-policy audit expose-audit pubsub-pull pubsub-publisher warn-only take-over namespaced existing-broker dry-run standalone-audit standalone; do
    if wants $component; then echo "  - ../infra/components/$component"; fi
  done
  cat <<YAML
configMapGenerator:
  - name: raywarden
    behavior: merge
    options: {disableNameSuffixHash: true}
    literals:
      - RAYWARDEN_NAMESPACE=$namespace
      - RAYWARDEN_IMAGE=$image
YAML
  for setting in ${settings[@]+"${settings[@]}"}; do
    if [[ -n ${setting#*=} ]]; then echo "      - $(quoted "$setting")"; fi
  done
  # In each pod's own spec, so that no later install changes what a running revision starts with.
  cat <<YAML
patches:
  - target: {group: 'serving.knative.dev|apps', kind: 'Service|Deployment', labelSelector: '!raywarden.dev/keep'}
    patch: |
$(variable "RAYWARDEN_NAMESPACE=$namespace")
  - target: {group: 'serving.knative.dev|apps', kind: 'Service|Deployment'}
    patch: |
      - {op: remove, path: /spec/template/spec/containers/0/envFrom}
$(pod_settings | while IFS= read -r setting; do variable "$setting"; done)
YAML
  if [[ $1 == false ]]; then cat <<YAML; fi
  - target: {kind: Namespace}
    patch: '{\$patch: delete, apiVersion: v1, kind: Namespace, metadata: {name: any}}'
YAML
  if [[ -n $watch ]]; then cat <<YAML; fi
  - target: {kind: ConfigMap, name: raywarden}
    patch: '[{"op": "replace", "path": "/data/RAYWARDEN_NAMESPACES", "value": "$watch"}]'
  - target: {kind: ApiServerSource}
    patch: '[{"op": "replace", "path": "/spec/namespaceSelector/matchExpressions/0/values", "value": ["${watch//,/\", \"}"]}]'
  - target: {kind: ValidatingAdmissionPolicyBinding, name: raywarden-(take-over|kuberay-job)}
    patch: '[{"op": "replace", "path": "/spec/matchResources/namespaceSelector/matchExpressions/0/values", "value": ["${watch//,/\", \"}"]}]'
YAML
  if [[ -n $broker ]]; then cat <<YAML; fi
  - target: {kind: Trigger}
    patch: '[{"op": "replace", "path": "/spec/broker", "value": "$broker"}]'
  - target: {group: sources.knative.dev}
    patch: '[{"op": "replace", "path": "/spec/sink/ref/name", "value": "$broker"}]'
YAML
}

# Builds the kustomization on standard input, beside a copy of infra/.
kustomize() {
  mkdir -p "$work/overlay"
  cat >"$work/overlay/kustomization.yaml"
  kubectl kustomize "$work/overlay" || die "kustomize failed; raywarden needs kubectl 1.27 or later"
}

render() {
  local tenant
  overlay "$1" | kustomize
  for tenant in ${watch//,/ }; do
    echo ---
    kustomize <<YAML
namespace: '$tenant'
resources: [../infra/tenant$(if is_standalone; then echo -standalone; fi)]
patches:
  - target: {kind: RoleBinding}
    patch: '[{"op": "replace", "path": "/subjects/0/namespace", "value": "$namespace"}]'
YAML
  done
}

connect() {
  kube get --raw /version --request-timeout=10s >/dev/null 2>"$work/error" ||
    die "cannot reach the cluster: $(tail -n 1 "$work/error")"
  # Both modes have this one, and an uninstall that stops half way leaves it.
  installed_in=$(kube get clusterrolebindings -l "$SELECTOR" --field-selector metadata.name=raywarden-finalizer-cleanup \
    -o 'jsonpath={.items[*].subjects[0].namespace}') || die "this user cannot administer the cluster"
  if [[ -n $namespace && -n $installed_in && $namespace != "$installed_in" ]]; then
    die "raywarden is installed in namespace $installed_in, and a cluster can hold only one"
  fi
  namespace=${namespace:-${installed_in:-raywarden-system}}
}

serves() { grep -qx "$1" "$work/resources"; }
# Those of the comma-separated kinds that the cluster has, since it may have no Knative.
served() {
  local kind found=""
  for kind in ${1//,/ }; do
    if serves "$kind"; then found+=",$kind"; fi
  done
  echo "${found#,}"
}
list_resources() { kube api-resources -o name >"$work/resources" 2>/dev/null || true; }

check_prerequisites() {
  local missing=() name
  list_resources
  serves rayclusters.ray.io || missing+=("KubeRay 1.0 or later")
  if ! is_standalone; then
    serves "$FUNCTIONS" || missing+=("Knative Serving; --standalone needs no Knative")
    serves triggers.eventing.knative.dev || missing+=("Knative Eventing, with the in-memory channel and the MT broker")
  fi
  serves validatingadmissionpolicies.admissionregistration.k8s.io || missing+=("Kubernetes 1.30 or later")
  for name in ${watch//,/ }; do
    kube get namespace "$name" >/dev/null 2>&1 || missing+=("namespace $name, which --watch names")
  done
  if [[ -n $broker ]] && ! kube -n "$namespace" get brokers.eventing.knative.dev "$broker" >/dev/null 2>&1; then
    missing+=("Broker $broker in namespace $namespace")
  fi
  ((${#missing[@]} == 0)) || die "the cluster lacks:$(printf '\n  - %s' "${missing[@]}")"
}

warn() {
  local asynchronous eventing
  if is_standalone; then return; fi
  eventing=$(kube get crd brokers.eventing.knative.dev -o 'jsonpath={.metadata.labels.app\.kubernetes\.io/version}')
  if [[ $eventing =~ ^v?([0-9]+)\.([0-9]+) ]] && ((10#${BASH_REMATCH[1]} * 1000 + 10#${BASH_REMATCH[2]} < 1017)); then
    say "Warning: Knative Eventing $eventing is too old: one slow cleanup stalls the watch for all."
    say "Upgrade it to 1.17 or later."
  fi
  [[ -n $broker ]] || return 0
  asynchronous=$(kube -n "$namespace" get brokers.eventing.knative.dev "$broker" -o 'jsonpath={.metadata.annotations.eventing\.knative\.dev/broker\.class} {.metadata.annotations.messaging\.knative\.dev/async-handler}')
  if [[ $asynchronous =~ ^(MTChannelBasedBroker)?\ (false)?$ ]]; then
    say "Warning: Broker $broker may deliver synchronously, so that one slow cluster delays all."
    say "On an in-memory channel, annotate it with messaging.knative.dev/async-handler=true."
  fi
}

owns_namespace() {
  local found
  found=$(kube get namespace "$namespace" --ignore-not-found -o 'jsonpath=found {.metadata.labels.app\.kubernetes\.io/part-of}')
  if [[ -z $found || $found == 'found raywarden' ]]; then echo true; else echo false; fi
}

# NAME=VALUE lines. Kustomize gives the ConfigMap a new name with each change.
installed_settings() {
  local name workload
  for workload in "$FUNCTIONS/sweep" deployment/raywarden-standalone; do
    name=$(kube -n "$namespace" get "$workload" --ignore-not-found \
      -o 'jsonpath={.spec.template.spec.containers[0].envFrom[0].configMapRef.name}' 2>/dev/null) || true
    [[ -z $name ]] || break
  done
  # shellcheck disable=SC2016
  kube -n "$namespace" get configmap "${name:-raywarden}" --ignore-not-found \
    -o 'go-template={{range $name, $value := .data}}{{$name}}={{$value}}{{"\n"}}{{end}}'
}

installed_image() { installed_settings | sed -n 's/^RAYWARDEN_IMAGE=//p'; }

# Leaving out --watch or a dry run must not widen what raywarden does.
keep_installed_settings() {
  local line given
  given=$(printf '\n%s' "${settings[@]-}")
  installed_settings >"$work/installed"
  while IFS= read -r line; do
    case $line in
      RAYWARDEN_IMAGE=* | RAYWARDEN_NAMESPACE=* | RAYWARDEN_TAKE_OVER=false) continue ;;
      RAYWARDEN_NAMESPACES=*) [[ -z $watch ]] || continue; watch=${line#*=} ;;
      RAYWARDEN_TAKE_OVER=*) ! wants take-over || continue; components+='take-over ' ;;
      *)
        [[ $given != *$'\n'"${line%%=*}="* ]] || continue
        add_setting "$line" " It is installed: drop it with --set ${line%%=*}= or --reset." ;;
    esac
    say "Keeping $line; --reset drops it."
  done <"$work/installed"
  if [[ -z $mode && -n $(kube -n "$namespace" get deployment raywarden-standalone --ignore-not-found -o name) ]]; then
    mode=standalone
    say "Keeping --standalone; --knative drops it."
  fi
  check_combination
  if ! wants warn-only && [[ $(kube get validatingadmissionpolicybinding raywarden-worker-groups \
    --ignore-not-found -o 'jsonpath={.spec.validationActions[0]}') == Warn ]]; then
    say "Without --warn-only, a worker-group removal or a misspelt annotation is refused from now on."
  fi
}

prepare() {
  connect
  if [[ -n $installed_in && $reset == false ]]; then keep_installed_settings; fi
  check_mode
  check_prerequisites
  if [[ -z $image && -n $installed_in ]]; then image=$(installed_image); fi
  [[ -n $image ]] || die "name an image with --image, or build and push one with --build"
}

build_and_push() {
  local engine
  engine=$(command -v docker || command -v podman || command -v buildah) ||
    die "--build needs docker, podman or buildah; or use --image"
  "$engine" build --file "$root/infra/Dockerfile" --tag "$build" "$root" || die "the build failed"
  # By its digest, or an image that keeps its tag would not be deployed.
  case $engine in
    */podman | */buildah) "$engine" push --digestfile "$work/pushed" "$build" ;;
    *) "$engine" push "$build" | tee "$work/pushed" >&2 ;;
  esac || die "the push failed; are you logged in to the registry?"
  image=$build@$(grep -oE 'sha256:[0-9a-f]{64}' "$work/pushed" | tail -n 1) || die "the push gave no digest"
}

# What an earlier install made and this one does not, as "namespace kind/name apiVersion".
leftovers() {
  local format='{.metadata.namespace} {.kind}/{.metadata.name} {.apiVersion}{"\n"}' kinds
  kinds=$(served "$FUNCTIONS,deployments.apps,$POLICIES,$WIRING,services,configmaps,serviceaccounts"),roles,rolebindings
  # kustomize gives the admission policies a namespace, which the API server drops.
  kubectl label --local -f "$work/manifests.yaml" --overwrite "$SELECTOR" -o "jsonpath=$format" |
    sed 's/^[^ ]* ValidatingAdmission/ ValidatingAdmission/' >"$work/wanted"
  kube get "$(served "$FEEDS" | sed 's/.$/&,/')$kinds,$CLUSTER_WIDE" -A -l "$SELECTOR" \
    -o "jsonpath={range .items[*]}$format{end}" >"$work/present"
  # Knative copies labels to what it makes for itself; those objects have owners.
  kube get "$kinds" -A -l "$SELECTOR" \
    -o "jsonpath={range .items[?(@.metadata.ownerReferences)]}$format{end}" >>"$work/wanted"
  grep -vxFf "$work/wanted" "$work/present" || true
}

install() {
  local line kind
  prepare
  warn
  if [[ -n $build ]]; then build_and_push; fi
  render "$(owns_namespace)" >"$work/manifests.yaml"
  kube apply --server-side --force-conflicts --field-manager=raywarden -f "$work/manifests.yaml" >&2 ||
    die "the manifests were not all applied"
  leftovers >"$work/leftovers"
  while IFS= read -r line; do
    kind=${line#* }
    if [[ $kind == *' serving.knative.dev/'* ]]; then kind=$FUNCTIONS/${kind#Service/}; fi
    kind=${kind%% *}
    # The uninstaller's binding for a namespace that is no longer watched. It may have gone already.
    if [[ $kind == *RoleBinding/* ]]; then
      kube label --namespace="${line%% *}" "$kind" raywarden.dev/keep- >/dev/null 2>&1 || true
    fi
    kube delete --namespace="${line%% *}" --ignore-not-found --timeout="${timeout}s" "$kind" >&2
  done <"$work/leftovers"
  say "Waiting until raywarden is ready..."
  kube wait --for=condition=Established --timeout="${timeout}s" crd/redisclaims.raywarden.dev crd/redisclaimviews.raywarden.dev >/dev/null
  if is_standalone; then
    kube -n "$namespace" rollout status --timeout="${timeout}s" deployment/raywarden-standalone >/dev/null
  else
    kube -n "$namespace" wait --for=condition=Ready --timeout="${timeout}s" -l "$SELECTOR" "$FUNCTIONS,$WIRING,$FEEDS" >/dev/null
  fi || die "raywarden is not ready; 'raywarden check' says why"
  if wants pubsub-pull && ! is_standalone; then
    kube -n "$namespace" rollout status --timeout="${timeout}s" deployment/audit-pull >&2 ||
      die "audit-pull is not ready"
  fi
  say "raywarden is ready in namespace $namespace. Next: raywarden status -A"
}

compare() {
  local status=0
  prepare
  render "$(owns_namespace)" >"$work/manifests.yaml"
  if ! kube get namespace "$namespace" >/dev/null 2>&1; then
    sed 's/^/+/' "$work/manifests.yaml"
    exit 1
  fi
  kube diff --server-side --force-conflicts --field-manager=raywarden -f "$work/manifests.yaml" || status=$?
  ((status < 2)) || die "kubectl diff failed"
  leftovers >"$work/leftovers"
  if [[ -s $work/leftovers ]]; then sed 's/ [^ ]*$//; s/^/- install would delete: /' "$work/leftovers"; status=1; fi
  exit $status
}

# Whether anything still carries a finalizer, a label or a TTL of ours, or is being drained.
is_attached() {
  local marks
  marks=$(kube get controllerrevisions -A -l raywarden.dev/worker-groups \
    -o 'jsonpath={.items[*].metadata.annotations.raywarden\.dev/baseline}') ||
    die "cannot list the worker-group baselines"
  if serves rayclusters.ray.io; then
    marks+=$(kube get rayclusters.ray.io,rayservices.ray.io,rayjobs.ray.io -A \
      -o 'jsonpath={range .items[*]}{.metadata.finalizers} claimed={.metadata.labels.raywarden\.dev/claimed}{"\n"}{end}') ||
      die "cannot list the Ray objects"
  fi
  if serves redisclaims.raywarden.dev; then
    marks+=$(kube -n "$namespace" get redisclaims -o 'jsonpath={range .items[*]} ttl={.status.keyTTLSeconds}{end}') ||
      die "cannot list the claims"
  fi
  [[ $marks == *"$FINALIZER"* || $marks =~ claimed=[a-z]|ttl=[0-9]|drains\":\ \[\{|holds\":\ \{\"|has_marked_pods\":\ true ]]
}

remove() { kube delete --ignore-not-found --timeout="${timeout}s" "$@" >&2; }

# The uninstaller may be deleting the same objects.
unkeep() {
  kube label -A -l "$SELECTOR,raywarden.dev/keep" "$1" raywarden.dev/keep- >/dev/null 2>"$work/error" ||
    ! grep -viE 'not ?found' "$work/error" >&2 || die "cannot take the label raywarden.dev/keep off"
}

# As after `helm uninstall`: it starts once that account has gone, and deletes itself when it is done.
await_uninstaller() {
  local deadline=$((SECONDS + timeout))
  say "Waiting for the uninstaller to remove finalizers, labels and TTLs, and to end any drain..."
  remove -n "$namespace" serviceaccount raywarden-finalizer-cleanup
  while [[ -n $(kube -n "$namespace" get deployment raywarden-uninstaller --ignore-not-found -o name) ]]; do
    if ((SECONDS >= deadline)); then
      kube -n "$namespace" logs deployment/raywarden-uninstaller --tail=20 >&2 || true
      return
    fi
    sleep 1
  done
}

uninstall() {
  local answer
  connect
  list_resources
  if [[ $yes == false && -t 0 ]]; then
    read -rp "Remove raywarden from namespace $namespace? [y/N] " answer
    [[ $answer == [yY]* ]] || die "nothing was changed"
  fi
  # First, so that nothing puts a finalizer back.
  say "Stopping the functions..."
  if serves triggers.eventing.knative.dev; then remove -n "$namespace" -l "$SELECTOR" "$FEEDS"; fi
  remove -n "$namespace" -l "$SELECTOR,!raywarden.dev/keep" "$(served "$FUNCTIONS,deployments.apps")"
  remove -n "$namespace" -l "$SELECTOR,app.kubernetes.io/component=function" pods
  remove -A -l raywarden.dev/cleanup-job jobs

  if is_attached; then await_uninstaller; fi
  if is_attached && [[ $force == false ]]; then
    die "finalizers, labels, TTLs or drains are left. The uninstaller, if it runs, keeps trying. Mend the
cause or run 'raywarden detach', then uninstall again; or add --force."
  fi
  unkeep deployments,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings
  if serves redisclaims.raywarden.dev; then
    # Quoted, since a tenant chooses the last two.
    kube -n "$namespace" get redisclaims -o 'go-template={{range .items}}{{if ne (or .status.phase "") "Active"}}{{printf "%s\t%s/%s\t%+q\t%+q\n" (or .status.phase "Unknown") .spec.cluster.namespace .spec.cluster.name .spec.redis .spec.storageNamespace}}{{end}}{{end}}' >"$work/owed"
    if [[ -s $work/owed ]]; then
      echo "These keys may still be in Redis, and nothing will purge them now. See: raywarden purge --help"
      printf 'PHASE\tCLUSTER\tREDIS\tSTORAGE NAMESPACE\n'
      cat "$work/owed"
    fi
    kube -n "$namespace" get secrets -l raywarden.dev/credentials -o name >"$work/copies"
    if [[ -s $work/copies && $delete_claims == false ]]; then
      echo "These copies of Redis credentials stay in namespace $namespace, for their claims:"
      cat "$work/copies"
    fi
    # Under --force, no function is left to take a claim's finalizer off.
    kube -n "$namespace" get redisclaims -o 'jsonpath={range .items[?(@.metadata.finalizers)]}{.metadata.name}{"\n"}{end}' |
      while read -r claim; do
        kube -n "$namespace" patch redisclaim "$claim" --type=merge -p '{"metadata":{"finalizers":null}}' >/dev/null
      done
  fi

  remove -A -l raywarden.dev/worker-groups controllerrevisions
  remove -A -l raywarden.dev/serve-drift controllerrevisions
  if serves triggers.eventing.knative.dev; then remove -n "$namespace" -l "$SELECTOR" "$(served "$POLICIES,$WIRING")"; fi
  remove -n "$namespace" -l "$SELECTOR" deployments,services,networkpolicies,jobs,configmaps,secrets,roles,serviceaccounts
  remove -A -l "$SELECTOR" rolebindings
  remove -l "$SELECTOR" "$CLUSTER_WIDE"
  if [[ $delete_claims == true ]]; then
    unkeep customresourcedefinitions,namespaces
    remove -n "$namespace" -l raywarden.dev/credentials secrets
    remove crd redisclaims.raywarden.dev redisclaimviews.raywarden.dev
    if [[ $(owns_namespace) == true ]]; then remove namespace "$namespace"; fi
    say "raywarden is removed."
  else
    say "raywarden is removed. Its claims stay in namespace $namespace; --delete-claims deletes them."
  fi
  say "Nothing cleans Redis now unless KubeRay does. If you set ENABLE_GCS_FT_REDIS_CLEANUP=false, switch it back on."
}

parse_arguments "$@"
command -v kubectl >/dev/null || die "kubectl is not on the PATH"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# kustomize takes only relative paths.
cp -R "$root/infra" "$work/infra"
chmod -R u+w "$work/infra"
case $action in
  render) namespace=${namespace:-raywarden-system} image=${image:-raywarden}; check_mode; render true ;;
  install) install ;;
  diff) compare ;;
  uninstall) uninstall ;;
esac
