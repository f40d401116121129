//! One conformance suite for all of restride's engines.
