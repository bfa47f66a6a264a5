//! A file system of the test's own on a loop device, whose power can be cut.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{scratch_directory, wait_for};

pub struct Volume {
    device: PathBuf,
    pub mount: PathBuf,
    _image: TempDir,
}

fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(format!("{command:?}: {}", text(&output.stderr))),
    }
}

impl Volume {
    /// Makes a file system and mounts it. If that cannot be done, the test fails where `CI` is set,
    /// and elsewhere says that it is skipped.
    pub fn new(kind: &str, sector_bytes: u32, mebibytes: u64, mount: &Path) -> Option<Self> {
        let skip = |cause| {
            assert!(std::env::var_os("CI").is_none(), "the volume cannot be set up: {cause}");
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            // Written directly, because the test runner hides what a passing test prints.
            let line = format!("SKIPPED {test}: it needs root and a loop device: {cause}\n");
            std::io::stderr().write_all(line.as_bytes()).unwrap();
        };
        Self::try_new(kind, sector_bytes, mebibytes, mount).map_err(skip).ok()
    }

    fn try_new(
        kind: &str,
        sector_bytes: u32,
        mebibytes: u64,
        mount: &Path,
    ) -> Result<Self, String> {
        let directory = scratch_directory();
        let image = directory.path().join("image");
        File::create(&image).unwrap().set_len(mebibytes << 20).unwrap();
        let sector = format!("--sector-size={sector_bytes}");
        let device = run(Command::new("losetup").args(["--find", "--show", &sector]).arg(&image))?;
        let volume = Self { device: device.into(), mount: mount.to_owned(), _image: directory };
        let no_root_reserve: &[_] = if kind == "ext4" { &["-m", "0", "-b", "4096"] } else { &[] };
        run(Command::new(format!("mkfs.{kind}"))
            .arg("-q")
            .args(no_root_reserve)
            .arg(&volume.device))?;
        fs::create_dir_all(mount).unwrap();
        run(Command::new("mount").arg(&volume.device).arg(mount))?;
        Ok(volume)
    }

    pub fn cut_power(&self) {
        corelog::io::power_cut::cut_power(&self.mount, &self.device).unwrap();
    }

    /// The kernel closes a dead process's ring, and so its files, a moment after it has gone.
    pub fn unmount(&self) {
        wait_for("the unmount", || run(Command::new("umount").arg(&self.mount)).ok());
    }

    pub fn mount(&self) {
        run(Command::new("mount").arg(&self.device).arg(&self.mount)).unwrap();
    }

    pub fn available_bytes(&self) -> u64 {
        let report = run(Command::new("df").args(["--output=avail", "-B1"]).arg(&self.mount));
        report.unwrap().lines().last().unwrap().trim().parse().unwrap()
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // The first fails if it is not mounted.
        let _ = run(Command::new("umount").arg("--lazy").arg(&self.mount));
        let _ = run(Command::new("losetup").arg("--detach").arg(&self.device));
    }
}

/// Runs a test that needs a volume where no program to make one can be found.
#[test]
fn a_test_without_its_volume_fails_in_ci_and_is_visibly_skipped_elsewhere() {
    let attempt = |in_ci: bool| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "faults::power::nothing_is_lost_on_ext4"]);
        command.env("PATH", "/nonexistent").env_remove("CI").envs(in_ci.then_some(("CI", "1")));
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stderr).contains("SKIPPED"))
    };
    assert_eq!([attempt(true), attempt(false)], [(false, false), (true, true)]);
}
