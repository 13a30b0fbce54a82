//! The `pillion` command, run as users run it.

mod commands;
mod config;
mod ctl;
mod demo;
mod eval;
mod knowledge;
mod managed;
mod replay;
mod run;
mod run_mcp;
mod serve;
mod stores;
mod support;
