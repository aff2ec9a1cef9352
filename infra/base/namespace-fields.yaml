# So that an overlay's namespace reaches the binding that names it.
namespace:
  - {kind: ValidatingAdmissionPolicyBinding, path: spec/paramRef/namespace}
