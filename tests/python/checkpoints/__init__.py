"""Checks `restride convert` against transformers and compressed-tensors."""
