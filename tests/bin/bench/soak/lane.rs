//! One service, and one release of it after another. Each is judged by what answers afterwards.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use harness::job::{Job, SECOND};
use harness::load::Route;
use harness::poll;
use harness::sandbox::Process;
use reqwest::Method;
use serde_json::{Value, json};

use super::Soak;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Router {
    Overlay,
    File,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Promote,
    Abort,
    FailedStep,
    Rollback,
}

pub(super) struct Lane<'a> {
    soak: &'a Soak,
    pub(super) name: String,
    job: Job,
    random: Rng,
    /// The version that should be serving, and the value of the header that its tags set.
    serving: (String, usize),
}

impl<'a> Lane<'a> {
    /// An `ordinary` job has the Consul provider.
    pub(super) fn new(
        soak: &'a Soak,
        number: usize,
        router: Router,
        ordinary: bool,
        random: Rng,
    ) -> Self {
        let name = format!("lane{number}");
        let job = Job::new(&name)
            .count(1 + number as u64 / 4)
            .spread()
            .meta("perch_grace", "10s");
        // Twice Traefik's throttle, as the manual asks of a release that changes tags.
        let job = job
            .update("MinHealthyTime", 4 * SECOND)
            .tag(&format!("traefik.http.routers.{name}.middlewares={name}"));
        let job = match router {
            Router::File => job.by_share(),
            Router::Overlay => job.tag(&format!("urlprefix-{name}.example.test/")),
        };
        let job = if ordinary { job.ordinary() } else { job };
        let lane = Self {
            soak,
            name,
            job,
            random,
            serving: ("v1".into(), 0),
        };
        soak.cluster.nomad.deploy(&lane.edition("v1", 0));
        lane
    }

    pub(super) fn run(mut self) {
        while let Ok(number) = self
            .soak
            .left
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
        {
            let endings = [
                Ending::Promote,
                Ending::Abort,
                Ending::FailedStep,
                Ending::Rollback,
            ];
            let (ending, by_controller) = (endings[self.random.usize(..4)], self.random.bool());
            let next = (
                format!("r{number}"),
                if self.random.bool() {
                    number
                } else {
                    self.serving.1
                },
            );
            let driver = if by_controller {
                "the controller"
            } else {
                "a command"
            };
            let tags = if next.1 == self.serving.1 {
                "the same"
            } else {
                "new"
            };
            self.soak.say(format_args!(
                "{}: {}, {ending:?} by {driver}, with {tags} tags",
                self.name, next.0
            ));
            self.release(&next, ending, by_controller);
            if ending == Ending::Promote {
                self.serving = next;
            }
            self.expect_serving(&self.serving.0);
            self.soak.count("releases");
        }
    }

    fn release(&self, (version, tags): &(String, usize), ending: Ending, by_controller: bool) {
        let (cluster, name) = (&self.soak.cluster, &*self.name);
        let (verdict, expected) = match ending {
            Ending::Promote | Ending::Rollback => ("0", "complete"),
            Ending::FailedStep => ("1", "failed"),
            Ending::Abort => ("75", "failed"),
        };
        cluster.sandbox.write(&format!("verdict-{name}"), verdict);
        let job = self.edition(version, *tags);
        let file = cluster
            .sandbox
            .write(&format!("{name}.json"), job.to_string());
        let steps = [
            "--steps",
            "50:1s",
            "--hold",
            "10m",
            "--analysis",
            "gate.hcl",
            "--drain",
            "3s",
        ];
        let mut args = [
            &["deploy", file.to_str().unwrap(), "--supersede"][..],
            &steps,
        ]
        .concat();
        if by_controller {
            let job =
                json!({ "Job": job.meta("perch_steps", "50:1s").meta("perch_analysis", "gate").0 });
            poll(|| cluster.nomad.call(Method::POST, "jobs", Some(job.clone()))).unwrap();
            args = vec!["wait", name];
        }
        std::thread::scope(|scope| {
            if ending == Ending::Abort {
                scope.spawn(|| {
                    let route = Route::new(&cluster.traefik.web, name);
                    let _ = poll(|| {
                        (route.request().as_ref() == Ok(version))
                            .then_some(())
                            .ok_or(())
                    });
                    self.insist("abort", &["abort", name, "--drain", "3s"], &["aborted"]);
                });
            }
            self.insist("run", &args, &[expected]);
        });
        if ending == Ending::Rollback {
            self.expect_serving(version);
        }
        if ending != Ending::Promote {
            self.insist("run", &["rollback", name], &["complete", "unchanged"]);
        }
    }

