//! Reorder, convert, quantize and concatenate tensors at the speed of a copy.
