//! Installing from the makers' release downloads.

use std::fs::{self, OpenOptions};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use sha2::{Digest, Sha256};

use super::Program;

pub struct Release {
    program: Program,
    /// The URL of the directory that holds both files.
    pub location: String,
    pub archive: String,
    pub checksums: String,
}

impl Release {
    pub fn official(program: Program) -> anyhow::Result<Self> {
        let Program { name, version } = program;
        let platform = match (std::env::consts::OS, std::env::consts::ARCH) {
            ("linux", "x86_64") => "linux_amd64",
            ("linux", "aarch64") => "linux_arm64",
            (os, arch) => bail!("the test cluster does not run on {os} {arch}"),
        };
        let (location, archive, checksums) = match name {
            "traefik" => (
                format!("https://github.com/traefik/traefik/releases/download/v{version}"),
                format!("traefik_v{version}_{platform}.tar.gz"),
                format!("traefik_v{version}_checksums.txt"),
            ),
            "prometheus" => (
                format!("https://github.com/prometheus/prometheus/releases/download/v{version}"),
                format!("prometheus-{version}.{}.tar.gz", platform.replace('_', "-")),
                "sha256sums.txt".into(),
            ),
            _ => (
                format!("https://releases.hashicorp.com/{name}/{version}"),
                format!("{name}_{version}_{platform}.zip"),
                format!("{name}_{version}_SHA256SUMS"),
            ),
        };
        Ok(Self {
            program,
            location,
            archive,
            checksums,
        })
    }

    /// Puts the binary into `prefix/bin`, if the archive has its published checksum.
    pub fn install(&self, prefix: &Path) -> anyhow::Result<()> {
        let Self {
            archive, checksums, ..
        } = self;
        let listing = String::from_utf8(self.download(checksums)?)?;
        let mut rows = listing
            .lines()
            .filter_map(|line| line.split_once(char::is_whitespace));
        let (published, _) = rows
            .find(|(_, file)| file.trim().trim_start_matches('*') == archive)
            .with_context(|| format!("{checksums} does not list {archive}"))?;
        let bytes = self.download(archive)?;
        let actual = format!("{:x}", Sha256::digest(&bytes));
        ensure!(
            actual.eq_ignore_ascii_case(published),
            "{archive} has the checksum {actual}, not the published {published}"
        );

        let name = self.program.name;
        let save = |mut binary: &mut dyn Read| {
            fs::create_dir_all(prefix.join("bin"))?;
            let mut options = OpenOptions::new();
            options.write(true).create_new(true).mode(0o755);
            io::copy(
                &mut binary,
                &mut options.open(prefix.join("bin").join(name))?,
            )
            .map(drop)
        };
        if archive.ends_with(".zip") {
            return Ok(save(
                &mut zip::ZipArchive::new(Cursor::new(bytes))?.by_name(name)?,
            )?);
        }
        for entry in tar::Archive::new(flate2::read::GzDecoder::new(&bytes[..])).entries()? {
            let mut entry = entry?;
            if entry.path()?.ends_with(name) {
                return Ok(save(&mut entry)?);
            }
        }
        bail!("{archive} does not hold {name}")
    }

    fn download(&self, file: &str) -> anyhow::Result<Vec<u8>> {
        let url = format!("{}/{file}", self.location);
        let client = reqwest::blocking::Client::builder()
            .timeout(Duration::from_secs(900))
            .build()?;
        let get = || client.get(&url).send()?.error_for_status()?.bytes();
        Ok(get()
            .with_context(|| format!("cannot download {url}"))?
            .into())
    }
}
