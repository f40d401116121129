//! The program under test.

/// The `restride` that cargo built, or the one that `RESTRIDE_COMMAND` names, such as a script that
/// runs it in an emulator.
pub(crate) fn restride() -> std::ffi::OsString {
    std::env::var_os("RESTRIDE_COMMAND").unwrap_or_else(|| env!("CARGO_BIN_EXE_restride").into())
}
