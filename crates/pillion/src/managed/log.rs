//! What the rest of Pillion logs, as events, so that stderr holds JSON lines alone.

use std::fmt::{self, Write};
use std::sync::Arc;

use pillion_control::{Level, Monitor};
use tracing::field::Field;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

pub fn start(monitor: &Arc<Monitor>) -> Result<(), String> {
    let filter = crate::cli::logging::filter(crate::cli::logging::DEFAULT)?;
    tracing_subscriber::registry().with(AsEvents(Arc::clone(monitor))).with(filter).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

struct AsEvents(Arc<Monitor>);

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for AsEvents {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, " {value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let level = match *event.metadata().level() {
            tracing::Level::ERROR => Level::Error,
            tracing::Level::WARN => Level::Warn,
            tracing::Level::INFO => Level::Info,
            tracing::Level::DEBUG => Level::Debug,
            tracing::Level::TRACE => Level::Trace,
        };
        self.0.events.say(level, "log", message.trim_start());
    }
}
