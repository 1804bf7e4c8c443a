// It gives freed memory back to the system, so resident size follows the cache's budget.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

// By default it would hold on to what a large load has freed for ten seconds.
#[expect(unsafe_code, reason = "jemalloc reads its settings from a symbol of this name")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_SETTINGS: &[u8; 43] = b"background_thread:true,dirty_decay_ms:2000\0";

fn main() -> std::process::ExitCode {
    metafront::cli::main()
}
