//! Runs the `corelog` binary on a scratch directory and a free loopback port.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;

use super::{Client, wait_for};

const BINARY: &str = env!("CARGO_BIN_EXE_corelog");
const NOBODY: u32 = 65534;

/// A directory under `target`, because `/tmp` is often not a disk.
pub fn scratch_directory() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// How to start a broker. Clones share the directory, so starting twice is a restart.
#[derive(Clone)]
pub struct Launch {
    directory: Arc<TempDir>,
    binary: PathBuf,
    user: Option<u32>,
    ulimit: Option<String>,
    /// `None` leaves it to a file of settings.
    listen: Option<String>,
    cores: usize,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Launch {
    /// Two cores, so that requests cross between them, and default settings.
    pub fn new() -> Self {
        Self::within(scratch_directory())
    }

    /// Like `new`, but the path of its directory says nothing of the checkout.
    pub fn outside() -> Self {
        Self::within(TempDir::new_in("/var/tmp").unwrap())
    }

    fn within(directory: TempDir) -> Self {
        Self {
            directory: Arc::new(directory),
            binary: BINARY.into(),
            user: None,
            ulimit: None,
            listen: Some("127.0.0.1:0".into()),
            cores: 2,
            arguments: Vec::new(),
            variables: Vec::new(),
        }
    }

    /// Like `new`, but the broker runs as `nobody` if the tests run as root.
    pub fn unprivileged() -> Self {
        let launch = Self::new();
        if fs::metadata(launch.directory()).unwrap().uid() != 0 {
            return launch;
        }
        // A checkout under /root is out of any other user's reach.
        let is_open = |directory: &Path| fs::metadata(directory).unwrap().mode() & 0o001 != 0;
        let is_reachable = launch.directory().ancestors().skip(1).all(is_open);
        let mut launch = if is_reachable { launch } else { Self::outside() };
        if !is_reachable {
            // Not `fs::copy`: a child forked meanwhile would hold the copy open, and so busy.
            launch.binary = launch.directory().join("corelog");
            assert!(Command::new("cp").arg(BINARY).arg(&launch.binary).status().unwrap().success());
        }
        chown(launch.directory(), Some(NOBODY), Some(NOBODY)).unwrap();
        Self { user: Some(NOBODY), ..launch }
    }

    pub fn cores(self, cores: usize) -> Self {
        Self { cores, ..self }
    }

    pub fn listen(self, address: &str) -> Self {
        Self { listen: Some(address.into()), ..self }
    }

    /// Gives it a `server.properties`, which must name its listeners.
    pub fn properties(self, text: &str) -> Self {
        fs::write(self.directory().join("server.properties"), text).unwrap();
        Self { listen: None, ..self }.flag("--config", "server.properties")
    }

    /// Sets a soft and hard limit, given as the shell's `ulimit` takes it.
    pub fn ulimit(self, limit: &str) -> Self {
        Self { ulimit: Some(limit.into()), ..self }
    }

    pub fn flag(mut self, name: &str, value: &str) -> Self {
        self.arguments.extend([name.into(), value.into()]);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn set(self, key: &str, value: &str) -> Self {
        self.flag("--set", &format!("{key}={value}"))
    }

    /// The broker's working directory, which holds its data directory.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn data_directory(&self) -> PathBuf {
        self.directory().join("data")
    }

    /// A partition's `.log` files, oldest first.
    pub fn segments(&self, topic: &str, partition: i32) -> Vec<PathBuf> {
        let directory = self.data_directory().join(format!("segments/{topic}-{partition}"));
        let files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        let mut logs: Vec<_> =
            files.filter(|file| file.extension() == Some("log".as_ref())).collect();
        logs.sort();
        logs
    }

    /// Starts the process without waiting for it to be ready.
    pub fn spawn(&self) -> Broker {
        let mut command = match &self.ulimit {
            None => Command::new(&self.binary),
            Some(limit) => {
                let mut shell = Command::new("sh");
                shell.arg("-c").arg(format!(r#"ulimit {limit} && exec "$0" "$@""#));
                shell.arg(&self.binary);
                shell
            }
        };
        command.args(["serve", "--cores", &self.cores.to_string()]);
        command.args(self.listen.iter().flat_map(|address| ["--listen", address]));
        command.arg("--data-dir").arg(self.data_directory()).args(&self.arguments);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        let output = scratch_directory();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        let child = command
            .current_dir(self.directory())
            .env_remove("CORELOG_LOG")
            .envs(self.variables.clone())
            .spawn()
            .unwrap();
        Broker { child, output, address: String::new(), _directory: self.directory.clone() }
    }

    /// Starts a broker and waits until it says where it listens.
    pub fn start(&self) -> Broker {
        self.spawn().ready()
    }

    /// Expects the broker to refuse to start, without a panic, and returns what it said.
    pub fn refusal(&self) -> String {
        let mut broker = self.spawn();
        let status = wait_for("the broker to give up", || {
            assert_eq!(broker.stdout(), "", "the broker started");
            broker.child.try_wait().unwrap()
        });
        assert!(matches!(status.code(), Some(1 | 2)), "the broker ended with {status}");
        broker.log_without_panics()
    }
}

/// A running broker. Dropping it kills it, and shows its log if the test is failing.
pub struct Broker {
    child: Child,
    output: TempDir,
    address: String,
    _directory: Arc<TempDir>,
}

impl Broker {
    /// Waits until it says where it listens.
    pub fn ready(self) -> Self {
        let mut broker = self;
        broker.address = wait_for("the broker to listen", || {
            assert_eq!(broker.child.try_wait().unwrap(), None, "the broker did not start");
            let stdout = broker.stdout();
            let (line, _) = stdout.strip_prefix("corelog is listening on ")?.split_once('\n')?;
            Some(line.split(' ').next()?.trim_end_matches([',', '.', ';']).to_owned())
        });
        broker
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.address)
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(self.output.path().join("stdout")).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join("stderr")).unwrap()).into_owned()
    }

