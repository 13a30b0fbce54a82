//! The fuzz targets. Each gives its input to a parser, through the nearest public entry, and panics
//! if a property of that parser does not hold.

mod doors;
mod files;
mod json;
pub mod mutate;
mod streams;
mod words;

use std::path::Path;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// Tries one input.
pub type Target = fn(&[u8]);

/// Every target, under the name of its file in `seeds/`.
pub const TARGETS: &[(&str, Target)] = &[
    ("a2a", doors::requests),
    ("assemble", streams::assemble),
    ("backends", doors::backends),
    ("config", files::config),
    ("cursor", doors::cursor),
    ("envelope", json::envelope),
    ("events", doors::requests),
    ("evidence", doors::requests),
    ("export", files::export),
    ("flags", words::flags),
    ("json", json::scanners),
    ("knowledge", doors::requests),
    ("mcp", doors::requests),
    ("mcp-lines", streams::mcp_lines),
    ("models", doors::requests),
    ("names", words::names),
    ("otlp", doors::requests),
    ("otlp-protobuf", doors::protobuf),
    ("redact", json::redaction),
    ("rpc", json::rpc),
    ("secrets", words::secrets),
    ("sse", streams::sse),
    ("suite", files::suite),
    ("table", files::table),
    ("urls", words::urls),
];

/// The first inputs of a target. In their file, a line `----` stands between two.
pub fn seeds(target: &str) -> Vec<Vec<u8>> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(target);
    let all = std::fs::read_to_string(path).expect("each target has seeds");
    all.strip_suffix('\n').unwrap_or(&all).split("\n----\n").map(Into::into).collect()
}

/// Runs `work` with every task on this thread, so that coverage belongs to the input.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
    RUNTIME.block_on(work)
}

/// `input` in pieces of 1 to 16 bytes. The same input is always cut in the same places.
fn pieces(input: &[u8]) -> Vec<bytes::Bytes> {
    let seed = input.iter().fold(0, |sum: u64, &byte| sum.rotate_left(5) ^ u64::from(byte));
    let (mut random, mut rest) =
        (fastrand::Rng::with_seed(seed), bytes::Bytes::from(input.to_vec()));
    let next = || (!rest.is_empty()).then(|| rest.split_to(random.usize(1..=16).min(rest.len())));
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_target_passes_its_seeds() {
        for (name, target) in super::TARGETS {
            println!("{name}");
            super::seeds(name).iter().for_each(|seed| target(seed));
        }
    }
}
