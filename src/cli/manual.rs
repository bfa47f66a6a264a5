//! `corelog manual`: the manual pages that the packages install.

use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

/// The arguments of `corelog manual`.
#[derive(clap::Args)]
pub struct Arguments {
    /// A directory, such as /usr/local/share/man/man1
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn run<Root: CommandFactory>(Arguments { directory }: Arguments) -> anyhow::Result<()> {
    std::fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(Root::command(), &directory))
        .with_context(|| format!("cannot write the pages in {}", directory.display()))
}
