//! Installing programs from release downloads, served here from loopback.

use std::io::{Cursor, Write};
use std::process::Command;

use axum::routing::get;
use harness::programs::{NOMAD, PROMETHEUS, Program, Release, TRAEFIK, built};
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;

const BINARY: &[u8] = b"#!/bin/sh\necho installed\n";

fn archive(release: &Release, name: &str) -> Vec<u8> {
    if release.archive.ends_with(".zip") {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        zip.start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        zip.write_all(BINARY).unwrap();
        return zip.finish().unwrap().into_inner();
    }
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        flate2::Compression::fast(),
    ));
    for (file, contents) in [("LICENSE.md", &b"text"[..]), (name, BINARY)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        tar.append_data(&mut header, file, contents).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

/// The release, for as long as the runtime lives. `tamper` alters the archive after it is summed.
fn serve(program: Program, tamper: bool) -> (Release, Runtime) {
    let mut release = Release::official(program).unwrap();
    let mut bytes = archive(&release, program.name);
    let checksums = format!(
        "{}  other.zip\n{:x}  {}\n",
        "0".repeat(64),
        Sha256::digest(&bytes),
        release.archive
    );
    bytes.extend(tamper.then_some(0));
    let app = axum::Router::new()
        .route(&format!("/{}", release.checksums), get(checksums))
        .route(&format!("/{}", release.archive), get(bytes));
    let runtime = Runtime::new().unwrap();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    release.location = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, app).into_future());
    (release, runtime)
}

#[test]
fn a_release_is_installed_once() {
    let cache = tempfile::tempdir().unwrap();
    for program in [NOMAD, TRAEFIK, PROMETHEUS] {
        let (release, _server) = serve(program, false);
        let binary = program
            .install_once(cache.path(), |prefix| release.install(prefix))
            .unwrap();
        assert_eq!(std::fs::read(&binary).unwrap(), BINARY);
        assert_ne!(
            std::os::unix::fs::MetadataExt::mode(&binary.metadata().unwrap()) & 0o100,
            0
        );
        assert_eq!(
            program
                .install_once(cache.path(), |_| panic!("installed twice"))
                .unwrap(),
            binary
        );
    }
}

#[test]
fn an_archive_with_the_wrong_checksum_is_refused_and_not_cached() {
    let cache = tempfile::tempdir().unwrap();
    let (release, _server) = serve(NOMAD, true);
    for _ in 0..2 {
        let error = NOMAD
            .install_once(cache.path(), |prefix| release.install(prefix))
            .unwrap_err();
        assert!(error.to_string().contains("not the published"), "{error}");
    }
}

#[test]
fn a_missing_program_is_an_error() {
    let output = Command::new(built("demo").unwrap())
        .env("PERCH_TEST_NOMAD", "/no/such/nomad")
        .output()
        .unwrap();
    assert!(!output.status.success());
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("PERCH_TEST_NOMAD names \"/no/such/nomad\"")
    );
}
