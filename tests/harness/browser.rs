//! Headless Chromium, which can reach nothing but loopback.

use std::fs::{self, File};

use nix::unistd::geteuid;

use crate::sandbox::{Process, Sandbox};
use crate::wait_for;

/// The document at `url`, as the browser has it once it has loaded. Panics if the page has broken
/// its own content security policy.
pub fn open(sandbox: &Sandbox, url: &str) -> String {
    let program = option_env!("PERCH_CHROMIUM").unwrap_or("chromium");
    let profile = tempfile::tempdir_in(sandbox.dir()).unwrap();
    let [document, log] = ["document", "log"].map(|name| profile.path().join(name));
    let mut command = sandbox.command(program);
    command.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--disable-dev-shm-usage",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--enable-logging=stderr",
    ]);
    // As root it does not start otherwise.
    command.args(geteuid().is_root().then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", profile.path().display()));
    command.args(["--dump-dom", url]);
    command.stdout(File::create(&document).unwrap());
    command.stderr(File::create(&log).unwrap());
    let _browser = Process(command.spawn().unwrap());

    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    let (document, log) = wait_for(
        "Chromium to load the page",
        || (read(&document), read(&log)),
        |(document, _)| document.contains("</html>"),
    );
    assert!(!log.contains("Content Security Policy"), "{log}");
    document
}
