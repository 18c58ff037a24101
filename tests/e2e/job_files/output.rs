//! Output that cannot be written, or that nobody reads.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use harness::sandbox::Process;
use harness::wait_for;

use crate::run::Run;
use crate::stage::Stage;

#[test]
fn a_result_that_cannot_be_written_is_an_error() {
    let stage = Stage::shared("unwritten");
    let args = ["check", &stage.file(&stage.job()), "--json"];
    let full = File::options().write(true).open("/dev/full").unwrap();
    Run::of(stage.perch("server").args(args).stdout(full))
        .exits(1)
        .warns("cannot write to standard output")
        .warns("result was \"passed\"");
}

#[test]
fn a_watch_ends_with_its_reader_although_nothing_changes() {
    let stage = Stage::shared("unread");
    stage.nomad.in_namespace("unread");
    let mut status = stage.perch("server");
    status.args(["status", "--watch", "--namespace", "unread"]);
    let mut watch = Process(status.stdout(Stdio::piped()).spawn().unwrap());
    let first = BufReader::new(watch.0.stdout.take().unwrap())
        .lines()
        .next();
    assert!(first.unwrap().unwrap().starts_with("no job"));

    let watch = std::cell::RefCell::new(watch);
    let ended = || watch.borrow_mut().0.try_wait().unwrap();
    assert!(
        wait_for("its end", ended, Option::is_some)
            .unwrap()
            .success()
    );
}
