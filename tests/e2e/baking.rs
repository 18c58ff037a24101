//! Judging a version after its promotion.
