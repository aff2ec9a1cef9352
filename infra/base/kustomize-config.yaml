# So that an overlay's namespace reaches the binding that names it.
namespace:
  - {kind: ValidatingAdmissionPolicyBinding, path: spec/paramRef/namespace}
# So that a changed setting, which gives the ConfigMap a new name, makes new revisions.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - group: serving.knative.dev
        kind: Service
        path: spec/template/spec/containers/envFrom/configMapRef/name
      - {kind: ValidatingAdmissionPolicyBinding, path: spec/paramRef/name}
