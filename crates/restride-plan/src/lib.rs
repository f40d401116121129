//! Validates a reorder, concat or split and reduces it to a plan.
