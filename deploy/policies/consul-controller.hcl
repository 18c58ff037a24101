# For `perch controller`. Repeat the two writable key prefixes for each namespace that it serves.

service_prefix "" {
  policy = "read"
}

# To show in Consul that it runs.
service "perch-controller" {
  policy = "write"
}

node_prefix "" {
  policy = "read"
}

# For the page.
key_prefix "perch/v1/share/" {
  policy = "list"
}

key_prefix "perch/v1/share/default/" {
  policy = "write"
}

key_prefix "perch/v1/release/default/" {
  policy = "write"
}

session_prefix "" {
  policy = "write"
}