    /// The process's directory in `/proc`.
    pub fn proc_directory(&self) -> PathBuf {
        format!("/proc/{}", self.child.id()).into()
    }

    pub fn peak_memory_bytes(&self) -> u64 {
        let status = fs::read_to_string(self.proc_directory().join("status")).unwrap();
        let kibibytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next();
        kibibytes.unwrap().parse::<u64>().unwrap() << 10
    }

    pub fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Returns once every core has stopped.
    pub fn freeze(&self) {
        self.signal("STOP");
        let runs = |task: fs::DirEntry| {
            let stat = fs::read_to_string(task.path().join("stat"));
            stat.is_ok_and(|stat| stat.contains("(core-") && !stat.contains(") T "))
        };
        let tasks = || fs::read_dir(self.proc_directory().join("task")).unwrap().flatten();
        wait_for("the broker to freeze", || (!tasks().any(runs)).then_some(()));
    }

    /// `kill -9`.
    pub fn kill(mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the broker had already ended");
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.log_without_panics();
    }

    /// Sends SIGTERM and expects a clean stop.
    pub fn stop(self) -> Totals {
        self.stop_with("TERM")
    }

    pub fn stop_with(mut self, signal: &str) -> Totals {
        self.signal(signal);
        let status = wait_for("the broker to stop", || self.child.try_wait().unwrap());
        assert!(status.success(), "the broker ended with {status}");
        let log = self.log_without_panics();
        let line = log.lines().rfind(|line| line.contains("stopped"));
        Totals(line.expect("a clean stop logs its totals").to_owned())
    }

    fn log_without_panics(&self) -> String {
        let log = self.log();
        assert!(!log.contains("panicked"), "the broker panicked");
        log
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Both fail only if the process has already been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            println!("The broker's log:\n{}", self.log());
        } else {
            self.log_without_panics();
        }
    }
}

/// The counters that a broker logs when it stops.
#[derive(Debug)]
pub struct Totals(String);

impl Totals {
    pub fn get(&self, counter: &str) -> u64 {
        let mut fields = self.0.split_whitespace().filter_map(|field| field.split_once('='));
        let field = fields.find(|(name, _)| *name == counter);
        field.unwrap_or_else(|| panic!("no {counter} in {self:?}")).1.parse().unwrap()
    }
}
