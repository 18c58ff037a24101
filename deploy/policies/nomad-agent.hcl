# For `perch agent`. Repeat the namespace block for each namespace that it serves.
#
#   nomad acl policy apply -namespace default -job perch-agent perch-agent nomad-agent.hcl

node {
  policy = "read"
}

namespace "default" {
  capabilities = ["read-job"]
}
