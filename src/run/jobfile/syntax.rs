//! Parsing an HCL file that may hold secrets.

use anyhow::anyhow;
use hcl_edit::structure::Body;

use crate::model::file_limits::check_hcl;

/// Unlike the parser's own message, the error does not quote the line.
pub(crate) fn parse_hcl(text: &str) -> anyhow::Result<Body> {
    check_hcl(text)?;
    format!("{text}\n").parse::<Body>().map_err(|error| {
        let (number, hint) = (error.location().line(), invisible_cause(error.line()));
        anyhow!("line {number}: {}{hint}", error.message())
    })
}

/// What is wrong with a line that looks right in an editor.
fn invisible_cause(line: &str) -> &'static str {
    if line.contains("<<") && line.ends_with([' ', '\t']) {
        "; remove the spaces after the word that opens the heredoc"
    } else if line.contains('\u{a0}') {
        "; the line has a no-break space, so type its spaces again"
    } else {
        ""
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_that_cannot_be_seen_is_named() {
        for (text, cause) in [
            ("a = 1\nb = <<-END \nc\nEND", "spaces after the word"),
            ("a = 1\nb\u{a0}= 2", "no-break space"),
        ] {
            let error = parse_hcl(text).unwrap_err().to_string();
            assert!(
                error.starts_with("line 2") && error.contains(cause),
                "{error}"
            );
        }
    }
}
