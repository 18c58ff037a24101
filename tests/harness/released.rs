//! perch as it was released, built from this repository's history.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::programs::{Program, cache, run};

const BUILD: &str = r#"
mkdir -p "$1/source" "$1/bin"
git archive "$2" | tar -x -C "$1/source"
cd "$1/source"
CARGO_PROFILE_DEV_DEBUG=false nice -n 19 "${CARGO:-cargo}" build --quiet --locked --package nomad-perch --target-dir target
cp target/debug/perch ../bin/
rm -r "$1/source"
"#;

/// The binary of release 0.1, which is built into the cache once, with the CPU that other tests
/// leave over. It has a directory, and so a lock, of its own, to keep them from waiting for it.
pub fn perch_0_1() -> anyhow::Result<PathBuf> {
    let (name, version) = ("perch", env!("PERCH_0_1_COMMIT"));
    let build = |prefix: &Path| {
        let mut shell = Command::new("sh");
        shell.current_dir(crate::repository(""));
        run(shell.args(["-ec", BUILD, "sh"]).arg(prefix).arg(version))
    };
    Program { name, version }.install_once(&cache()?.join("released"), build)
}
