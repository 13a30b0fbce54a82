//! What only a broker can show.

/// Makes each scenario a test with a broker of its own.
macro_rules! with_broker {
    ($($scenario:ident),* $(,)?) => {
        mod broker {$(
            #[tokio::test]
            #[ignore = "needs nats-server"]
            async fn $scenario() {
                let mut broker = crate::broker::Broker::start(&[]).await;
                crate::support::soon(super::$scenario(&mut broker)).await;
            }
        )*}
    };
}

mod faults;
mod load;
mod plain;
