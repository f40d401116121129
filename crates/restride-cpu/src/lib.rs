//! Runs a restride plan on the host's threads.
