//! Docker and all that it needs, from Debian's packages. They are unpacked and not installed, since
//! installing them would start a Docker on the machine's own network.

use std::env;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

use super::{Program, cache, run};

/// Its version is whichever the machine's release of Debian has.
const DOCKERD: Program = Program {
    name: "dockerd",
    version: "debian",
};

const PACKAGES: [&str; 12] = [
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "docker.io",
    "iptables",
    "libdevmapper1.02.1",
    "libip4tc2",
    "libip6tc2",
    "libseccomp2",
    "libxtables12",
    "runc",
    "tini",
];

/// The directory that the packages are unpacked into.
pub(crate) struct Packages(PathBuf);

impl Packages {
    pub(crate) fn locate() -> anyhow::Result<Self> {
        let dockerd = DOCKERD
            .install_once(&cache()?, unpack)
            .context("cannot unpack Docker from Debian's packages")?;
        let prefix = dockerd.ancestors().nth(2).context("no prefix")?;
        Ok(Self(prefix.to_owned()))
    }

    pub(crate) fn path(&self, inside: &str) -> PathBuf {
        self.0.join(inside)
    }

    pub(crate) fn busybox(&self) -> PathBuf {
        let merged = self.path("usr/bin/busybox");
        if merged.exists() {
            merged
        } else {
            self.path("bin/busybox")
        }
    }

    /// Has `command` find the packages' programs and libraries before the machine's.
    pub(crate) fn expose_to(&self, command: &mut Command) {
        let list = |dirs: [&str; 2]| dirs.map(|dir| self.path(dir).display().to_string());
        let libraries = format!("usr/lib/{}-linux-gnu", env::consts::ARCH);
        let own = list(["bin", "usr/bin"]).join(":");
        command
            .env("PATH", format!("{own}:/usr/sbin:/usr/bin:/sbin:/bin"))
            .env(
                "LD_LIBRARY_PATH",
                list([&libraries, &libraries["usr/".len()..]]).join(":"),
            )
            .env("XTABLES_LIBDIR", self.path(&libraries).join("xtables"));
    }
}

fn unpack(prefix: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(prefix.join("bin"))?;
    let downloads = tempfile::tempdir_in(prefix)?;
    // With lists of its own, apt neither needs nor changes the machine's.
    let lists = downloads.path().join("lists");
    fs::create_dir_all(lists.join("partial"))?;
    let apt = |args: &[&str]| {
        run(Command::new("apt-get")
            .current_dir(&downloads)
            .args([
                "-o",
                "Dir::Cache::pkgcache=",
                "-o",
                "Dir::Cache::srcpkgcache=",
            ])
            .args(["-qq", "-o"])
            .arg(format!("Dir::State::Lists={}", lists.display()))
            .args(args))
    };
    apt(&["update"])?;
    apt(&[&["download"], &PACKAGES[..]].concat())?;
    for entry in fs::read_dir(&downloads)? {
        let file = entry?.path();
        if file.extension().is_some_and(|ending| ending == "deb") {
            run(Command::new("dpkg").arg("--extract").arg(file).arg(prefix))?;
        }
    }

    for (name, target) in [
        ("dockerd", "../usr/sbin/dockerd"),
        ("docker-proxy", "../usr/sbin/docker-proxy"),
        // Debian's default, the nftables variant, needs more of the kernel.
        ("iptables", "../usr/sbin/xtables-legacy-multi"),
        ("ip6tables", "../usr/sbin/xtables-legacy-multi"),
    ] {
        symlink(target, prefix.join("bin").join(name))?;
    }
    Ok(())
}
