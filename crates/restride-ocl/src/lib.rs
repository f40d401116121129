//! The OpenCL runtime of restride.
