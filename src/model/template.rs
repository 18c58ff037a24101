//! Nomad's `${...}` syntax.

/// Replaces each variable with what `lookup` gives for it. Values are not expanded again.
pub(crate) fn expand<E>(
    template: &str,
    lookup: impl Fn(&str) -> Result<String, E>,
) -> Result<String, E> {
    let mut text = String::with_capacity(template.len());
    let mut rest = template;
    while let Some((literal, variable, after)) = split(rest) {
        text.push_str(literal);
        text.push_str(&lookup(variable)?);
        rest = after;
    }
    Ok(text + rest)
}

/// Whether some values of its variables would turn `template` into `text`.
pub(crate) fn matches(template: &str, text: &str) -> bool {
    let Some((prefix, _, mut rest)) = split(template) else {
        return template == text;
    };
    let Some(mut text) = text.strip_prefix(prefix) else {
        return false;
    };
    // Taking each literal at its earliest place leaves the most room for the later ones.
    while let Some((literal, _, after)) = split(rest) {
        let Some((_, remainder)) = text.split_once(literal) else {
            return false;
        };
        (text, rest) = (remainder, after);
    }
    text.ends_with(rest)
}

/// The text before the first variable, its name, and the text after it. As in Nomad, `${` that
/// opens no well-formed name is plain text.
fn split(template: &str) -> Option<(&str, &str, &str)> {
    template.match_indices("${").find_map(|(start, _)| {
        let inside = &template[start + 2..];
        let end = inside.find(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c))?;
        let after = inside[end..].strip_prefix('}')?;
        (end > 0).then(|| (&template[..start], &inside[..end], after))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shout(template: &str) -> String {
        expand(template, |name| Ok::<_, ()>(name.to_uppercase())).unwrap()
    }

    #[test]
    fn only_well_formed_variables_are_expanded() {
        assert_eq!(shout("a-${b}-${c.d}"), "a-B-C.D");
        assert_eq!(
            shout("${} ${a b} $a ${x${y} ${é} ${z"),
            "${} ${a b} $a ${xY ${é} ${z"
        );
    }

    #[test]
    fn a_value_that_looks_like_a_variable_stays_text() {
        assert_eq!(
            expand("${a}", |_| Ok::<_, ()>("${a}".into())),
            Ok("${a}".into())
        );
    }

    #[test]
    fn variables_match_any_text_and_literals_only_themselves() {
        assert!(matches("v=${a}-${b}!", "v=1-2-3!"));
        assert!(matches("${a}", ""));
        assert!(!matches("v=${a}", "w=1"));
        assert!(!matches("ab${x}ba", "aba"));
        assert!(!matches("live", "live-canary"));
    }
}
