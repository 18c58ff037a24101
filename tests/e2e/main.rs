//! End-to-end tests, against real Nomad, Consul and Traefik.

mod adoption;
mod agent_life;
mod bad_settings;
mod check_state;
mod deploying;
mod entries;
mod failing;
mod faults;
mod handoff;
mod installing;
mod job_files;
mod lifecycle;
mod routing_by_name;
mod run;
mod secured;
mod shares;
mod shipped;
mod split_command;
mod stage;
mod status_command;
mod steps;
mod surge;
mod traefik_file;
mod verify_command;
