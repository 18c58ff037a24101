//! One fault after another, each over within a few seconds.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::sandbox::Signal::{self, SIGCONT, SIGKILL, SIGSTOP};

use super::script::pick;
use super::{CONTROLLERS, Soak};

/// Returns when Consul's server was restarted.
pub(super) fn inflict(soak: &Soak, mut random: Rng) -> Vec<Instant> {
    let mut consul_restarts = Vec::new();
    let daemons = [&["perch-a", "perch-b", "perch-traefik"][..], &CONTROLLERS].concat();
    loop {
        sleep(Duration::from_millis(random.u64(2000..8000)));
        if soak.is_over() {
            return consul_restarts;
        }
        let time = Duration::from_millis(random.u64(200..3000));
        let signal = pick(&mut random, &[SIGSTOP, SIGKILL]);
        match random.u8(..10) {
            0 if random.bool() => restart(soak, "nomad-server"),
            0 => {
                consul_restarts.push(Instant::now());
                restart(soak, "consul-server");
            }
            1..=3 => strike_command(soak, random.u32(..) as usize, signal, time),
            _ => strike_daemon(soak, pick(&mut random, &daemons), signal, time),
        }
    }
}

fn restart(soak: &Soak, server: &str) {
    soak.count(format!("restarts of {server}"));
    soak.say(format_args!("restarting {server}"));
    soak.cluster.restart(server).unwrap();
    sleep(Duration::from_secs(5));
}

fn strike_command(soak: &Soak, lot: usize, signal: Signal, time: Duration) {
    let names = Vec::from_iter(soak.commands.lock().unwrap().keys().cloned());
    let Some(name) = lot.checked_rem(names.len()).map(|at| &names[at]) else {
        return;
    };
    let send = |signal| {
        if let Some(command) = soak.commands.lock().unwrap().get(name) {
            command.signal(signal);
        }
    };
    soak.count("commands killed or frozen");
    soak.say(format_args!(
        "{signal} to the command {name}, for {time:.1?}"
    ));
    send(signal);
    sleep(time);
    send(SIGCONT);
}

fn strike_daemon(soak: &Soak, part: &str, signal: Signal, time: Duration) {
    soak.count("agents, controllers and `perch traefik` killed or frozen");
    soak.say(format_args!("{signal} to {part}, for {time:.1?}"));
    soak.cluster.signal(part, signal);
    sleep(time);
    match signal {
        SIGSTOP => soak.cluster.signal(part, SIGCONT),
        _ => soak.cluster.restart(part).unwrap(),
    }
}
