//! What `perch adopt` makes of a job file.
