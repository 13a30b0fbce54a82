//! The load loop of the bus rows. `programs/openagentio_bench.py` is its counterpart.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, ValueEnum};
use tokio::task::JoinSet;

/// The deltas in one stream, and the events published before their arrival is confirmed.
pub const BURST: u64 = 100;

/// What to measure.
#[derive(Args)]
pub struct Load {
    pub work: Work,
    /// The JSON that every message carries
    pub payload: String,
    pub callers: usize,
    pub seconds: f64,
    /// The broker; without one, the targets are served in memory
    pub nats: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Work {
    Invoke,
    Stream,
    Publish,
}

impl Load {
    /// Has every caller repeat `operation`, first to warm up, and prints the messages per second.
    pub async fn measure<F, Fut>(&self, operation: F) -> Result<()>
    where
        F: Fn() -> Fut + Copy + Send + 'static,
        Fut: Future<Output = Result<()>> + Send,
    {
        self.rate(self.seconds / 10.0, operation).await?;
        let each = if matches!(self.work, Work::Invoke) { 1 } else { BURST };
        println!("{}", self.rate(self.seconds, operation).await? * each as f64);
        Ok(())
    }

    async fn rate<F, Fut>(&self, seconds: f64, operation: F) -> Result<f64>
    where
        F: Fn() -> Fut + Copy + Send + 'static,
        Fut: Future<Output = Result<()>> + Send,
    {
        let start = Instant::now();
        let end = start + Duration::from_secs_f64(seconds);
        let caller = move |_| async move {
            let mut done = 0_u64;
            while Instant::now() < end {
                operation().await?;
                done += 1;
            }
            Ok(done)
        };
        let callers: JoinSet<Result<u64>> = (0..self.callers).map(caller).collect();
        let done: u64 = callers.join_all().await.into_iter().sum::<Result<_>>()?;
        Ok(done as f64 / start.elapsed().as_secs_f64())
    }
}

/// Shares a value among the callers for the rest of the process, without reference counting.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
