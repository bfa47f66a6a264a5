//! Each way in which starting can fail gives a message with the cause and the remedy.

use std::env::consts::ARCH;
use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use seccompiler::SeccompCmpOp::MaskedEq;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::support::{Launch, batch, metadata_request};

#[track_caller]
fn assert_mentions(message: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is missing from:\n{message}");
    }
}

#[test]
fn a_port_that_another_program_holds() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap().to_string();
    assert_mentions(&Launch::new().listen(&address).refusal(), &[&address, "in use", "--listen"]);
}

#[test]
fn a_port_that_another_corelog_holds() {
    let first = Launch::new().start();
    let message = Launch::new().listen(first.address()).refusal();
    assert_mentions(&message, &[first.address(), "in use", "--listen"]);
    first.client().create_topic("still-serving", 1, &[]);
}

#[test]
fn a_data_directory_that_another_corelog_holds() {
    let launch = Launch::new();
    let first = launch.start();
    let topic = first.client().create_topic("kept", 1, &[]);
    first.client().append(&topic, 0, batch::of(["a"]));
    let directory = launch.data_directory();
    assert_mentions(&launch.refusal(), &[directory.to_str().unwrap(), "locked", "--data-dir"]);

    first.kill();
    assert_eq!(launch.start().client().read_values(&topic, 0), ["a"]);
}

#[test]
fn a_data_directory_that_cannot_be_written() {
    let launch = Launch::unprivileged();
    let directory = launch.data_directory();
    fs::create_dir(&directory).unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o555)).unwrap();
    let phrases = [directory.to_str().unwrap(), "ermission denied", "--data-dir"];
    assert_mentions(&launch.refusal(), &phrases);
}

#[test]
fn a_data_directory_that_is_a_file() {
    let launch = Launch::new();
    let file = launch.data_directory();
    fs::write(&file, "precious").unwrap();
    assert_mentions(&launch.refusal(), &[file.to_str().unwrap(), "--data-dir"]);
    assert_eq!(fs::read_to_string(file).unwrap(), "precious");
}

#[test]
fn a_data_directory_of_a_newer_format() {
    let launch = Launch::new();
    launch.start().stop();
    let identity = launch.data_directory().join("identity");
    let current = fs::read_to_string(&identity).unwrap();
    let newer = current.replace("\nformat=2\n", "\nformat=99\n");
    assert_ne!(newer, current);
    fs::write(&identity, &newer).unwrap();

    assert_mentions(&launch.refusal(), &["format", "99", "newer"]);
    assert_eq!(fs::read_to_string(identity).unwrap(), newer);
}

#[test]
fn a_wildcard_address_with_nothing_to_advertise() {
    for wildcard in ["0.0.0.0:0", "[::]:0"] {
        assert_mentions(&Launch::new().listen(wildcard).refusal(), &["--advertise"]);
    }
}

#[test]
fn an_unknown_setting_or_a_bad_value() {
    let refusal = |key, value| Launch::new().set(key, value).refusal();
    assert_mentions(&refusal("num.partitons", "3"), &["num.partitons", "num.partitions"]);
    assert_mentions(&refusal("segment.bytes", "plenty"), &["segment.bytes", "plenty"]);
    assert_mentions(&Launch::new().flag("--set", "no-equals-sign").refusal(), &["KEY=VALUE"]);
}

#[test]
fn a_config_file_that_is_missing_or_has_an_unknown_key() {
    let launch = Launch::new().flag("--config", "broker.toml");
    assert_mentions(&launch.refusal(), &["broker.toml"]);
    fs::write(launch.directory().join("broker.toml"), "segment.byts = \"1MiB\"\n").unwrap();
    assert_mentions(&launch.refusal(), &["broker.toml", "segment.byts", "segment.bytes"]);
    assert!(!launch.data_directory().exists());
}

