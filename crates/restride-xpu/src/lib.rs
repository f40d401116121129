//! Engines, streams, buffers and kernels, whatever the driver.
