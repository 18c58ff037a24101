//! The command line. Results go to stdout; progress, warnings and errors go to stderr.
#![allow(clippy::print_stderr)]

mod agent;
mod connection;
mod daemon;
mod output;

use std::process::ExitCode;

use clap::Parser;

/// Canary releases for Nomad: separate Consul names, and promotions that drop no request
#[derive(Parser)]
#[command(name = "perch", version, max_term_width = 100)]
enum Command {
    Agent(agent::Args),
}

/// Runs the `perch` command.
pub fn main() -> ExitCode {
    let command = Command::parse();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        runtime.block_on(async {
            match command {
                Command::Agent(args) => args.run().await,
            }
        })
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
