//! `corelog completions`: a script that teaches a shell the commands and flags.

use clap::CommandFactory;
use clap_complete::Shell;

use super::output::{Output, PipeClosed};

/// The arguments of `corelog completions`.
#[derive(clap::Args)]
pub struct Arguments {
    shell: Shell,
}

pub fn run<Root: CommandFactory>(arguments: Arguments) -> anyhow::Result<()> {
    // The generator panics when a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Root::command(), "corelog", &mut script);
    let mut output = Output::new();
    match output.line(script.trim_ascii_end()).and_then(|()| output.flush()) {
        Err(error) if error.is::<PipeClosed>() => Ok(()),
        outcome => outcome,
    }
}
