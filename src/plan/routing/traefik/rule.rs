//! As much of Traefik's rule language as it takes to tell that two rules never match alike.

use std::collections::BTreeSet;

/// The hosts to which `rule` is confined; `None` if it may match any.
pub(super) fn hosts(rule: &str) -> Option<BTreeSet<String>> {
    let rule = rule.trim();
    if let alternatives @ [_, _, ..] = &split(rule, "||")[..] {
        let each = alternatives.iter().map(|rule| hosts(rule));
        return Some(
            each.collect::<Option<Vec<_>>>()?
                .into_iter()
                .flatten()
                .collect(),
        );
    }
    if let conditions @ [_, _, ..] = &split(rule, "&&")[..] {
        return conditions.iter().find_map(|rule| hosts(rule));
    }
    let (matcher, inside) = rule.strip_suffix(')')?.split_once('(')?;
    match &*matcher.trim().to_ascii_lowercase() {
        "" => hosts(inside),
        "host" | "hostsni" => {
            let host = |quoted: &str| {
                let host = quoted.trim().trim_matches(['`', '"']).trim_end_matches('.');
                (!host.contains(['*', '\\'])).then(|| host.to_ascii_lowercase())
            };
            split(inside, ",").into_iter().map(host).collect()
        }
        _ => None,
    }
}

/// The parts between the `separator`s that are outside all quotes and parentheses.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    let (mut depth, mut quote, mut escaped) = (0, None, false);
    for (position, c) in text.char_indices() {
        match (quote, c) {
            _ if std::mem::take(&mut escaped) => {}
            (Some('"'), '\\') => escaped = true,
            (Some(open), _) => quote = Some(open).filter(|&open| open != c),
            (None, '`' | '"') => quote = Some(c),
            (None, '(') => depth += 1,
            (None, ')') => depth -= 1,
            _ if depth == 0 && position >= start && text[position..].starts_with(separator) => {
                parts.push(&text[start..position]);
                start = position + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_confined_to_hosts_only_if_every_way_through_it_is() {
        for (rule, expected) in [
            ("Host(`A.test`)", Some("a.test")),
            ("Host(`a`, \"b\")", Some("a b")),
            ("PathPrefix(`/||`) && (Host(`a`) || Host(`b`))", Some("a b")),
            ("Host(`a`) && Path(`/)`) || hostsni(`b`)", Some("a b")),
            ("Host(`a`) || Path(`/`)", None),
            ("!Host(`a`)", None),
            ("!(Host(`a`)) && Path(`/`)", None),
            ("HostSNI(`*`)", None),
            ("HostRegexp(`a`)", None),
            ("Header(\"a\\\"\", `&& Host(`)", None),
            ("|||", None),
        ] {
            let found = hosts(rule).map(|hosts| Vec::from_iter(hosts).join(" "));
            assert_eq!(found.as_deref(), expected, "{rule}");
        }
    }
}
