# For check, deploy, wait, split, promote, abort and status.

service_prefix "" {
  policy = "read"
}

node_prefix "" {
  policy = "read"
}

key_prefix "perch/v1/share/default/" {
  policy = "write"
}

# Only for --steps.
session_prefix "" {
  policy = "write"
}
