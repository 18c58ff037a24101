//! Writing results.

use std::fmt::Display;
use std::io::Write;

/// Prints a line on stdout. Unlike `println!`, it does not panic when the reader has gone.
pub(super) fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
