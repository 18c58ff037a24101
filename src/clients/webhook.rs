//! A URL that takes JSON. It is often the secret itself, so no error names it.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;
use url::Url;

use crate::clients::http::{self, Cause, TlsOptions};

pub(crate) async fn post(url: &Url, headers: HeaderMap, body: &Value) -> anyhow::Result<()> {
    let mut url = url.clone();
    let builder = http::client_builder().timeout(Duration::from_secs(5));
    let client = TlsOptions::default().apply(builder, &mut url)?.build()?;
    let request = client.post(url).headers(headers).json(body);
    let status = request.send().await.map_err(Cause::from)?.status();
    anyhow::ensure!(status.is_success(), "it answered {status}");
    Ok(())
}
