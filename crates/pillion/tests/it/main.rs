//! The `pillion` command, run as users run it.

mod commands;
mod config;
mod knowledge;
mod serve;
mod support;
