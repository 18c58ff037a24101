//! Traefik's API, to see what it has applied.

use reqwest::StatusCode;
use serde_json::Value;

use crate::http::{Endpoint, Error, Http, System};
use crate::model::Share;
use crate::routing::traefik::{Document, Weighted};

const TRAEFIK: System = System {
    name: "Traefik",
    root: "api",
    token_header: "",
    index_header: "",
    address_variable: "--traefik-api",
};

#[derive(Clone)]
pub(crate) struct Traefik(Http);

/// A weighted service as Traefik runs it.
pub(crate) struct Applied {
    pub(crate) share: Share,
    /// Whether any router leads to it.
    pub(crate) used: bool,
}

impl Traefik {
    /// Takes the address with or without `/api`.
    pub(crate) fn new(address: &str) -> anyhow::Result<Self> {
        let address = address
            .trim()
            .trim_end_matches('/')
            .trim_end_matches("/api");
        Ok(Self(Endpoint::plain(address).connect(&TRAEFIK)?))
    }

    pub(crate) async fn applied(&self, service: &Weighted) -> Result<Option<Applied>, Error> {
        let name = format!("{}@file", service.name);
        match self
            .0
            .get(&[&service.protocol, "services", &name])
            .json::<Value>()
            .await
        {
            Ok(service) => Ok(Some(Applied {
                share: Document::share_in(&service),
                used: service["usedBy"][0].is_string(),
            })),
            Err(error) if error.is(StatusCode::NOT_FOUND, "service not found") => Ok(None),
            Err(error) => Err(error),
        }
    }
}
