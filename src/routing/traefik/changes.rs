//! The changes to its tags that Traefik cannot take while both versions run.

use std::collections::BTreeSet;

use super::Traefik;
use super::labels::Kind;

impl Traefik {
    /// A sentence for each object that both define, differently. Each is a name with its tags.
    pub(in crate::routing) fn redefinitions(
        &self,
        old: (&str, &[String]),
        new: (&str, &[String]),
    ) -> Vec<String> {
        if !self.serves(old.1) || !self.serves(new.1) {
            return Vec::new();
        }
        let [old, new] = [old, new].map(|(name, tags)| self.labels(name, tags).linked().shared());
        let sentences = new.0.iter().filter_map(|(object, options)| {
            let before = old.0.get(object)?;
            let keys: BTreeSet<_> = before
                .keys()
                .chain(options.keys())
                .filter(|key| before.get(*key) != options.get(*key))
                .cloned()
                .collect();
            let also = if object.kind == Kind::Router {
                ""
            } else {
                ", and the routers that use it too"
            };
            (!keys.is_empty()).then(|| {
                format!(
                    "{object} differs from the live one in {}, and Traefik deletes it while both \
                     versions run; give it a new name{also}",
                    Vec::from_iter(keys).join(", ")
                )
            })
        });
        sentences.collect()
    }
}
