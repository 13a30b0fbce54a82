//! Messages over a pipe, one a line.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use crate::MAX_MESSAGE;

/// How many bytes are kept from each end of a line that is too long.
pub const EDGE: usize = 128;

/// How many messages may wait for a pipe before their senders wait too.
const QUEUE: usize = 256;

pub enum Line {
    Whole(Vec<u8>),
    /// Only the two ends of a line over [`MAX_MESSAGE`].
    TooLong(Vec<u8>),
}

pub struct Reader<R> {
    pipe: BufReader<R>,
    line: Vec<u8>,
    too_long: bool,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(pipe: R) -> Self {
        Self { pipe: BufReader::with_capacity(64 << 10, pipe), line: Vec::new(), too_long: false }
    }

    /// The next line that is not blank. Cancelling this loses nothing.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            let chunk = self.pipe.fill_buf().await?;
            let (closed, end) = (chunk.is_empty(), memchr::memchr(b'\n', chunk));
            let taken = end.unwrap_or(chunk.len());
            self.line.extend_from_slice(&chunk[..taken]);
            self.pipe.consume(taken + usize::from(end.is_some()));
            self.too_long |= self.line.len() > MAX_MESSAGE;
            if self.too_long {
                self.line.drain(EDGE..self.line.len() - EDGE);
            }
            if end.is_none() && !closed {
                continue;
            }
            let line = std::mem::take(&mut self.line);
            if std::mem::take(&mut self.too_long) {
                return Ok(Some(Line::TooLong(line)));
            } else if !line.trim_ascii().is_empty() {
                return Ok(Some(Line::Whole(line)));
            } else if closed {
                return Ok(None);
            }
        }
    }
}

/// A queue of messages, and the work of writing them to `pipe` until every sender is gone.
/// Messages that wait together are written together, which is most of the speed of a busy pipe.
pub fn writer(
    mut pipe: impl AsyncWrite + Unpin,
) -> (mpsc::Sender<Vec<u8>>, impl Future<Output = io::Result<()>>) {
    let (sender, mut queue) = mpsc::channel::<Vec<u8>>(QUEUE);
    let writing = async move {
        let mut waiting = Vec::new();
        while queue.recv_many(&mut waiting, QUEUE).await > 0 {
            waiting.push(Vec::new());
            let lines = waiting.join(&b'\n');
            waiting.clear();
            pipe.write_all(&lines).await?;
            pipe.flush().await?;
        }
        Ok(())
    };
    (sender, writing)
}
