//! Running a `perch` command, and looking at what it said.

use std::path::PathBuf;
use std::process::{Command, Output};

use harness::sandbox::{Process, Signal};
use harness::wait_for;
use serde_json::Value;

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// On stdout, where results go.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} on stdout: {self:#?}"
        );
        self
    }

    /// On stderr, where progress, warnings and errors go.
    #[track_caller]
    pub fn warns(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in\n{}",
            self.stderr
        );
        self
    }

    /// The rest of the line that has `lead`, on either stream.
    #[track_caller]
    pub fn advice(&self, lead: &str) -> &str {
        let mut lines = self.stdout.lines().chain(self.stderr.lines());
        let advice = lines.find_map(|line| Some(line.split_once(lead)?.1));
        advice.unwrap_or_else(|| panic!("no {lead:?} in {self:#?}"))
    }

    /// The one JSON object on stdout, which must have this result.
    #[track_caller]
    pub fn result(&self, result: &str) -> Value {
        let json: Value =
            serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:#?}"));
        assert_eq!(json["result"], result, "{json:#}\n{}", self.stderr);
        json
    }
}

impl From<Output> for Run {
    fn from(
        Output {
            status,
            stdout,
            stderr,
        }: Output,
    ) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: status.code(),
            stdout: text(stdout),
            stderr: text(stderr),
        }
    }
}

/// A command that is still running.
pub struct Running {
    process: Process,
    streams: [PathBuf; 2],
}

impl Running {
    pub fn start(command: &mut Command, streams: [PathBuf; 2]) -> Self {
        let [stdout, stderr] = streams
            .each_ref()
            .map(|path| std::fs::File::create(path).unwrap());
        Self {
            process: Process(command.stdout(stdout).stderr(stderr).spawn().unwrap()),
            streams,
        }
    }

    /// Waits for `text` on stderr.
    #[track_caller]
    pub fn await_line(&self, text: &str) {
        wait_for(
            text,
            || std::fs::read_to_string(&self.streams[1]).unwrap(),
            |said| said.contains(text),
        );
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub fn finish(mut self) -> Run {
        let status = self.process.0.wait().unwrap();
        let [stdout, stderr] = self
            .streams
            .each_ref()
            .map(|path| std::fs::read(path).unwrap());
        Output {
            status,
            stdout,
            stderr,
        }
        .into()
    }
}
