//! Traefik's side of routing.

mod labels;

pub(super) use labels::{Kind, Label, Labels, Object, is_label};
