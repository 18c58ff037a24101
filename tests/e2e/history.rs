//! The record of releases, as the commands show it.
