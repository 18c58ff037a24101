//! Input that is too large or too deep. None of it may reach a real Nomad, which it could kill.

use std::fs::File;
use std::io::ErrorKind;
use std::net::TcpListener;

use harness::programs::built;
use harness::sandbox::Sandbox;

use super::hcl;
use crate::run::Run;

#[test]
fn what_is_beyond_the_limits_is_refused_before_nomad_is_asked() {
    let sandbox = Sandbox::new().unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap().to_string();
    let refused = |args: &[&str], input: &str, why: &str| {
        let mut perch = sandbox.command(built("perch").unwrap());
        perch
            .env("NOMAD_ADDR", &address)
            .env("CONSUL_HTTP_ADDR", &address);
        perch.stdin(File::open(sandbox.dir().join(input)).unwrap());
        Run::of(perch.args(args)).exits(1).warns(why);
    };

    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let deep = nested(100_000);
    sandbox.write("job", hcl("job", ""));
    sandbox.write("deep.hcl", format!("a = {deep}"));
    sandbox.write("deep.json", format!("{{\"a\": {deep}}}"));
    File::create(sandbox.dir().join("large"))
        .unwrap()
        .set_len(100_000_000)
        .unwrap();
    for (file, why) in [
        ("deep.hcl", "nested more than 100 deep"),
        ("deep.json", "nested more than 100 deep"),
        ("large", "larger than 8 MiB"),
    ] {
        for command in ["check", "deploy", "adopt"] {
            refused(&[command, file], "job", why);
            refused(&[command, "-"], file, why);
            refused(&[command, "job", "--var-file", file], "job", why);
        }
        refused(
            &["deploy", "job", "--steps=10", "--analysis", file],
            "job",
            why,
        );
    }

    let value = format!("list={}", nested(50_000));
    refused(
        &["deploy", "job", "--var", &value],
        "job",
        "more than 100 deep",
    );
    let template = format!(r#"{{"job": {{"a": {{"region": "${{{deep}}}"}}}}}}"#);
    sandbox.write("template.json", template);
    refused(&["deploy", "template.json"], "job", "more than 100 deep");

    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
