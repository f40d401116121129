//! Removes unfinished outputs when a signal ends the command.
//!
//! A handler may do next to nothing, so a thread waits for the signal. It cancels the outputs, and
//! then lets the signal end the process as it would have, so that the shell sees why.

use std::sync::LazyLock;

use restride::{Error, ErrorKind, Result};
use restride_formats::Cancellation;

pub(crate) use self::system::end_if_received;

/// The cancellation that signals set off from now on.
pub(crate) fn cancellation() -> Result<Cancellation> {
    static WATCHING: LazyLock<std::io::Result<()>> = LazyLock::new(system::watch);
    match &*WATCHING {
        Ok(()) => Ok(Cancellation::of_process().clone()),
        Err(error) => Err(Error::new(
            ErrorKind::Io,
            "signals",
            format!("cannot be watched: {error}"),
            "raise the limits on open files and threads",
        )),
    }
}

#[cfg(unix)]
mod system {
    use std::ffi::c_int;
    use std::io;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::{Arc, LazyLock};

    use signal_hook::consts::signal::*;
    use signal_hook::iterator::Signals;

    /// What terminals, job schedulers and resource limits end a process with.
    const ENDING: [c_int; 9] =
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ];

    /// The number of the signal that has come, or else 0.
    static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

    pub(super) fn watch() -> io::Result<()> {
        let watched =
            Vec::from_iter(ENDING.into_iter().filter(|&signal| has_default_action(signal)));
        for &signal in &watched {
            signal_hook::flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
        }
        let mut signals = Signals::new(watched)?;
        // A signal that came before `Signals` existed has only set the flag.
        end_if_received();
        std::thread::Builder::new().spawn(move || signals.forever().for_each(end))?;
        Ok(())
    }

    /// A signal that is ignored, as `nohup` does with SIGHUP, has to stay so.
    fn has_default_action(signal: c_int) -> bool {
        // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills it.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_DFL
        }
    }

    /// Ends the process if a signal has come. The main thread calls this before it exits, since it
    /// may get there before the waiting thread does.
    pub(crate) fn end_if_received() {
        match RECEIVED.load(Ordering::SeqCst) {
            0 => {}
            signal => end(signal as c_int),
        }
    }

    fn end(signal: c_int) {
        super::Cancellation::of_process().cancel();
        // This returns only for a signal that it does not know.
        let _ = signal_hook::low_level::emulate_default_handler(signal);
        std::process::exit(128 + signal);
    }
}

#[cfg(windows)]
mod system {
    use super::Cancellation;

    /// The status with which Windows ends a process on Ctrl-C.
    const STATUS_CONTROL_C_EXIT: i32 = 0xC000_013A_u32 as i32;

    pub(super) fn watch() -> std::io::Result<()> {
        let handled = ctrlc::set_handler(|| {
            Cancellation::of_process().cancel();
            end_if_received();
        });
        handled.map_err(std::io::Error::other)
    }

    /// Ends the process if Ctrl-C has been pressed.
    pub(crate) fn end_if_received() {
        if Cancellation::of_process().check().is_err() {
            std::process::exit(STATUS_CONTROL_C_EXIT);
        }
    }
}
