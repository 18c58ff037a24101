//! Releases that the controller runs.
