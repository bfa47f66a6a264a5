//! The command line as a whole and its `topic` commands, with the handle that the other
//! command-line tests share.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Broker, Launch, scratch_directory, wait_for};

/// Runs commands against one broker. A command's words are separated by single spaces.
pub struct Cli {
    pub address: String,
    flags: Vec<String>,
    _broker: Option<Broker>,
}

impl Cli {
    /// Uses the broker in `CORELOG_TEST_BOOTSTRAP` if there is one, such as Apache Kafka.
    pub fn new() -> Self {
        match std::env::var("CORELOG_TEST_BOOTSTRAP") {
            Ok(address) => Self { address, flags: Vec::new(), _broker: None },
            Err(_) => Self::of(Launch::new().set("group.initial.rebalance.delay.ms", "0").start()),
        }
    }

    pub fn of(broker: Broker) -> Self {
        Self { address: broker.address().to_owned(), flags: Vec::new(), _broker: Some(broker) }
    }

    pub fn at(address: &str) -> Self {
        Self { address: address.to_owned(), flags: Vec::new(), _broker: None }
    }

    /// Gives every command these too.
    pub fn with(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    pub fn spawn_with(&self, words: &str, input: Stdio, output: Option<Stdio>) -> Running {
        let directory = scratch_directory();
        let file = |name| File::create(directory.path().join(name)).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
        command
            .args(words.split(' '))
            .args(["--bootstrap", &self.address])
            .args(&self.flags)
            .stdin(input);
        command.stdout(output.unwrap_or_else(|| file("stdout").into())).stderr(file("stderr"));
        Running { child: command.spawn().unwrap(), directory }
    }

    pub fn spawn(&self, words: &str, input: impl AsRef<[u8]>) -> Running {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
        self.spawn_with(words, file.into(), None)
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> String {
        self.spawn(words, "").succeeds()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json"))).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, words: &str, complaint: &str) {
        self.spawn(words, "").fails_with(complaint);
    }
}

/// A command in progress. Dropping it kills it.
pub struct Running {
    pub child: Child,
    directory: TempDir,
}

impl Running {
    pub fn read(&self, stream: &str) -> String {
        fs::read_to_string(self.directory.path().join(stream)).unwrap_or_default()
    }

    #[track_caller]
    pub fn succeeds(&mut self) -> String {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        assert!(status.success(), "{status}: {}", self.read("stderr"));
        self.read("stdout")
    }

    #[track_caller]
    pub fn fails_with(&mut self, complaint: &str) {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        let stderr = self.read("stderr");
        assert!(matches!(status.code(), Some(1 | 2)), "{status}: {stderr}");
        // Progress may come first.
        let has_error = stderr.lines().any(|line| line.starts_with("error: "));
        assert!(has_error && stderr.contains(complaint), "{stderr}");
    }

    /// Presses Ctrl-C, and expects a clean end.
    #[track_caller]
    pub fn interrupt(&mut self) -> String {
        let kill = format!("kill -INT {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        self.succeeds()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if the process has already been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// One field of each element of an array.
pub fn column(array: &Value, field: &str) -> Value {
    array.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn a_topic_is_created_altered_and_deleted() {
    let cli = Cli::new();
    let created = cli.run("topic create life --partitions 2 --set retention.ms=3600000");
    assert_eq!(created, "Created topic life with 2 partitions.\n");
    cli.refuses("topic create life", "already exists");
    assert_eq!(cli.json("topic create life --if-not-exists")["partition_count"], 2);
    assert!(column(&cli.json("topic list"), "topic").as_array().unwrap().contains(&json!("life")));
    cli.spawn("produce life --partition 1", "a\nb\n").succeeds();
    assert_eq!(cli.json("topic describe life")["settings"], json!({ "retention.ms": "3600000" }));

    let changes = "--partitions 3 --set cleanup.policy=compact --unset retention.ms";
    let mut alter = cli.spawn(&format!("topic alter life {changes}"), "");
    alter.succeeds();
    assert!(alter.read("stderr").contains("moves keys"));
    let described = cli.json("topic describe life");
    assert_eq!(column(&described["partitions"], "end_offset"), json!([0, 2, 0]));
    assert_eq!(described["settings"], json!({ "cleanup.policy": "compact" }));
    assert!(cli.json("topic describe life --all")["settings"]["retention.ms"].is_string());
    let table = "\nPARTITION  LEADER  REPLICAS  IN-SYNC  START-OFFSET  END-OFFSET\n0          ";
    assert!(cli.run("topic describe life").contains(table));
    cli.refuses("topic alter life --partitions 1", "none can be removed");
    cli.refuses("topic alter life --set retention.msec=1", "retention.msec");

    cli.run("topic delete life");
    for words in ["topic describe life", "topic delete life", "consume life"] {
        cli.refuses(words, "topic \"life\" does not exist");
    }
}

#[test]
fn unreachable_addresses_are_explained() {
    // A socket that is connected holds its port, yet refuses connections.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let closed = holder.local_addr().unwrap().to_string();
    let cli = Cli { address: closed.clone(), flags: Vec::new(), _broker: None };
    cli.refuses("topic list", &format!("cannot connect to {closed}"));

    let mut cli = Cli::of(Launch::new().flag("--advertise", &closed).start());
    cli.refuses("topic create lost", &format!("at {closed}, which does not lead to that broker"));
    cli.address = format!("{closed},{}", cli.address);
    assert_eq!(cli.json("topic list"), json!([]));
}

#[test]
fn each_shell_gets_completions() {
    for shell in ["bash", "zsh", "fish"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_corelog"));
        let output = command.args(["completions", shell]).output().unwrap();
        assert!(output.status.success());
        assert!(String::from_utf8(output.stdout).unwrap().contains("partitioner"), "{shell}");
    }
}
