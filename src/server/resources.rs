//! Works out from the settings and the machine which CPUs, how much memory, how many descriptors
//! and which address the broker has.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use super::metrics;
use crate::config::{Address, Listener, Settings};
use crate::io::cpu::{self, Cpu};
use crate::io::{net, system};

/// It is used only as the load needs: mostly to gather each of many partitions into one write.
const MEMORY_PER_CORE_BYTES: u64 = 4 << 30;
/// The descriptors of a core's rings and doorbells, and a few for the process.
const DESCRIPTORS_PER_CORE: usize = 10;
const DESCRIPTORS_SPARE: usize = 32;
/// A cluster's node has links to the others' cores, and for the controller's business.
const PEER_DESCRIPTORS_PER_CORE: usize = 16;
const PEER_DESCRIPTORS: usize = 64;
const PORT_WAIT: Duration = Duration::from_secs(3);
const FILES_PER_CORE_MIN: usize = 6;
const FILES_PER_CORE_MAX: usize = 32 << 10;

/// The CPUs that the cores may have, and how many cores there are unless the settings say.
pub fn allowed_cpus(settings: &Settings) -> anyhow::Result<(Vec<Cpu>, usize)> {
    let allowed = cpu::allowed();
    let (cpus, automatic) = match &settings.cpus {
        None => (allowed, cpu::usable_count()),
        Some(ids) => {
            if let Some(id) = ids.iter().find(|id| allowed.iter().all(|cpu| cpu.id != **id)) {
                let allowed: Vec<_> = allowed.iter().map(|cpu| cpu.id).collect();
                bail!("CPU {id} is not available to this process; choose cpus from {allowed:?}");
            }
            (ids.iter().copied().map(Cpu::describe).collect(), ids.len())
        }
    };
    ensure!(!cpus.is_empty(), "no CPU could be found; name some with --cpus");
    Ok((cpus, automatic))
}

/// The CPU of each core. With more cores than CPUs, they take turns.
pub fn choose_cpus(settings: &Settings) -> anyhow::Result<Vec<Cpu>> {
    let (cpus, automatic) = allowed_cpus(settings)?;
    let cores = settings.cores.unwrap_or(automatic);
    if cores > cpus.len() {
        tracing::warn!(
            "{cores} cores share {} CPUs, which is slower than one core for each",
            cpus.len()
        );
    }
    Ok(cpus.into_iter().cycle().take(cores).collect())
}

pub fn memory_bytes(settings: &Settings, cores: usize) -> usize {
    let automatic = (system::memory_bytes() / 4).min(MEMORY_PER_CORE_BYTES * cores as u64);
    settings.memory.unwrap_or(automatic) as usize
}

/// How the process's limit on open files is divided.
pub struct Descriptors {
    pub files_per_core: usize,
    pub connections: usize,
}

/// How many files a core may have for slow clients, beside its `files_per_core` for logs.
pub fn spill_files(files_per_core: usize) -> usize {
    files_per_core / 8
}

/// Divides the descriptor limit, so that connections can never take the files' share.
pub fn descriptors(settings: &Settings, cores: usize) -> anyhow::Result<Descriptors> {
    let (limit, drives) = (system::descriptor_limit() as usize, settings.data_dirs.len());
    let spare = DESCRIPTORS_SPARE
        + settings.named_listeners.count()
        + settings.metrics.as_ref().map_or(0, |_| metrics::DESCRIPTORS);
    let peers = if settings.voters.is_empty() {
        0
    } else {
        PEER_DESCRIPTORS + cores * PEER_DESCRIPTORS_PER_CORE
    };
    let fixed = spare + peers + cores * (DESCRIPTORS_PER_CORE + 3 * drives) + 3 * drives;
    let free = limit.saturating_sub(fixed);
    let automatic = (free / 3).min(FILES_PER_CORE_MAX * cores);
    let files =
        settings.max_open_files.unwrap_or(automatic).max(FILES_PER_CORE_MIN * cores * drives);
    let spills = cores * spill_files(files / cores);
    let needed = fixed + files + spills + 16;
    ensure!(
        limit >= needed,
        "the limit of {limit} open files is too low for {cores} cores; raise it to {needed} or more \
         with `ulimit -n` or LimitNOFILE, or lower --cores or max.open.files"
    );
    Ok(Descriptors {
        files_per_core: files / cores,
        connections: (free - files - spills).min(settings.max_connections),
    })
}

/// A broker that was killed keeps its port until the kernel has taken down its rings, which is
/// some time after the process has gone.
fn bind_patiently(address: SocketAddr) -> std::io::Result<TcpListener> {
    let deadline = Instant::now() + PORT_WAIT;
    loop {
        match net::bind(address) {
            Err(error)
                if error.kind() == std::io::ErrorKind::AddrInUse && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(2));
            }
            result => return result,
        }
    }
}

/// The address that a listener's clients are told, unless its port is 0.
pub fn advertised(listener: &Listener) -> anyhow::Result<&Address> {
    let advertised = listener.advertise.as_ref().unwrap_or(&listener.listen);
    ensure!(
        !advertised.is_wildcard(),
        "clients cannot connect to {advertised}, a wildcard address; say which address they should \
         use with {} HOST:PORT",
        listener.setting("advertise")
    );
    Ok(advertised)
}

/// The bound socket, and the address that its clients are told.
pub fn listen(listener: &Listener) -> anyhow::Result<(TcpListener, Address)> {
    let advertised = advertised(listener)?;
    let socket = bind(&listener.listen, &listener.setting("listen"))?;
    let port = if advertised.port == 0 { socket.local_addr()?.port() } else { advertised.port };
    Ok((socket, Address { host: advertised.host.clone(), port }))
}

/// The listener for the other nodes, unless this one is alone.
pub fn listen_for_peers(settings: &Settings) -> anyhow::Result<Option<TcpListener>> {
    let address = settings.peer_listen.as_ref().or(settings.voter_address(settings.node_id));
    let flag =
        if settings.kraft.controller_listener.is_some() { "listeners" } else { "--peer-listen" };
    address.map(|address| bind(address, flag)).transpose()
}

/// Listens on the address that `flag` sets.
pub fn bind(listen: &Address, flag: &str) -> anyhow::Result<TcpListener> {
    let resolved = (listen.host.as_str(), listen.port).to_socket_addrs();
    let resolved: Vec<_> =
        resolved.with_context(|| format!("cannot resolve {listen}; check {flag}"))?.collect();
    let address = resolved.iter().find(|address| address.is_ipv4()).or(resolved.first());
    match bind_patiently(
        *address.with_context(|| format!("{listen} has no address; check {flag}"))?,
    ) {
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
            bail!(
                "{listen} is already in use; stop what is listening there, or choose another port with {flag}"
            )
        }
        bound => bound.with_context(|| {
            format!("cannot listen on {listen}; choose another address with {flag}")
        }),
    }
}
