//! What only a broker can show.

/// Makes each scenario a test with a broker of its own.
macro_rules! with_broker {
    ($($scenario:ident),* $(,)?) => {
        mod broker {$(
            #[tokio::test]
            #[ignore = "needs nats-server"]
            async fn $scenario() {
                let mut broker = crate::broker::Broker::with_jetstream(&[]).await;
                crate::support::soon(super::$scenario(&mut broker)).await;
            }
        )*}
    };
}

mod durable;
mod faults;
mod fleet;
mod large;
mod load;
mod plain;
