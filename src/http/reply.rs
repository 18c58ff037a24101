//! Reading a reply, within bounds of time and size.

use std::time::Duration;

use reqwest::{Response, StatusCode};
use serde::de::DeserializeOwned;

use super::{Cause, Error, Index, TIMEOUT, error};

const MAX_REPLY: usize = 256 << 20;

pub(crate) struct Reply {
    pub(super) context: error::Context,
    pub(super) response: Response,
}

impl Reply {
    pub(crate) fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    /// Never 0, which would not block.
    pub(crate) fn index(&self) -> Index {
        let index = self
            .header(self.context.system.index_header)
            .and_then(|value| value.parse().ok());
        Index(index.unwrap_or(1).max(1))
    }

    pub(crate) async fn json<T: DeserializeOwned>(mut self) -> Result<T, Error> {
        let body = self.bytes().await?;
        self.parse(&body)
    }

    /// A JSON array, parsed as it arrives, so that the whole of it is never in memory.
    pub(crate) async fn items<T: DeserializeOwned>(mut self) -> Result<Vec<T>, Error> {
        let (mut items, mut buffer, mut opened) = (Vec::new(), Vec::new(), false);
        loop {
            // An item that is cut off is parsed again, so each attempt has twice the bytes.
            let (had, goal) = (buffer.len(), (2 * buffer.len()).max(256 << 10));
            while buffer.len() < goal
                && let Some(chunk) = self.chunk(TIMEOUT).await?
            {
                buffer.extend(chunk);
                self.bound(&buffer)?;
            }
            if buffer.len() == had {
                return Err(self.error(Cause::Closed));
            }
            let mut rest = &buffer[..];
            loop {
                match rest.trim_ascii_start() {
                    [b'[', after @ ..] if !opened => (rest, opened) = (after, true),
                    [b',', after @ ..] if opened => rest = after,
                    [b']', ..] if opened => return self.bytes().await.map(|_| items),
                    [_, ..] if !opened => {
                        return Err(self.error(Cause::Malformed { line: 1, column: 1 }));
                    }
                    _ => {
                        let mut stream = serde_json::Deserializer::from_slice(rest).into_iter();
                        match stream.next() {
                            Some(Ok(item)) => items.push(item),
                            Some(Err(error)) if !error.is_eof() => {
                                return Err(self.malformed(&error));
                            }
                            _ => break,
                        }
                        rest = &rest[stream.byte_offset()..];
                    }
                }
            }
            buffer.drain(..buffer.len() - rest.len());
        }
    }

    pub(crate) async fn bytes(&mut self) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(TIMEOUT).await? {
            body.extend(chunk);
            self.bound(&body)?;
        }
        Ok(body)
    }

    /// The next piece of the body, which must come within `patience`.
    pub(crate) async fn chunk(&mut self, patience: Duration) -> Result<Option<Vec<u8>>, Error> {
        match tokio::time::timeout(patience, self.response.chunk()).await {
            Ok(Ok(chunk)) => Ok(chunk.map(Vec::from)),
            Ok(Err(error)) => Err(self.error(error.into())),
            Err(_) => Err(self.error(Cause::Silent(patience))),
        }
    }

    pub(crate) fn bound(&self, body: &[u8]) -> Result<(), Error> {
        if body.len() > MAX_REPLY {
            return Err(self.error(Cause::TooLarge(MAX_REPLY >> 20)));
        }
        Ok(())
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, Error> {
        serde_json::from_slice(json).map_err(|error| self.malformed(&error))
    }

    /// serde's message may quote the reply, and replies hold jobs with their secrets.
    fn malformed(&self, error: &serde_json::Error) -> Error {
        self.error(Cause::Malformed {
            line: error.line(),
            column: error.column(),
        })
    }

    pub(crate) fn error(&self, cause: Cause) -> Error {
        self.context.error(cause)
    }
}

/// Go writes an empty list or map as `null`.
pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    serde::Deserialize::deserialize(deserializer).map(Option::unwrap_or_default)
}
