//! The controller as it is shipped.
