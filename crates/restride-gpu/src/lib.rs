//! Reorder, concat and split for any GPU.
