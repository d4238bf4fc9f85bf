//! Has the kernel kill a command's process group when its supervisor dies, for when the worker has died too and no
//! process is left to do it.
//!
//! When one end of a pipe closes, the kernel signals whoever owns the other, if that is in asynchronous mode. The
//! supervisor alone holds both ends of a pipe that the command's group owns, so it is no matter which closes first.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;

/// Linux's, which `libc` does not give for every target.
const F_SETSIG: libc::c_int = 10;

/// It goes off when it is dropped, or its process dies.
pub(super) struct Tripwire(PipeReader, PipeWriter);

impl Tripwire {
    pub fn new() -> io::Result<Tripwire> {
        io::pipe().map(|(reader, writer)| Tripwire(reader, writer))
    }

    /// A function that aims it at the calling process's group. It allocates nothing, so it may run after a fork.
    pub fn aiming(&self) -> impl Fn() -> io::Result<()> + use<> {
        let ends = [self.0.as_raw_fd(), self.1.as_raw_fd()];
        move || {
            let group = rustix::process::getpgrp().as_raw_pid();
            let settings =
                [(libc::F_SETOWN, -group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
            for (end, (command, value)) in
                ends.into_iter().flat_map(|end| settings.map(|setting| (end, setting)))
            {
                // SAFETY: each of these commands takes an integer, and touches no memory.
                if unsafe { libc::fcntl(end, command, value) } == -1 {
                    return Err(io::Error::last_os_error());
                }
            }
            Ok(())
        }
    }
}
