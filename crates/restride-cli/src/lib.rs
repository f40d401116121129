//! The restride command-line tool.