    /// Runs a command again for as long as it gives no verdict, as its messages say to.
    fn insist(&self, role: &str, args: &[&str], expected: &[&str]) {
        let mut args = args.to_vec();
        for _ in 0..10 {
            let json = self.perch(role, &args);
            match json["result"].as_str() {
                Some(result) if expected.contains(&result) => return,
                None => {}
                Some("error" | "timeout" | "inconclusive") => {
                    self.soak
                        .count("commands that had to be run again, unkilled");
                    self.soak.say(format_args!(
                        "{}: {args:?} gave {}: {}",
                        self.name, json["result"], json["reason"]
                    ));
                    if args[0] == "wait" && json["deployment_id"].is_string() {
                        args = vec![
                            "promote",
                            &self.name,
                            "--analysis-dir",
                            ".",
                            "--hold",
                            "10m",
                        ];
                    }
                }
                Some(_) => break,
            }
            std::thread::sleep(Duration::from_secs(1));
        }
        let said = self
            .soak
            .cluster
            .sandbox
            .dir()
            .join(format!("{}-{role}.err", self.name));
        self.falsehood(&format!(
            "{args:?} was not {expected:?}\n{}",
            std::fs::read_to_string(said).unwrap()
        ));
    }

    /// Its result, which is null if it was killed.
    fn perch(&self, role: &str, args: &[&str]) -> Value {
        let (
            Soak {
                cluster, commands, ..
            },
            key,
        ) = (self.soak, format!("{}-{role}", self.name));
        let [out, err] =
            ["out", "err"].map(|stream| cluster.sandbox.dir().join(format!("{key}.{stream}")));
        let mut perch = cluster.perch("server");
        perch.args(args).args([
            "--json",
            "--timeout",
            "3m",
            "--traefik-api",
            &cluster.traefik.api,
        ]);
        perch
            .stdout(File::create(&out).unwrap())
            .stderr(File::create(err).unwrap());
        commands
            .lock()
            .unwrap()
            .insert(key.clone(), Process(perch.spawn().unwrap()));
        loop {
            std::thread::sleep(Duration::from_millis(50));
            let mut commands = commands.lock().unwrap();
            if commands
                .get_mut(&key)
                .unwrap()
                .0
                .try_wait()
                .unwrap()
                .is_some()
            {
                commands.remove(&key);
                return serde_json::from_slice(&std::fs::read(out).unwrap()).unwrap_or_default();
            }
        }
    }

    fn expect_serving(&self, version: &str) {
        let route = Route::new(&self.soak.cluster.traefik.web, &self.name);
        let only = || {
            Some(route.sample(6))
                .filter(|tally| tally.count(version) < 6)
                .map_or(Ok(()), Err)
        };
        if let Err(tally) = poll(only) {
            self.falsehood(&format!("{version} should serve alone: {tally:?}"));
        }
    }

    fn falsehood(&self, what: &str) {
        self.soak.count("false results");
        self.soak.say(format_args!("{}: {what}", self.name));
    }

    fn edition(&self, version: &str, tags: usize) -> Job {
        let header = format!(
            "traefik.http.middlewares.{}.headers.customresponseheaders.x-tags",
            self.name
        );
        self.job.version(version).tag(&format!("{header}={tags}"))
    }
}
