//! Reads and writes tensors as .npy, safetensors and raw files.
