//! The sample shop as a program of its own, for any MCP client to start.

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    pillion_mcp::sample::serve_stdio().await
}
