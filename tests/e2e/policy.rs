//! A job's release policy.
