//! Checks and times restride on cases in benchdnn's syntax.
