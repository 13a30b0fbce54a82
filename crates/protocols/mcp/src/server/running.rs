//! The requests that a client may still cancel.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pillion_wire::Payload;
use serde_json::Value;
use tokio::sync::oneshot;

/// An entry lasts only as long as its request, so clients that come and go leave nothing behind.
#[derive(Clone, Default)]
pub struct Running(Arc<Mutex<HashMap<Key, oneshot::Sender<()>>>>);

/// Who asked, and the id that they gave the request.
type Key = (String, String);

impl Running {
    /// Resolves if `client` cancels the request `id` before this is dropped.
    pub fn cancelled(&self, client: &str, id: &Payload) -> impl Future<Output = ()> + use<> {
        let key = (client.to_owned(), id.as_str().to_owned());
        let (cancel, cancelled) = oneshot::channel();
        self.0.lock().insert(key.clone(), cancel);
        let mut entry = Entry { running: self.clone(), key, cancelled };
        async move {
            // A client that uses one id twice at once can cancel only the later request.
            if (&mut entry.cancelled).await.is_err() {
                std::future::pending::<()>().await;
            }
            drop(entry);
        }
    }

    /// Acts on the parameters of a cancellation from `client`.
    pub fn cancel(&self, client: &str, params: &Payload) {
        let id = params.decode::<Value>().unwrap_or_default()["requestId"].to_string();
        if let Some(cancel) = self.0.lock().remove(&(client.to_owned(), id)) {
            let _ = cancel.send(());
        }
    }
}

struct Entry {
    running: Running,
    key: Key,
    cancelled: oneshot::Receiver<()>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.cancelled.close();
        let mut running = self.running.0.lock();
        if running.get(&self.key).is_some_and(oneshot::Sender::is_closed) {
            running.remove(&self.key);
        }
    }
}
