//! A real nats-server on a free loopback port.

use std::process::Stdio;

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::support::until;

pub struct Broker {
    pub address: String,
    monitor: String,
    process: Child,
    /// Where JetStream keeps its streams, if it is on.
    store: Option<TempDir>,
}

impl Broker {
    pub async fn start(arguments: &[&str]) -> Self {
        let binary = std::env::var_os("PILLION_TEST_NATS")
            .expect("PILLION_TEST_NATS must name a nats-server binary");
        let folder = tempfile::tempdir().unwrap();
        let process = Command::new(binary)
            .args(["-a", "127.0.0.1", "-p", "-1", "-m", "-1", "--ports_file_dir"])
            .arg(folder.path())
            .args(arguments)
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("nats-server starts");
        let ports = || -> Option<Value> {
            let file = std::fs::read_dir(&folder).ok()?.next()?.ok()?;
            serde_json::from_slice(&std::fs::read(file.path()).ok()?).ok()
        };
        until(|| ports().is_some()).await;
        let ports = ports().unwrap();
        let address =
            |key: &str| ports[key][0].as_str().unwrap().rsplit('/').next().unwrap().into();
        Self { address: address("nats"), monitor: address("monitoring"), process, store: None }
    }

    pub async fn with_jetstream(arguments: &[&str]) -> Self {
        Self::on(tempfile::tempdir().unwrap(), arguments).await
    }

    async fn on(store: TempDir, arguments: &[&str]) -> Self {
        let jetstream = ["-js", "-sd", store.path().to_str().unwrap()];
        let broker = Self::start(&[&jetstream, arguments].concat()).await;
        Self { store: Some(store), ..broker }
    }

    pub async fn kill(&mut self) {
        self.process.kill().await.unwrap();
    }

    /// Starts another broker on the port of this one, which has been killed.
    pub async fn restart(&mut self) {
        let port = ["-p", self.address.rsplit(':').next().unwrap()];
        *self = match self.store.take() {
            Some(store) => Self::on(store, &port).await,
            None => Self::start(&port).await,
        };
    }

    /// One of the server's counters, such as `subscriptions`.
    pub async fn count(&self, what: &str) -> u64 {
        let mut stream = TcpStream::connect(&self.monitor).await.unwrap();
        stream.write_all(b"GET /varz HTTP/1.0\r\n\r\n").await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        let body: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        body[what].as_u64().unwrap()
    }

    /// An address that carries one connection to the broker. Aborting the task cuts it for good.
    pub async fn cable(&self) -> (String, JoinHandle<()>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, broker) = (listener.local_addr().unwrap(), self.address.clone());
        let task = tokio::spawn(async move {
            let (mut near, _) = listener.accept().await.unwrap();
            let mut far = TcpStream::connect(broker).await.unwrap();
            // The port stays ours, so that the client reconnects to nothing else.
            tokio::spawn(async move { while listener.accept().await.is_ok() {} });
            tokio::io::copy_bidirectional(&mut near, &mut far).await.ok();
        });
        (address.to_string(), task)
    }
}
