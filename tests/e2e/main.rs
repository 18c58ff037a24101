//! End-to-end tests, against real Nomad, Consul and Traefik.

mod agent_life;
mod bad_settings;
mod check_state;
mod entries;
mod handoff;
mod installing;
mod lifecycle;
mod routing_by_name;
mod run;
mod shares;
mod shipped;
mod split_command;
mod stage;
mod status_command;
mod traefik_file;
mod verify_command;
