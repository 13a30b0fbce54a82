//! The embedding model alone, as a node runs it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pillion_experience::Embedder;

/// Prints the median time to embed one of `texts`, in microseconds.
pub async fn measure(seconds: u64, texts: &[String]) -> Result<()> {
    let embedder = Embedder::new(None);
    let encoder = embedder.load().await.with_context(|| embedder.failure().unwrap_or_default())?;
    let (end, mut times) = (Instant::now() + Duration::from_secs(seconds), Vec::new());
    for text in texts.iter().cycle().take_while(|_| Instant::now() < end) {
        let began = Instant::now();
        encoder.embed(text).context("the model failed")?;
        times.push(began.elapsed());
    }
    times.sort_unstable();
    println!("{}", times.get(times.len() / 2).context("nothing was embedded")?.as_micros());
    Ok(())
}
