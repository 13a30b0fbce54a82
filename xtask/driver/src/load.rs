//! The load loop of the bus rows. `programs/openagentio_bench.py` is its counterpart.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use tokio::task::JoinSet;

/// The deltas in one stream, and the events published before their arrival is confirmed.
pub const BURST: u64 = 100;

/// How many of the latest operations the percentiles are taken from.
const SAMPLES: usize = 1 << 16;

/// What to measure.
#[derive(Args)]
pub struct Load {
    pub work: Work,
    /// The JSON that every message carries, or @FILE
    #[arg(value_parser = read_payload)]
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
    /// Has every caller repeat `operation`, first to warm up, and prints the messages per second,
    /// the p50 and p99 of an operation, and the peak memory of this process.
    pub async fn measure<F, Fut>(&self, operation: F) -> Result<()>
    where
        F: Fn() -> Fut + Copy + Send + 'static,
        Fut: Future<Output = Result<()>> + Send,
    {
        self.rate(self.seconds / 10.0, operation).await?;
        let each = if matches!(self.work, Work::Invoke) { 1 } else { BURST };
        let (rate, mut times) = self.rate(self.seconds, operation).await?;
        times.sort();
        let [p50, p99] = [50, 99].map(|rank| times[times.len() * rank / 100].as_secs_f64());
        println!("{} {p50} {p99} {}", rate * each as f64, peak_memory()?);
        Ok(())
    }

    async fn rate<F, Fut>(&self, seconds: f64, operation: F) -> Result<(f64, Vec<Duration>)>
    where
        F: Fn() -> Fut + Copy + Send + 'static,
        Fut: Future<Output = Result<()>> + Send,
    {
        let start = Instant::now();
        let end = start + Duration::from_secs_f64(seconds);
        let kept = SAMPLES.div_ceil(self.callers);
        let caller = move |_| async move {
            let (mut done, mut times, mut began) = (0, vec![Duration::ZERO; kept], Instant::now());
            while began < end {
                operation().await?;
                let now = Instant::now();
                times[done % kept] = now - began;
                (done, began) = (done + 1, now);
            }
            times.truncate(done);
            Ok((done, times))
        };
        let callers: JoinSet<Result<_>> = (0..self.callers).map(caller).collect();
        let (done, times): (Vec<_>, Vec<_>) =
            callers.join_all().await.into_iter().collect::<Result<_>>()?;
        Ok((done.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64(), times.concat()))
    }
}

fn read_payload(argument: &str) -> std::io::Result<String> {
    argument.strip_prefix('@').map_or(Ok(argument.into()), std::fs::read_to_string)
}

fn peak_memory() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(1024 * line.trim_end_matches("kB").trim().parse::<u64>()?)
}

/// Shares a value among the callers for the rest of the process, without reference counting.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
