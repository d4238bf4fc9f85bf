//! What differs when a person is at a terminal.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;

use rustix::fs::{Mode, OFlags};
use serde_json::json;

use crate::harness::{Desk, assert_has, column};

unsafe extern "C" {
    safe fn unlockpt(master: c_int) -> c_int;
    fn ptsname_r(master: c_int, name: *mut c_char, length: usize) -> c_int;
}

/// Runs `schedctl` on a new terminal at which `typed` has been typed. Gives its success and the screen's bytes.
fn at_terminal(desk: &Desk, arguments: &str, typed: &str) -> (bool, String) {
    let open = |path: &CStr| {
        File::from(
            rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap(),
        )
    };
    let (mut master, mut name) = (open(c"/dev/ptmx"), [0_u8; 64]);
    assert_eq!(unlockpt(master.as_raw_fd()), 0);
    // SAFETY: the length is that of the buffer.
    assert_eq!(unsafe { ptsname_r(master.as_raw_fd(), name.as_mut_ptr().cast(), name.len()) }, 0);
    let terminal = || open(CStr::from_bytes_until_nul(&name).unwrap());
    let mut child =
        desk.schedctl(arguments).stdin(terminal()).stdout(terminal()).stderr(terminal()).spawn().unwrap();
    master.write_all(typed.as_bytes()).unwrap();
    let mut screen = Vec::new();
    // Reading ends with an error once the other side has closed.
    _ = master.read_to_end(&mut screen);
    (child.wait().unwrap().success(), String::from_utf8(screen).unwrap())
}

#[test]
fn a_person_is_asked_before_a_deletion_and_sees_colour() {
    let desk =
        Desk::with_cluster(1, "jobs: [{name: a, handler: h}, {name: b, handler: h}, {name: c, handler: h}]");
    let names = || column(&desk.json("job list"), "name");
    assert!(at_terminal(&desk, "job list", "").1.contains('\x1b') && !desk.ok("job list").contains('\x1b'));

    desk.write("fewer.yaml", "jobs: [{name: c, handler: h}]");
    for (command, shown) in [("job delete a", "Delete a"), ("apply -f fewer.yaml --prune", "- job b")] {
        let (succeeded, screen) = at_terminal(&desk, command, "\n");
        assert!(!succeeded);
        assert_has(&screen, &[shown, "[y/N]", "nothing was changed"]);
    }
    assert_eq!(names(), json!(["a", "b", "c"]));
    assert!(at_terminal(&desk, "job delete a", "y\n").0);
    assert!(at_terminal(&desk, "job delete b --yes", "n\n").0);
    assert_eq!(names(), json!(["c"]));
}
