//! Fabio is in no package registry, so its tests run only when a binary is given.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(fabio)");
    println!("cargo::rerun-if-env-changed=PERCH_TEST_FABIO");
    if std::env::var_os("PERCH_TEST_FABIO").is_some_and(|path| !path.is_empty()) {
        println!("cargo::rustc-cfg=fabio");
    }
}
