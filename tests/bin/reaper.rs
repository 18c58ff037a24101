//! Cleans up a sandbox once standard input closes.

use std::io;
use std::path::PathBuf;

use anyhow::Context;

fn main() -> anyhow::Result<()> {
    let dir = PathBuf::from(std::env::args_os().nth(1).context("usage: reaper DIR")?);
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    harness::sandbox::reap(&dir).with_context(|| format!("cannot remove {}", dir.display()))
}
