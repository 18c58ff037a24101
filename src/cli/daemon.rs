//! What the long-running commands share: logs, and stopping on a signal.

use std::io::{IsTerminal, stderr};

use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, info};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::output::Report;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub(super) struct LogArgs {
    /// How log lines are written to stderr
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: Format,

    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Runs `work` until SIGINT or SIGTERM.
pub(super) async fn run(
    log: &LogArgs,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<Report> {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_target(false);
    let lines = match log.log_format {
        Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    // Libraries stay silent at every level: their traces can hold headers and bodies.
    let only_perch = Targets::new().with_target("perch", log.log_level);
    tracing_subscriber::registry()
        .with(lines)
        .with(only_perch)
        .init();

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = work => return result.map(|()| Report::silent()),
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    info!("stopping, and leaving everything as it is");
    Ok(Report::silent())
}