/// Runs `work` on a thread where a system call fails, as it does for that thread's children. With
/// no rules it always fails.
fn with_failing_call<T: Send>(
    (call, rules): (i64, Vec<SeccompRule>),
    errno: i32,
    work: impl FnOnce() -> T + Send,
) -> T {
    let (fail, architecture) = (SeccompAction::Errno(errno as u32), ARCH.try_into().unwrap());
    let filter =
        SeccompFilter::new([(call, rules)].into(), SeccompAction::Allow, fail, architecture);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let filtered = || {
        seccompiler::apply_filter(&program).unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

#[test]
fn io_uring_refused_as_dockers_default_profile_refuses_it() {
    for errno in [libc::EPERM, libc::ENOSYS] {
        let setup = (libc::SYS_io_uring_setup, vec![]);
        let message = with_failing_call(setup, errno, || Launch::new().refusal());
        assert_mentions(&message, &["io_uring", "seccomp"]);
    }
}

/// Few filesystems that a user can mount lack O_DIRECT, so a filter gives their answer.
#[test]
fn a_filesystem_without_direct_io_works_with_a_warning() {
    let flag = libc::O_DIRECT as u64;
    let has_flag = SeccompCondition::new(2, SeccompCmpArgLen::Dword, MaskedEq(flag), flag);
    let direct_open = (libc::SYS_openat, vec![SeccompRule::new(vec![has_flag.unwrap()]).unwrap()]);
    with_failing_call(direct_open, libc::EINVAL, || {
        let launch = Launch::new();
        let broker = launch.start();
        assert_mentions(&broker.log(), &["WARN", "O_DIRECT"]);
        let topic = broker.client().create_topic("buffered", 1, &[]);
        let sent = [vec![1; 10], vec![2; 500_000], vec![3; 500_000]];
        for value in sent.clone() {
            broker.client().append(&topic, 0, batch::of([value]));
        }
        // No filter sees the files that io_uring opens, so look at them.
        for entry in fs::read_dir(broker.proc_directory().join("fdinfo")).unwrap() {
            let Ok(details) = fs::read_to_string(entry.unwrap().path()) else { continue };
            let flags = details.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
            assert_eq!(u64::from_str_radix(flags.trim(), 8).unwrap() & flag, 0, "{details}");
        }
        broker.kill();
        assert!(launch.start().client().read_values(&topic, 0) == sent);
    });
}

#[test]
fn too_little_lockable_memory() {
    assert_mentions(&Launch::unprivileged().ulimit("-l 16").refusal(), &["memlock", "ulimit -l"]);
}

#[test]
fn flags_override_the_config_file() {
    let launch = Launch::new()
        .set("num.partitions", "5")
        .flag("--config", "broker.toml")
        .flag("--advertise", "broker.example:1234");
    fs::write(launch.directory().join("broker.toml"), "num.partitions = 3\nnode.id = 7\n").unwrap();
    let broker = launch.start();
    let mut client = broker.client();

    client.create_topic("default-size", -1, &[]);
    let metadata = client.call(&metadata_request(&["default-size"]));
    assert_eq!(metadata.topics[0].partitions.len(), 5);
    let node = &metadata.brokers[0];
    assert_eq!((node.node_id.0, node.host.as_str(), node.port), (7, "broker.example", 1234));
}

/// The test plays the rings of a killed broker, which hold the directory until their writes end.
#[test]
fn a_start_waits_for_the_writes_of_a_killed_broker() {
    let launch = Launch::new();
    let (broker, directory) = (launch.start(), launch.data_directory());
    let descriptors = std::fs::read_dir(broker.proc_directory().join("fdinfo")).unwrap().flatten();
    let holds = |info: &String| info.contains("UserFiles:\t1\n");
    assert_eq!(
        descriptors.filter_map(|it| std::fs::read_to_string(it.path()).ok()).filter(holds).count(),
        2
    );
    let fence = std::fs::File::open(&directory).unwrap();
    assert!(fence.try_lock().is_err());
    broker.kill();
    fence.lock().unwrap();
    let waiting = launch.spawn();
    crate::support::wait_for("the fence", || {
        waiting.log().contains("last broker's writes").then_some(())
    });
    assert_eq!(waiting.stdout(), "");
    fence.unlock().unwrap();
    waiting.ready().stop();
}

#[test]
fn sixty_four_cores_serve_under_the_usual_memlock_limit() {
    let broker = Launch::unprivileged().cores(64).ulimit("-l 8192").start();
    let mut client = broker.client();
    let topic = client.create_topic("wide", 64, &[]);
    for partition in 0..64 {
        client.append(&topic, partition, batch::of(["a"]));
        assert_eq!(client.read_values(&topic, partition), ["a"]);
    }
    // Kernels that count the rings against the limit have room for them only if nothing else is locked.
    let status = fs::read_to_string(broker.proc_directory().join("status")).unwrap();
    let pinned = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    assert_eq!(pinned.trim(), "0 kB");
    broker.stop();
}

#[test]
fn the_table_of_descriptors_need_not_grow_under_a_core() {
    let broker = Launch::new().ulimit("-n 4096").start();
    let status = std::fs::read_to_string(broker.proc_directory().join("status")).unwrap();
    assert!(status.contains("FDSize:\t4096\n"), "{status}");
}
