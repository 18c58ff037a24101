//! End-to-end tests, against real Nomad, Consul and Traefik.

mod agent_life;
mod bad_settings;
mod check_state;
mod entries;
mod handoff;
mod installing;
mod lifecycle;
mod routing_by_name;
mod shipped;
mod stage;
