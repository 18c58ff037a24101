//! Where each release stands, in words for people.
