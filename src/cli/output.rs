//! Everything that is printed goes through here.

use std::fmt::Display;
use std::io::{Write, stderr, stdout};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::{Value, json};

use crate::model::Ending;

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
        Self::new(Ending::Error, "", json!({ "reason": format!("{error:#}") }))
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

    pub(super) fn exit_code(&self) -> ExitCode {
        self.exit_code.into()
    }
}

/// A line on stdout. Unlike `println!`, this does not panic when the reader has gone.
pub(super) fn say(line: impl Display) {
    let _ = writeln!(stdout(), "{}", harmless(line));
}

/// A line on stderr.
pub(super) fn note(line: impl Display) {
    let _ = writeln!(stderr(), "{}", harmless(line));
}

pub(super) fn warn(line: impl Display) {
    note(format_args!("warning: {line}"));
}

pub(super) fn clear_screen() {
    let _ = write!(stdout(), "\x1b[H\x1b[2J");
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
