//! A node's own disk: an ext4 image on a loop device. Mounting one needs root.
//!
//! Killing a process proves nothing about `fsync`, since the kernel still has its writes. But the image receives
//! only what the file system has written out, so a copy of it is what a power cut would leave.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::process::execute;

const BYTES: u64 = 192 << 20;

pub struct Disk {
    image: PathBuf,
    folder: PathBuf,
}

impl Disk {
    /// Makes an image beside the folder, and mounts it there.
    pub fn create(folder: &Path) -> Result<Disk> {
        let disk = Disk { image: folder.with_extension("image"), folder: folder.into() };
        fs::create_dir_all(folder)?;
        File::create(&disk.image)?.set_len(BYTES)?;
        execute(
            Command::new("mkfs.ext4")
                .args(["-q", "-m", "0", "-b", "4096", "-E", "lazy_itable_init=0"])
                .arg(&disk.image),
        )?;
        disk.mount("loop,commit=300")?;
        Ok(disk)
    }

    /// With its node dead, throws away all that was not synced. Says whether a write made just before is gone.
    pub fn cut_power(&self) -> Result<bool> {
        let (copy, canary) = (self.image.with_extension("copy"), self.folder.join("canary"));
        fs::write(&canary, "never synced")?;
        // A copy made while the kernel was writing out would be a state that no power cut can leave.
        loop {
            let written = fs::metadata(&self.image)?.modified()?;
            execute(Command::new("cp").arg("--sparse=always").arg(&self.image).arg(&copy))?;
            if fs::metadata(&self.image)?.modified()? == written {
                break;
            }
        }
        fs::rename(copy, &self.image)?;
        self.remount()?;
        Ok(fs::remove_file(canary).is_err())
    }

    /// While it is frozen, every write waits.
    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        execute(
            Command::new("fsfreeze").arg(if frozen { "--freeze" } else { "--unfreeze" }).arg(&self.folder),
        )
    }

    /// Every write fails from now until it is mounted again.
    pub fn fail(&self) -> Result<()> {
        self.mount("remount,abort")
    }

    /// Takes all the free space, and gives the file that holds it.
    pub fn fill(&self) -> Result<PathBuf> {
        let path = self.folder.join("filler");
        let mut filler = File::options().create(true).append(true).open(&path)?;
        let free = rustix::fs::fstatvfs(&filler).map(|disk| disk.f_bavail * disk.f_frsize)?;
        // The node writes too, so even this may find the disk full.
        let _ = rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::empty(), 0, free);
        while filler.write_all(&[0; 4096]).is_ok() {}
        Ok(path)
    }

    pub fn remount(&self) -> Result<()> {
        self.unmount()?;
        self.mount("loop,commit=300")
    }

    fn mount(&self, options: &str) -> Result<()> {
        execute(Command::new("mount").args(["-o", options]).arg(&self.image).arg(&self.folder))
    }

    /// Lazily, since a program that is being started holds a copy of every open file for a moment.
    fn unmount(&self) -> Result<()> {
        execute(Command::new("umount").arg("--lazy").arg(&self.folder))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.set_frozen(false);
        let _ = self.unmount();
    }
}
