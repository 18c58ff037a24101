//! One fault after another, each over within a few seconds.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use harness::sandbox::Signal;

use super::{CONTROLLERS, Soak};

pub(super) fn inflict(soak: &Soak, mut random: Rng) {
    let cluster = &soak.cluster;
    let perchs = [&["perch-a", "perch-b", "perch-traefik"][..], &CONTROLLERS].concat();
    loop {
        sleep(Duration::from_millis(random.u64(2000..8000)));
        if soak.is_over.load(Relaxed) {
            return;
        }
        let (time, freezes) = (Duration::from_millis(random.u64(200..3000)), random.bool());
        let verb = if freezes { "freezing" } else { "killing" };
        soak.count("faults");
        match random.u8(..10) {
            0 => {
                let part = ["nomad-server", "consul-server"][random.usize(..2)];
                soak.say(format_args!("restarting {part}"));
                cluster.restart(part).unwrap();
                sleep(Duration::from_secs(5));
            }
            1..=3 => {
                let names = Vec::from_iter(soak.commands.lock().unwrap().keys().cloned());
                let Some(name) = random.choice(names) else {
                    continue;
                };
                let signal = |signal| {
                    soak.commands
                        .lock()
                        .unwrap()
                        .get(&name)
                        .map(|own| own.signal(signal))
                };
                soak.say(format_args!("{verb} the command of {name}"));
                signal(if freezes {
                    Signal::SIGSTOP
                } else {
                    Signal::SIGKILL
                });
                sleep(time);
                signal(Signal::SIGCONT);
            }
            _ => {
                let part = perchs[random.usize(..perchs.len())];
                soak.say(format_args!("{verb} {part} for {time:.1?}"));
                cluster.signal(
                    part,
                    if freezes {
                        Signal::SIGSTOP
                    } else {
                        Signal::SIGKILL
                    },
                );
                sleep(time);
                match freezes {
                    true => cluster.signal(part, Signal::SIGCONT),
                    false => cluster.restart(part).unwrap(),
                }
            }
        }
    }
}
