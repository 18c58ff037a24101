//! The command line. Results go to stdout; progress, warnings and errors go to stderr.

mod agent;
mod connection;
mod daemon;
mod options;
mod output;
mod split;
mod status;
mod traefik;
mod verify;

use std::process::ExitCode;

use clap::Parser;

use output::Report;

/// Canary releases for Nomad: separate Consul names, traffic shares, and promotions that drop no request
#[derive(Parser)]
#[command(name = "perch", version, max_term_width = 100)]
enum Command {
    Agent(agent::Args),
    Traefik(traefik::Args),
    Split(split::Args),
    Status(status::Args),
    Verify(verify::Args),
}

/// Runs the `perch` command.
pub fn main() -> ExitCode {
    let command = Command::parse();
    let json = match &command {
        Command::Agent(_) | Command::Traefik(_) => false,
        Command::Split(args) => args.format.json,
        Command::Status(args) => args.format.json,
        Command::Verify(args) => args.format.json,
    };
    let run = async {
        match command {
            Command::Agent(args) => args.run().await,
            Command::Traefik(args) => args.run().await,
            Command::Split(args) => args.run().await,
            Command::Status(args) => args.run().await,
            Command::Verify(args) => args.run().await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let report = runtime
        .map_err(Into::into)
        .and_then(|runtime| runtime.block_on(run));
    let report = report.unwrap_or_else(Report::error);
    report.print(json);
    report.exit_code()
}
