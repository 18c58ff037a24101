# For `perch traefik`, and enough for Traefik itself.

service_prefix "" {
  policy = "read"
}

# To show in Consul that it runs.
service "perch-traefik" {
  policy = "write"
}

node_prefix "" {
  policy = "read"
}

key_prefix "perch/v1/share/" {
  policy = "read"
}
