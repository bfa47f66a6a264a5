//! The files that a long run writes at its end.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Fails now, and not after the run, if one of `outputs` cannot be written or is among the `inputs`.
pub fn check<'a>(
    outputs: impl IntoIterator<Item = &'a PathBuf>,
    inputs: &[&PathBuf],
) -> Result<()> {
    for path in outputs {
        let existing = fs::canonicalize(path).ok();
        let is_input =
            inputs.iter().any(|it| existing.is_some() && fs::canonicalize(it).ok() == existing);
        ensure!(
            !is_input,
            "that would overwrite {}, which is being read; name another file",
            path.display()
        );
        fs::File::options()
            .append(true)
            .create(true)
            .open(path)
            .with_context(|| unwritable(path))?;
        if existing.is_none() {
            fs::remove_file(path).with_context(|| unwritable(path))?;
        }
    }
    Ok(())
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, contents).with_context(|| unwritable(path))
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
