//! The bridge against scripted servers, and the server against scripted clients.

mod bridge_config;
mod bridge_http;
mod bridge_stdio;
mod children;
mod door;
mod pipes;
mod support;
