//! Fabio's route tags: `urlprefix-host/path option=value ...`.

pub(super) struct Route<'a> {
    source: &'a str,
}

impl<'a> Route<'a> {
    pub(super) fn parse(tag: &'a str, prefix: &str) -> Option<Self> {
        let mut words = tag.trim().strip_prefix(prefix)?.split_whitespace();
        Some(Self {
            source: words.next().unwrap_or_default(),
        })
    }

    /// Fabio pools all targets with one host and path, whatever their service.
    pub(super) fn pool(&self) -> String {
        let (host, path) = self.source.split_once('/').unwrap_or((self.source, ""));
        format!("{}/{path}", host.to_ascii_lowercase())
    }
}
