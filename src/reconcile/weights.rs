//! A canary's share behind Fabio: the promoted instances' routes, with a weight.

use std::time::Duration;

use super::pass::Pass;
use super::registration::Subject;
use super::view::Mark;
use super::{Answer, Fact, Question};
use crate::model::{Candidacy, Check, Instance, Role, ServiceName, Share};
use crate::routing::Pool;

impl Pass<'_> {
    /// The route tags that give the canary its part of the share.
    pub(super) fn weighted_routes(
        &mut self,
        subject: &Subject,
        name: &ServiceName,
        candidacy: &Candidacy,
        checks: &[Check],
    ) -> Fact<Vec<String>> {
        let Subject { vars, owner, .. } = subject;
        let routers = &self.config.routers;
        let (split, promoted) = (
            self.ask(Question::Split(owner.job.clone())),
            self.peers(&candidacy.stable_name),
        );
        let (Fact::Known(Answer::Split(split)), Fact::Known(promoted), Fact::Known(canaries)) =
            (split, promoted, self.peers(name.as_str()))
        else {
            return Fact::Unknown;
        };

        let of_peer = |peer: &&Instance| {
            peer.owner()
                .is_some_and(|other| other.role == Role::Stable && other.is_peer_of(owner))
        };
        let model = Pool::model(promoted.iter().filter(of_peer));
        let routed = model.map_or(&[][..], |peer| &peer.tags);
        let entry = self.local.get(owner.entry_id(name).as_str());
        let present = routers.present_weights(routed, entry.map_or(&[], |entry| &entry.tags));

        let share = split.share_of(candidacy);
        self.plan
            .shares
            .extend(share.map(|share| (candidacy.stable_name.clone(), share)));
        let share = match share {
            Ok(Share::NONE) => return Fact::Known(Vec::new()),
            Ok(share) => share,
            Err(why) => {
                self.report(*vars, why.to_owned());
                return Fact::Known(present);
            }
        };
        // A canary counts itself whatever its health, so that its own flapping rewrites nothing.
        let others = canaries.iter().filter(|other| {
            other.is_passing()
                && other.candidacy().is_some_and(|theirs| {
                    theirs.deployment == candidacy.deployment
                        && theirs.stable_name == candidacy.stable_name
                })
                && other
                    .owner()
                    .is_some_and(|other| other.alloc != owner.alloc)
        });
        let passing = 1 + others.count();
        let wanted = routers.weights(routed, share, passing);

        let interval = checks
            .iter()
            .map(|check| check.interval)
            .max()
            .unwrap_or_default();
        let go = wanted == present || self.may_reweight(subject, interval);
        Fact::Known(if go { wanted } else { present })
    }

    /// Each write restarts the checks, whose first probe then comes at any time within `interval`.
    /// Changes go through at once for that long, and then wait until the checks have had their
    /// turn.
    fn may_reweight(&mut self, subject: &Subject, interval: Duration) -> bool {
        let (alloc, slot) = (subject.vars.alloc, &subject.owner.slot);
        let quiet_at = self
            .marked(alloc, Mark::Reweighted(slot.clone()))
            .map(|last| last + interval);
        match (quiet_at, self.marked(alloc, Mark::Probed(slot.clone()))) {
            (Some(quiet_at), Some(probed)) if self.now < quiet_at => {
                if self.now >= probed + interval {
                    self.wake_at(quiet_at);
                    return false;
                }
            }
            _ => self.remark(alloc, Mark::Probed(slot.clone())),
        }
        self.remark(alloc, Mark::Reweighted(slot.clone()));
        true
    }
}
