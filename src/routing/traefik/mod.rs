//! Traefik's side of routing: its tags, and the file of weighted services.

mod document;
mod file;
mod labels;
mod options;
mod preview;
mod services;
#[cfg(test)]
mod tests;

pub(crate) use document::Document;
pub(crate) use file::{Dialect, render};
pub(super) use labels::{Kind, Label, Labels, Object, is_label};
pub(crate) use options::Version;
pub(crate) use services::Weighted;
pub(super) use services::servers;
