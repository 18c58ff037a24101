# For `perch controller`. Repeat the namespace block for each namespace that it serves.
#
#   nomad acl policy apply -namespace default -job perch-controller perch-controller nomad-controller.hcl

namespace "default" {
  # Nomad has no narrower right than submit-job for promoting, failing and reverting.
  capabilities = ["read-job", "submit-job"]
}
