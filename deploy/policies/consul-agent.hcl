# For `perch agent`. With name prefixes, narrow the write to those and to "perch-agent", and keep read.

service_prefix "" {
  policy = "write"
}

node_prefix "" {
  policy = "read"
}

key_prefix "perch/v1/share/" {
  policy = "read"
}
