//! Everything that is printed goes through here.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write, stderr, stdout};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::OnceLock;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::Ending;

/// The first error in writing to stdout.
static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Wrong usage that shows only once the job is known.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Usage(pub(super) &'static str);

/// What a command has to say at its end.
pub(super) struct Report {
    exit_code: u8,
    /// For people, unless `--json` is given.
    text: String,
    fields: Value,
}

impl Report {
    pub(super) fn new(ending: Ending, text: impl Into<String>, fields: impl Serialize) -> Self {
        let mut fields = json!(fields);
        fields["result"] = json!(ending);
        Self {
            exit_code: ending.exit_code(),
            text: text.into(),
            fields,
        }
    }

    pub(super) fn because(ending: Ending, reason: &str) -> Self {
        Self::new(
            ending,
            format!("{ending}: {reason}"),
            json!({ "reason": reason }),
        )
    }

    /// Gives `ready` an exit code of its own.
    pub(super) fn detailed(mut self, detailed: bool) -> Self {
        if detailed && self.fields["result"] == json!(Ending::Ready) {
            self.exit_code = 10;
        }
        self
    }

    pub(super) fn silent() -> Self {
        Self::new(Ending::Complete, "", ())
    }

    pub(super) fn error(error: anyhow::Error) -> Self {
        note(format_args!("error: {error:#}"));
        let mut report = Self::new(Ending::Error, "", json!({ "reason": format!("{error:#}") }));
        if error.is::<Usage>() {
            report.exit_code = 2;
        }
        report
    }

    pub(super) fn rendered(&self, json: bool) -> String {
        if json {
            self.fields.to_string()
        } else {
            self.text.trim_end().to_owned()
        }
    }

    pub(super) fn print(&self, json: bool) {
        let rendered = self.rendered(json);
        if !rendered.is_empty() {
            say(rendered);
        }
    }

    /// Prints the report, and gives the code to exit with.
    pub(super) fn finish(&self, json: bool) -> ExitCode {
        self.print(json);
        // A reader that closes its pipe, as `head` does, has had all that it wants.
        let lost = STDOUT_ERROR
            .get()
            .filter(|error| error.kind() != ErrorKind::BrokenPipe);
        let Some(error) = lost else {
            return self.exit_code.into();
        };
        note(format_args!(
            "error: cannot write to standard output: {error}; the command's result was {}, so \
             check where the output goes before you run it again",
            self.fields["result"]
        ));
        match self.exit_code {
            0 => Ending::Error.exit_code().into(),
            code => code.into(),
        }
    }
}

/// A line on stdout. Unlike `println!`, this does not panic when the reader has gone.
pub(super) fn say(line: impl Display) {
    say_exactly(&format!("{}\n", harmless(line)));
}

/// Text on stdout, with its control characters.
pub(super) fn say_exactly(text: &str) {
    let mut stdout = stdout().lock();
    if let Err(error) = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        let _ = STDOUT_ERROR.set(error);
    }
}

/// Whether a write has failed or the reader has gone. This needs no write to find out.
pub(super) fn stdout_is_closed() -> bool {
    let stdout = stdout();
    let mut polled = [PollFd::new(stdout.as_fd(), PollFlags::POLLOUT)];
    let events = poll(&mut polled, PollTimeout::ZERO)
        .ok()
        .and(polled[0].revents());
    let gone = PollFlags::POLLERR | PollFlags::POLLHUP;
    STDOUT_ERROR.get().is_some() || events.is_some_and(|events| events.intersects(gone))
}

/// A line on stderr.
pub(super) fn note(line: impl Display) {
    let _ = writeln!(stderr(), "{}", harmless(line));
}

pub(super) fn warn(line: impl Display) {
    note(format_args!("warning: {line}"));
}

pub(super) fn clear_screen() {
    say_exactly("\x1b[H\x1b[2J");
}

/// Aligned columns, indented by two spaces.
pub(super) fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(head);
    table.add_rows(
        rows.into_iter()
            .map(|row| row.map(|cell| harmless(cell).replace('\n', " "))),
    );
    for column in table.column_iter_mut() {
        column.set_padding((2, 0));
    }
    table.trim_fmt() + "\n"
}

/// Check output, logs and version names come from workloads, and must not steer the terminal.
pub(super) fn harmless(text: impl Display) -> String {
    text.to_string()
        .replace("\r\n", "\n")
        .replace(|c: char| c.is_control() && !"\n\t".contains(c), "\u{fffd}")
}
