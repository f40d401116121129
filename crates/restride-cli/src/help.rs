//! The examples at the end of each command's help. A test runs them in this order.

pub(crate) const MAIN: &str = "Examples:
  restride devices
  restride reorder image.npy planar.npy --stag=nhwc --dtag=nchw --ddt=float16

`restride COMMAND --help` has more. RUST_LOG=info logs files, devices and compilations, and
RUST_LOG=debug also how each problem runs.";

pub(crate) const DEVICES: &str = "Examples:
  # Each line starts with the name that --engine takes
  restride devices";

pub(crate) const DOCTOR: &str = "Examples:
  # Attach this to a report of a fault. It names no user, host or folder.
  restride doctor --json";

pub(crate) const REORDER: &str = "Examples:
  # Channels last to blocks of 16 channels, scaled to 0..1
  restride reorder image.npy blocked.npy --stag=nhwc --dtag=nChw16c --ddt=f32 --attr-scales=dst:common:255
  # Into a safetensors file, which keeps its other tensors
  restride reorder image.npy data.safetensors:pixels --ddt=bfloat16
  # Out to raw bytes, and back
  restride reorder image.npy image.bin
  restride reorder image.bin flat.npy --sdt=uint8 --dims=16,3";

pub(crate) const CONCAT: &str = "Examples:
  # A batch of two images
  restride concat image.npy image.npy -o batch.npy --axis=0
  # Channels from two layouts and two types, as f32
  restride concat image.npy planar.npy -o six.npy --axis=1 --stag=nhwc:nchw --dtag=nhwc --ddt=f32";

pub(crate) const SPLIT: &str = "Examples:
  # Two channels and one, into the same file
  restride split image.npy -o parts.safetensors:rg parts.safetensors:b --axis=-1 --sizes=2:1";

pub(crate) const CONVERT: &str = "Examples:
  # Says what would be quantized, and which loaders would take the result
  restride convert model model-int4 --to=int4 --dry-run
  restride convert model model-fp8 --to=fp8 --exclude=o_proj
  # And back
  restride convert model-fp8 model-bf16 --to=bf16";

pub(crate) const INSPECT: &str = "Examples:
  restride inspect model-fp8
  restride inspect image.npy --json";

pub(crate) const BENCH: &str = "Examples:
  # Checks four cases against the reference
  restride bench --reorder --sdt=f32,bf16 --ddt=s8 --dtag=acdb,aBcd16b 2x17x5x5
  # Times a concat beside a plain copy
  restride bench --concat --mode=P --axis=1 256x1024:256x512";

pub(crate) const EXPLAIN: &str = "Examples:
  restride explain --reorder --dtag=acdb 8x64x32x32
  restride explain --reorder --emit=ptx -o transpose.ptx --sdt=f16 --ddt=f16 --dtag=ba 4096x4096";

pub(crate) const COMPLETIONS: &str = "Examples:
  # Save this where your shell looks, as in ~/.local/share/bash-completion/completions/restride
  restride completions bash";
