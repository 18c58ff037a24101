//! The file that Traefik reads.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::plan::routing::traefik::Document;

pub(crate) struct Out(PathBuf);

impl Out {
    /// Creates the directory, and refuses a file that perch did not write.
    pub(crate) fn open(path: &Path) -> anyhow::Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        ensure!(
            extension == "yml" || extension == "yaml",
            "{} must end in .yml or .yaml for Traefik to read it",
            path.display()
        );
        let out = Self(std::path::absolute(path)?);
        fs::create_dir_all(out.directory())
            .with_context(|| format!("cannot create {}", out.directory().display()))?;
        out.read()?;
        Ok(out)
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn read(&self) -> anyhow::Result<Document> {
        Document::parse(&String::from_utf8_lossy(&self.bytes()?)).with_context(|| self.foreign())
    }

    /// Puts `text` in place in one step. Returns false if it is there already, and fails if
    /// somebody else's file is.
    pub(super) fn replace(&self, text: &str) -> anyhow::Result<bool> {
        let old = self.bytes()?;
        if old == text.as_bytes() {
            return Ok(false);
        }
        Document::body(&String::from_utf8_lossy(&old)).with_context(|| self.foreign())?;
        let write = || {
            // Any event in the watched directory uses up Traefik's throttle, and would delay the
            // rename by 2 s. It does not watch subdirectories, and reads no file ending in .tmp.
            let drafts = self.directory().join(".perch");
            fs::create_dir_all(&drafts)?;
            let mut draft = tempfile::Builder::new()
                .suffix(".tmp")
                .tempfile_in(drafts)?;
            draft.write_all(text.as_bytes())?;
            let mode = fs::metadata(&self.0)
                .map_or(Permissions::from_mode(0o644), |old| old.permissions());
            draft.as_file().set_permissions(mode)?;
            draft.as_file().sync_all()?;
            draft.persist(&self.0).map_err(|failed| failed.error)
        };
        write().with_context(|| format!("cannot write {}", self.0.display()))?;
        Ok(true)
    }

    fn foreign(&self) -> String {
        format!(
            "{} was not written by perch, which would replace all of it; move it away, or give \
             --out a file of its own",
            self.0.display()
        )
    }

    fn bytes(&self) -> anyhow::Result<Vec<u8>> {
        match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            read => read.with_context(|| format!("cannot read {}", self.0.display())),
        }
    }

    fn directory(&self) -> &Path {
        self.0.parent().unwrap_or(Path::new("/"))
    }
}
