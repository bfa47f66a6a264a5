//! `corelog cluster dev`. The nodes are processes, so that a fail-over can be tried by killing one.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::cli::output::warn;
use crate::io::process;

const NODES: u16 = 3;
const POLL: Duration = Duration::from_millis(20);
/// Long enough to see the cluster without the node.
const RESTART_DELAY: Duration = Duration::from_secs(5);

/// The arguments of `corelog cluster dev`.
#[derive(clap::Args)]
pub struct Arguments {
    /// Where the nodes keep their data, each in a directory of its own
    #[arg(long = "data-dir", value_name = "DIR", default_value = "corelog-cluster")]
    data_dir: PathBuf,
    /// The first of six ports in a row: three for clients, then three for the nodes. 0 picks free ones
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(..=65530))]
    port: u16,
    /// Change one setting on every node; repeat it for more
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

struct Node {
    id: usize,
    command: Command,
    process: Child,
    /// It ends when the node listens, with whether it does.
    listening: Option<JoinHandle<bool>>,
    ended: Option<Instant>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let addresses = addresses(arguments.port)?;
    let (clients, peers) = addresses.split_at(NODES.into());
    let voters: Vec<_> =
        peers.iter().zip(1..).map(|(address, id)| format!("{id}@{address}")).collect();
    let start = |(listen, id)| Node::start(id, command(&arguments, id, listen, &voters.join(","))?);
    let mut nodes =
        clients.iter().map(String::as_str).zip(1..).map(start).collect::<Result<Vec<_>>>()?;

    while !stop.load(Relaxed) && nodes.iter().any(|node| node.listening.is_some()) {
        for node in &mut nodes {
            let finished = node.listening.take_if(|thread| thread.is_finished());
            if finished.is_some_and(|thread| thread.join().ok() != Some(true)) {
                bail!("node {} did not start; the reason is above", node.id);
            }
        }
        std::thread::sleep(POLL);
    }
    if !stop.load(Relaxed) {
        say(&format!(
            "corelog is listening on {} (three nodes; topics get three replicas)",
            clients.join(",")
        ));
        nodes.iter().for_each(Node::announce);
    }
    while !stop.load(Relaxed) {
        nodes.iter_mut().try_for_each(Node::revive)?;
        std::thread::sleep(POLL);
    }
    nodes.iter_mut().for_each(|node| process::terminate(&mut node.process));
    nodes.iter_mut().try_for_each(|node| Ok(node.process.wait().map(|_| ())?))
}

fn addresses(first: u16) -> Result<Vec<String>> {
    if first > 0 {
        return Ok((0..2 * NODES).map(|step| format!("127.0.0.1:{}", first + step)).collect());
    }
    let held =
        (0..2 * NODES).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    held.iter().map(|listener| Ok(listener.local_addr()?.to_string())).collect()
}

fn command(arguments: &Arguments, id: usize, listen: &str, voters: &str) -> Result<Command> {
    let mut command =
        Command::new(std::env::current_exe().context("cannot find the corelog program")?);
    command.args(["serve", "--node-id", &id.to_string(), "--listen", listen, "--voters", voters]);
    command.arg("--data-dir").arg(arguments.data_dir.join(format!("node-{id}")));
    let defaults = ["cores=1", "memory=512MiB"];
    for setting in defaults.into_iter().chain(arguments.settings.iter().map(String::as_str)) {
        command.args(["--set", setting]);
    }
    if std::env::var_os("CORELOG_LOG").is_none() {
        command.env("CORELOG_LOG", "corelog=error");
    }
    process::tether(command.stdin(Stdio::null()).stdout(Stdio::piped()), &[]);
    Ok(command)
}

/// Whoever started the cluster may have stopped reading, and it must run all the same.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

impl Node {
    fn start(id: usize, mut command: Command) -> Result<Self> {
        let mut process = command.spawn().context("cannot start a node")?;
        let mut lines = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        let listening = Some(std::thread::spawn(move || lines.next().is_some()));
        Ok(Self { id, command, process, listening, ended: None })
    }

    fn announce(&self) {
        say(&format!("node {} is process {}", self.id, self.process.id()));
    }

    fn revive(&mut self) -> Result<()> {
        let Some(status) = self.process.try_wait()? else { return Ok(()) };
        let ended = *self.ended.get_or_insert_with(|| {
            warn(&format!(
                "node {} has ended ({status}), and starts again in {RESTART_DELAY:?}",
                self.id
            ));
            Instant::now()
        });
        if ended.elapsed() >= RESTART_DELAY {
            (self.process, self.ended) =
                (self.command.spawn().context("cannot start a node")?, None);
            self.announce();
        }
        Ok(())
    }
}
