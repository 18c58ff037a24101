//! Shares of routes that name no service of perch's.
