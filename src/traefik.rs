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
    pub(crate) has_canaries: bool,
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
        let Some(parent) = self.service(&service.protocol, &service.name).await? else {
            return Ok(None);
        };
        let mut has_canaries = false;
        for child in service.child_names() {
            let child = self.service(&service.protocol, &child).await?;
            has_canaries |= child.is_some_and(|child| child["loadBalancer"].is_object());
        }
        Ok(Some(Applied {
            share: Document::share_in(&parent),
            used: parent["usedBy"][0].is_string(),
            has_canaries,
        }))
    }

    async fn service(&self, protocol: &str, name: &str) -> Result<Option<Value>, Error> {
        match self
            .0
            .get(&[protocol, "services", &format!("{name}@file")])
            .json()
            .await
        {
            Err(error) if error.is(StatusCode::NOT_FOUND, "service not found") => Ok(None),
            service => service.map(Some),
        }
    }
}
