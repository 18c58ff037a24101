//! Reads releases from Nomad and Consul, for `list`, `history` and `status`.
