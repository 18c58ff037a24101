//! Jobs whose ports, checks and names were not written with perch in mind.
