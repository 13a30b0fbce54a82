//! The `pillion` command, run as users run it.

mod commands;
mod config;
mod knowledge;
mod run;
mod serve;
mod support;
