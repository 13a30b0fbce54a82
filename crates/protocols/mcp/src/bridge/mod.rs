//! The `mcp_tool` bridge.

mod config;
mod subscriber;
mod tool;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use pillion_bus::Registration;
use pillion_bus::bridge::{Bridge, ConfigError, Context, Form, Spec};
use pillion_edge::secrets::scrubbed;
use pillion_wire::{Code, Error, Payload};
use serde_json::{Map, Value};
use tokio::time::{sleep, timeout};

use self::config::Settings;
pub use self::subscriber::{Reading, Subscriber};
use self::tool::Tool;
use crate::client::{Client, Server};

/// The shortest time between two readings of the tool list.
const REFRESH_PAUSE: Duration = Duration::from_millis(100);

/// How often a bridge that has stopped looks whether its last calls have ended.
const CALLS_POLL: Duration = Duration::from_millis(100);

/// Serves each tool of one MCP server as the target `{prefix}.{tool}`.
///
/// ```
/// use pillion_bus::bridge::Registry;
/// use pillion_mcp::McpTool;
///
/// Registry::default().register(McpTool::TYPE, McpTool::new);
/// ```
pub struct McpTool {
    settings: Settings,
    client: Option<Arc<Client>>,
    /// Each tool as the server defined it, by name.
    served: HashMap<String, (Payload, Registration)>,
}

impl McpTool {
    /// The bridge's `type` in a config.
    pub const TYPE: &str = "mcp_tool";

    /// The settings that it takes.
    pub const FORM: Form = config::FORM;

    /// Checks the settings. It starts nothing.
    pub fn new(spec: &Spec) -> Result<Self, ConfigError> {
        Ok(Self { settings: Settings::read(spec)?, client: None, served: HashMap::new() })
    }

    /// Makes the targets match `listed`. A tool that has not changed is left alone.
    async fn serve(
        &mut self,
        client: &Arc<Client>,
        listed: Vec<Payload>,
        context: &Context,
    ) -> Result<(), Error> {
        let mut served = HashMap::new();
        for definition in listed {
            let fields: Map<String, Value> = definition.decode().unwrap_or_default();
            let name = fields.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
            if name.is_empty() || served.contains_key(&name) {
                tracing::warn!("{} lists a tool with no name of its own: {name:?}", context.name());
                continue;
            }
            let entry = match self.served.remove(&name) {
                Some(entry) if entry.0 == definition => entry,
                // The old handler stays until the new one is there, so no call finds nobody.
                _old => {
                    let (target, tool) =
                        Tool::new(&name, fields, context.name(), &self.settings, client)?;
                    let tool = Arc::new(tool);
                    let handler = move |call| tool.clone().call(call);
                    (definition, context.bus().serve(target, handler).await?)
                }
            };
            served.insert(name, entry);
        }
        self.served = served;
        Ok(())
    }

    async fn follow_changes(&mut self, client: &Arc<Client>, context: &Context) -> Error {
        loop {
            client.tools_changed().await;
            // Calls are being served, which matters more than a list that may be out of date.
            let why = match timeout(self.settings.start_timeout, client.tools()).await {
                Ok(Ok(listed)) => match self.serve(client, listed, context).await {
                    Ok(()) => None,
                    Err(error) => return error,
                },
                Ok(Err(error)) => Some(scrubbed(error).message),
                Err(late) => Some(late.to_string()),
            };
            if let Some(why) = why {
                tracing::warn!("{} keeps its old list of tools: {why}", context.name());
            }
            sleep(REFRESH_PAUSE).await;
        }
    }
}

impl Bridge for McpTool {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        let mut client = Client::open(&self.settings.server).map_err(scrubbed)?;
        let limit = self.settings.start_timeout;
        let greeted = timeout(limit, async {
            client.greet(&self.settings.server).await?;
            client.tools().await
        });
        let late = |_| Err(Error::timeout(format!("the server did not start within {limit:?}")));
        match greeted.await.unwrap_or_else(late) {
            Ok(listed) => {
                let client = self.client.insert(Arc::new(client)).clone();
                self.serve(&client, listed, context).await
            }
            Err(mut error) => {
                let stderr = client.close().await;
                if !error.message.contains(&stderr) {
                    error.message += &format!("; its last output: {stderr}");
                }
                let retryable = error.code != Code::AuthFailure;
                Err(passing(error).retryable(retryable))
            }
        }
    }

    async fn run(&mut self, context: &Context) -> Result<(), Error> {
        let client = self.client.clone().expect("`run` follows a `start` that succeeded");
        tokio::select! {
            error = client.watch_tools() => Err(scrubbed(error)),
            error = self.follow_changes(&client, context) => Err(error),
        }
    }

    async fn stop(&mut self) {
        self.served.clear();
        let Some(client) = self.client.take() else { return };
        let in_use = |client: &Arc<Client>| Arc::strong_count(client) > 1;
        if !in_use(&client) || matches!(self.settings.server, Server::Stdio(_)) {
            client.close().await;
            return;
        }
        // A bridge is replaced whenever its token is renewed, and a server ends a session's calls
        // with the session.
        tokio::spawn(async move {
            while in_use(&client) {
                sleep(CALLS_POLL).await;
            }
            client.close().await;
        });
    }
}

/// `error` as one after which the supervisor tries again, unless our credentials are refused. A
/// server that is starting, or a proxy before it, may refuse what it later takes.
fn passing(mut error: Error) -> Error {
    if error.code == Code::InvalidRequest {
        error.code = Code::AgentUnavailable;
    }
    scrubbed(error)
}
