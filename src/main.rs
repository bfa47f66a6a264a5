//! The `corelog` program: the command line, with the allocator that it is tuned for.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    corelog::cli_main()
}
