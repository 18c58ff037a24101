//! Running what an analysis file asks for.

use std::process::Stdio;
use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::analysis::{Command, Query, Scene, Webhook};
use crate::http::Cause;
use crate::judge::Finding;
use crate::prometheus::Prometheus;

/// `EX_TEMPFAIL`: the gate is closed for now.
const NOT_YET: i32 = 75;

impl Query {
    pub(super) async fn judge(&self, prometheus: &Prometheus, scene: &Scene) -> Finding {
        let series = async { anyhow::Ok(prometheus.query(&self.promql(scene)?).await?) };
        let finding = match series.await {
            Ok(series) => {
                let values = series
                    .iter()
                    .flat_map(|series| &series.points)
                    .map(|&(_, value)| self.weigh(value));
                values
                    .max()
                    .unwrap_or_else(|| Finding::Lacking("its result is empty".into()))
            }
            Err(error) => Finding::Lacking(format!("{error:#}")),
        };
        finding.about(&format!("query {:?}", self.name))
    }

    fn weigh(&self, value: f64) -> Finding {
        match (self.min, self.max) {
            // What a division by no traffic gives.
            _ if !value.is_finite() => Finding::Lacking(format!("it gives {value}")),
            (Some(min), _) if value < min => {
                Finding::Fail(format!("{value} is below the min of {min}"))
            }
            (_, Some(max)) if value > max => {
                Finding::Fail(format!("{value} is above the max of {max}"))
            }
            _ => Finding::Pass,
        }
    }
}

impl Command {
    pub(super) async fn judge(&self, scene: &Scene) -> Finding {
        let run = async {
            let args = self.args(scene)?;
            let mut command = tokio::process::Command::new(args.first().map_or("", String::as_str));
            command
                .args(args.iter().skip(1))
                .stdin(Stdio::null())
                .kill_on_drop(true);
            command.envs(
                scene
                    .plain()
                    .map(|(name, value)| (format!("PERCH_{}", name.to_uppercase()), value)),
            );
            anyhow::Ok(command.output().await?)
        };
        let finding = match tokio::time::timeout(self.timeout, run).await {
            Err(_) => Finding::Lacking(format!(
                "it did not end within {}",
                humantime::format_duration(self.timeout)
            )),
            Ok(Err(error)) => Finding::Lacking(format!("it cannot be run: {error:#}")),
            Ok(Ok(output)) => {
                let said = [output.stdout, output.stderr].concat();
                let said = String::from_utf8_lossy(&said);
                let last = said
                    .trim_end()
                    .lines()
                    .last()
                    .map(|line| format!(": {}", line.chars().take(300).collect::<String>()));
                match output.status.code() {
                    Some(0) => Finding::Pass,
                    Some(NOT_YET) | None => {
                        Finding::Lacking(format!("it has not decided{}", last.unwrap_or_default()))
                    }
                    Some(code) => {
                        Finding::Fail(format!("it exited with {code}{}", last.unwrap_or_default()))
                    }
                }
            }
        };
        finding.about(&format!("command {:?}", self.name))
    }
}

impl Webhook {
    /// The error does not name the URL, which is often the secret.
    pub(super) async fn post(&self, event: &Value) -> anyhow::Result<()> {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| anyhow::Ok((name.parse()?, value.parse()?)));
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(5))
            .build()?;
        let request = client
            .post(self.url.clone())
            .headers(headers.collect::<anyhow::Result<HeaderMap>>()?)
            .json(event);
        let status = request.send().await.map_err(Cause::from)?.status();
        anyhow::ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }
}
