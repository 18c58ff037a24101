//! Progress on stderr: live lines on a terminal, and otherwise one line for each change.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::output::{harmless, note, warn};
use crate::release::{Notice, StepRecord};

pub(super) struct Progress {
    live: Option<ProgressBar>,
    /// The last line printed for each group, and under "" for what is waited for.
    shown: RefCell<BTreeMap<String, String>>,
}

impl Progress {
    pub(super) fn new() -> Self {
        let live = stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template("{prefix}{spinner} {msg} ({elapsed})");
            let bar = ProgressBar::new_spinner()
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            bar.enable_steady_tick(Duration::from_millis(120));
            bar.with_finish(indicatif::ProgressFinish::AndClear)
        });
        Self {
            live,
            shown: RefCell::default(),
        }
    }

    pub(super) fn tell(&self, notice: Notice) {
        let above = |print: &dyn Fn()| match &self.live {
            Some(bar) => bar.suspend(print),
            None => print(),
        };
        match (notice, &self.live) {
            (Notice::Event(text), _) => above(&|| note(&text)),
            (Notice::Warning(text), _) => above(&|| warn(&text)),
            (Notice::Steps(steps), Some(bar)) => {
                bar.set_prefix(super::steps::describe(steps));
                bar.set_message(harmless(
                    steps
                        .last()
                        .and_then(|step| step.reason.as_deref())
                        .unwrap_or("gathering evidence"),
                ));
            }
            (Notice::Steps([.., step]), None) if step.verdict != "running" => {
                note(super::steps::describe(std::slice::from_ref(step)).trim_end())
            }
            (
                Notice::Steps(
                    [
                        ..,
                        StepRecord {
                            share,
                            reason: Some(why),
                            ..
                        },
                    ],
                ),
                None,
            ) => {
                // The counts in the reason change at every look, so it is printed once.
                if self
                    .shown
                    .borrow_mut()
                    .insert(format!("{share}%"), String::new())
                    .is_none()
                {
                    note(format_args!("holding at {share}%: {why}"));
                }
            }
            (Notice::Steps(_), None) => {}
            (Notice::Done, live) => live.iter().for_each(ProgressBar::finish_and_clear),
            (Notice::Progress(groups, what), Some(bar)) => {
                bar.set_prefix(harmless(
                    groups
                        .iter()
                        .map(|(group, line)| format!("  {group}: {line}\n"))
                        .collect::<String>(),
                ));
                bar.set_message(harmless(if what.is_empty() {
                    String::new()
                } else {
                    format!("waiting for {what}")
                }));
            }
            (Notice::Progress(groups, what), None) => {
                let lines = groups
                    .iter()
                    .map(|(group, line)| (group.clone(), format!("{group}: {line}")));
                let waiting =
                    (!what.is_empty()).then(|| (String::new(), format!("waiting for {what}")));
                for (key, line) in lines.chain(waiting) {
                    if self.shown.borrow_mut().insert(key, line.clone()).as_ref() != Some(&line) {
                        note(line);
                    }
                }
            }
        }
    }
}
