//! A Docker engine for one cluster, and the images that it has. It never pulls one.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use reqwest::blocking::Client;

use crate::cluster::Cluster;
use crate::programs::{NOMAD, Packages, built};
use crate::{json_of, poll};

/// Holds the workload, and `/bin/sh` for script checks. Its tags are `v1` to `v9`, all alike.
pub const IMAGE: &str = "workload";
/// Where the image listens unless it is given `--listen`.
pub const PORT: u16 = 8080;

/// Holds an allocation's network open, in place of the image that Nomad would pull.
pub(crate) const INFRA_IMAGE: &str = "infra:v1";
/// In the namespaces' own `/run`.
pub(crate) const SOCKET: &str = "/run/docker.sock";

impl Cluster {
    pub(crate) fn launch_docker(&self, packages: &Packages) -> anyhow::Result<()> {
        let mut dockerd = self.sandbox.command(packages.path("bin/dockerd"));
        packages.expose_to(&mut dockerd);
        dockerd
            .arg("--config-file")
            .arg(self.sandbox.write("docker.json", "{}"))
            .args(["--host", &format!("unix://{SOCKET}")])
            .args(["--data-root", "/run/docker-data"])
            .args(["--exec-opt", "native.cgroupdriver=cgroupfs"])
            .args(["--cgroup-parent", &self.sandbox.cgroup()]);
        self.launch("docker", dockerd)?;

        let client = Client::builder()
            .unix_socket(SOCKET)
            .tls_certs_only([])
            .build()?;
        poll(|| json_of(client.get("http://docker/version")))
            .ok()
            .with_context(|| format!("docker did not start:\n{}", self.sandbox.log("docker")))?;
        import_images(&client, packages)
    }

    /// A shell that runs `script` as an operator would, with `docker`, `nomad` and `perch`.
    pub fn shell(&self, script: &str) -> Command {
        let packages = self.packages.as_ref().expect("a cluster with containers");
        let programs = [NOMAD.locate().unwrap(), built("perch").unwrap()];
        let [nomad, perch] = programs
            .each_ref()
            .map(|path| path.parent().unwrap().display());
        let mut shell = self.against("server", "sh");
        packages.expose_to(&mut shell);
        shell
            .env("DOCKER_HOST", format!("unix://{SOCKET}"))
            .args(["-ec", &format!("PATH='{nomad}:{perch}':$PATH\n{script}")]);
        shell
    }

    /// Makes an image whose entry point is `binary`.
    pub fn import_image(&self, image: &str, binary: &Path) {
        // A Go program can need the loader and no library, and then `ldd` lists nothing.
        let script = r#"tar --create --dereference --ignore-failed-read "$BINARY" /lib*/ld-linux*.so.* $LIBRARIES |
            docker import --change "ENTRYPOINT [\"$BINARY\"]" - "$IMAGE""#;
        let mut shell = self.shell(script);
        shell
            .env("BINARY", binary)
            .env("LIBRARIES", libraries(binary).unwrap_or_default().join(" "))
            .env("IMAGE", image);
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

fn import_images(client: &Client, packages: &Packages) -> anyhow::Result<()> {
    let post = |path: &str, query: &[(&str, &str)], body: Vec<u8>| {
        let request = client.post(format!("http://docker/images/{path}"));
        json_of(request.query(query).body(body)).map_err(anyhow::Error::msg)
    };
    let import = |image: &str, files: tar::Builder<Vec<u8>>, program: &str, args: &str| {
        // The first process of a container ignores signals that it has no handler for.
        let entry_point = format!(r#"ENTRYPOINT ["/bin/tini", "--", "/bin/{program}"]"#);
        let query = [
            ("fromSrc", "-"),
            ("repo", image),
            ("changes", &entry_point),
            ("changes", &format!("CMD {args}")),
        ];
        post("create", &query, files.into_inner()?)
    };
    let base = |busybox_as: &str| {
        let mut files = tar::Builder::new(Vec::new());
        // Docker cannot read sparse entries.
        files.sparse(false);
        files.append_path_with_name(packages.path("usr/bin/tini-static"), "bin/tini")?;
        files.append_path_with_name(packages.busybox(), busybox_as)?;
        anyhow::Ok(files)
    };

    import(INFRA_IMAGE, base("bin/sleep")?, "sleep", r#"["86400"]"#)?;

    let (mut files, workload) = (base("bin/sh")?, built("workload")?);
    files.append_path_with_name(&workload, "bin/workload")?;
    for library in libraries(&workload)? {
        files.append_path_with_name(&library, &library[1..])?;
    }
    let args = format!(r#"["--listen", "0.0.0.0:{PORT}"]"#);
    import(&format!("{IMAGE}:v1"), files, "workload", &args)?;
    for version in 2..=9 {
        let query = [("repo", IMAGE), ("tag", &format!("v{version}"))];
        post(&format!("{IMAGE}:v1/tag"), &query, Vec::new())?;
    }
    Ok(())
}

/// The absolute paths of the shared libraries that `binary` loads.
fn libraries(binary: &Path) -> anyhow::Result<Vec<String>> {
    let output = Command::new("ldd").arg(binary).output()?;
    ensure!(output.status.success(), "ldd failed: {output:?}");
    let listing = String::from_utf8(output.stdout)?;
    let paths = listing
        .split_whitespace()
        .filter(|word| word.starts_with('/'));
    Ok(paths.map(str::to_owned).collect())
}
