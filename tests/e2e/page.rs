//! The controller's page.
