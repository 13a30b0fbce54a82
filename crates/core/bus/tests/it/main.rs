//! The bus, through its public API.
//!
//! Tests whose names contain `nats::` need a broker, so they are ignored unless asked for:
//! `PILLION_TEST_NATS=/usr/sbin/nats-server cargo test -p pillion-bus -- --ignored`.

/// Runs each scenario in memory and over NATS.
macro_rules! on_both_transports {
    ($($scenario:ident),* $(,)?) => {
        mod memory {$(
            #[tokio::test]
            async fn $scenario() {
                crate::support::soon(super::$scenario(&crate::support::Net::Memory)).await;
            }
        )*}

        mod nats {$(
            #[tokio::test]
            #[ignore = "needs nats-server"]
            async fn $scenario() {
                let broker = crate::broker::Broker::start(&[]).await;
                let net = crate::support::Net::Nats(Box::new(broker));
                crate::support::soon(super::$scenario(&net)).await;
            }
        )*}
    };
}

mod bridges;
mod broker;
mod calls;
mod context;
mod events;
mod gate;
mod intake;
mod middleware;
mod nats;
mod support;
