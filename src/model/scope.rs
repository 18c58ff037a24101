//! Which namespaces an agent serves, and which names each of them may use.

use std::fmt;
use std::str::FromStr;

use super::{BadSetting, ServiceName};

#[derive(Clone, Debug)]
pub(crate) struct Scope(pub(crate) Vec<Grant>);

impl Scope {
    pub(crate) fn all() -> Self {
        Self(vec![Grant {
            namespace: "*".into(),
            prefix: String::new(),
        }])
    }

    /// The namespaces that are served by name.
    pub(crate) fn named(&self) -> Vec<&str> {
        self.0
            .iter()
            .map(|grant| &*grant.namespace)
            .filter(|&name| name != "*")
            .collect()
    }

    pub(crate) fn serves(&self, namespace: &str) -> bool {
        self.prefixes(namespace).next().is_some()
    }

    pub(crate) fn permit(&self, namespace: &str, name: &ServiceName) -> Result<(), BadSetting> {
        let lowercase = name.as_str().to_ascii_lowercase();
        if self.prefixes(namespace).any(|p| lowercase.starts_with(p)) {
            return Ok(());
        }
        let prefixes: Vec<_> = self.prefixes(namespace).map(|p| format!("{p:?}")).collect();
        Err(BadSetting(format!(
            "the name \"{name}\" is not open to namespace {namespace}, whose names must start \
             with {}",
            prefixes.join(" or ")
        )))
    }

    /// Grants that name a namespace replace the wildcard's for it, so `*` cannot undo a prefix.
    fn prefixes(&self, namespace: &str) -> impl Iterator<Item = &str> {
        let named = self.0.iter().any(|grant| grant.namespace == namespace);
        let key = if named { namespace } else { "*" };
        let grants = self.0.iter().filter(move |grant| grant.namespace == key);
        grants.map(|grant| grant.prefix.as_str())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Grant { namespace, prefix }) in self.0.iter().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            let equals = if prefix.is_empty() { "" } else { "=" };
            write!(f, "{comma}{namespace}{equals}{prefix}")?;
        }
        Ok(())
    }
}

/// `NAMESPACE` or `NAMESPACE=PREFIX`.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    namespace: String,
    prefix: String,
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word =
            |s: &str| !s.is_empty() && s.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let (namespace, prefix) = match text.split_once('=') {
            Some((namespace, prefix)) => (namespace.trim(), Some(prefix.trim())),
            None => (text.trim(), None),
        };
        if (namespace != "*" && !word(namespace)) || prefix.is_some_and(|prefix| !word(prefix)) {
            return Err(
                "expected NAMESPACE, NAMESPACE=PREFIX or *, in letters, digits and dashes".into(),
            );
        }
        Ok(Self {
            namespace: namespace.to_owned(),
            prefix: prefix.unwrap_or_default().to_ascii_lowercase(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(text: &str) -> Scope {
        Scope(
            text.split(',')
                .map(|grant| grant.parse().unwrap())
                .collect(),
        )
    }

    fn permits(scope: &Scope, namespace: &str, name: &str) -> bool {
        scope
            .permit(namespace, &ServiceName::new(name, "").unwrap())
            .is_ok()
    }

    #[test]
    fn the_wildcard_does_not_undo_a_prefix() {
        let scope = scope("*, shop = Shop-");
        assert!(permits(&scope, "other", "web"));
        assert!(permits(&scope, "shop", "SHOP-web"));
        assert!(!permits(&scope, "shop", "web"));
        assert_eq!(scope.to_string(), "*,shop=shop-");
    }

    #[test]
    fn only_listed_namespaces_are_served() {
        assert!(scope("default").serves("default"));
        assert!(!scope("default").serves("shop"));
    }

    #[test]
    fn an_empty_prefix_is_refused_rather_than_read_as_no_limit() {
        assert!("shop=".parse::<Grant>().is_err());
    }
}
