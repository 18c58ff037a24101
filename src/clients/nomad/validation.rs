//! Asking Nomad whether it would take a job.

use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::{JobBody, Nomad};
use crate::clients::http::{Error, null_as_default};
use crate::model::JobRef;

pub(crate) struct Validation {
    pub(crate) errors: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

impl Nomad {
    /// Unlike a plan, this needs only `read-job`.
    pub(crate) async fn validate(&self, job: &JobRef, body: &JobBody) -> Result<Validation, Error> {
        #[derive(Deserialize, Default)]
        #[serde(rename_all = "PascalCase", default)]
        struct Wire {
            #[serde(deserialize_with = "null_as_default")]
            validation_errors: Vec<String>,
            warnings: String,
        }
        // This endpoint takes the namespace from the job, and ignores the query's.
        let mut json = body.json.clone();
        json["Namespace"] = json!(job.namespace);
        let request = self
            .request(Method::POST, &["validate", "job"])
            .body(&json!({ "Job": json }))
            .needs(format!("read-job in namespace {}", job.namespace));
        let reply = match request.json::<Wire>().await {
            // Nomad completes a job before it validates it, and a fault found then fails the call.
            Err(error) if error.is(StatusCode::INTERNAL_SERVER_ERROR, "job mutator") => Wire {
                validation_errors: vec![error.message().to_owned()],
                ..Wire::default()
            },
            reply => reply?,
        };
        let errors = reply.validation_errors.iter();
        Ok(Validation {
            errors: errors.flat_map(|error| findings(error)).collect(),
            warnings: findings(&reply.warnings),
        })
    }
}

/// Turns one of Nomad's nested lists into a line for each item, led by the items that it is in.
///
/// A list opens with a count such as `2 errors occurred:`, and its items start with `* `. Their
/// indentation does not show the depth, so the counts do.
pub(super) fn findings(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    // The lead of each open list, and how many of its items are still to come.
    let mut lists: Vec<(String, usize)> = Vec::new();
    for item in items(text) {
        while lists.pop_if(|(_, left)| *left == 0).is_some() {}
        let lead = lists.last_mut().map_or_else(String::new, |(lead, left)| {
            *left -= 1;
            lead.clone()
        });
        match opening(&item) {
            Some((words, count)) => lists.push((lead + words, count)),
            None => found.push(lead + &item),
        }
    }
    found
}

fn items(text: &str) -> Vec<String> {
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let one_line = |item: &str| item.split_whitespace().collect::<Vec<_>>().join(" ");
    let items: Vec<_> = lines.join("\n").split("\n* ").map(one_line).collect();
    items.into_iter().filter(|item| !item.is_empty()).collect()
}

/// The words before the count, and the count, if `item` opens a list.
fn opening(item: &str) -> Option<(&str, usize)> {
    let endings = [
        " error occurred:",
        " errors occurred:",
        " warning:",
        " warnings:",
        " warning(s):",
    ];
    let rest = endings.iter().find_map(|end| item.strip_suffix(end))?;
    let words = rest.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((words, rest[words.len()..].parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_lists_become_one_line_for_each_cause() {
        let text = "3 errors occurred:\n\t* no datacenter\n\t* Group a failed: 2 errors \
                    occurred:\n\t* Task t failed: 1 error occurred:\n\t* no driver\n\n\n\t* bad \
                    count\n\n\n\t* a text\nof two lines\n\n";
        assert_eq!(
            findings(text),
            [
                "no datacenter",
                "Group a failed: Task t failed: no driver",
                "Group a failed: bad count",
                "a text of two lines",
            ]
        );
        assert_eq!(findings("1 warning:\n\n* old field"), ["old field"]);
        assert_eq!(findings("no list"), ["no list"]);
        assert_eq!(findings(""), [""; 0]);
    }
}
