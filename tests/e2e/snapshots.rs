//! What each command puts on stdout and on stderr, and its exit code, word for word.

use harness::cluster::Cluster;
use regex::Regex;

use crate::stage::Stage;

/// The command and its three results, without what differs from run to run.
fn transcript(stage: &Stage, args: &[&str]) -> String {
    let run = stage.run(args);
    let text = format!(
        "$ perch {}\n--- exit {}\n--- stdout\n{}--- stderr\n{}\n",
        args.join(" "),
        run.code.unwrap(),
        run.stdout,
        run.stderr
    );
    let masks = [
        (r"\b[0-9a-f]{8}(-[0-9a-f-]{27})?\b", "<id....>"),
        (r"127\.0\.0\.1:\d+", "<address......>"),
        (r"/tmp/\S+\.json", "<job file>"),
        // Which of these a command sees depends on when it looks.
        (r"(?m)^(waiting for |app: \d).*\n", ""),
    ];
    masks.iter().fold(text, |text, (pattern, mask)| {
        Regex::new(pattern)
            .unwrap()
            .replace_all(&text, *mask)
            .into()
    })
}

#[test]
fn a_release_by_hand_reads_as_it_did() {
    let stage = Stage::on(Cluster::shared(), "spoken").beside_nomad();
    let job = stage.job().ordinary().on("a");
    let (api, file) = (&*stage.traefik.api, |version| {
        stage.file(&job.version(version))
    });
    let leaky = stage.file(&job.clone().canary_tags(&[]).meta("perch_share", "5"));
    let mut said = String::new();
    let mut run = |args: &[&str]| said += &transcript(&stage, args);
    run(&["check", &file("v1")]);
    run(&["check", &leaky]);
    run(&["deploy", &leaky]);
    run(&["deploy", &file("v1")]);
    run(&["split", "spoken", "10"]);
    run(&["deploy", &file("v2"), "--detailed-exit-code"]);
    stage.await_traefik_reload();
    run(&["split", "spoken", "150"]);
    run(&["split", "spoken", "10", "--traefik-api", api]);
    run(&["status", "spoken"]);
    run(&["wait", "spoken", "--json"]);
    run(&["abort", "spoken", "--drain", "0s"]);
    run(&["deploy", &file("v3")]);
    run(&["promote", "spoken"]);
    run(&["promote", "unspoken"]);
    insta::assert_snapshot!(said);
}
