# For `perch traefik`, and enough for Traefik itself.

service_prefix "" {
  policy = "read"
}

node_prefix "" {
  policy = "read"
}

key_prefix "perch/v1/share/" {
  policy = "read"
}
