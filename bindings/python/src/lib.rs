//! The native part of the `pillion` Python package.
//!
//! No Rust thread ever runs Python. Python polls an [`operation::Operation`] on its own thread, and
//! all that Rust has for it waits in one [`inbox::Inbox`], which wakes the event loop once a batch.
//! So the GIL is never handed over, and nothing can call into an interpreter that is exiting.

mod bridge;
mod bus;
mod command;
mod convert;
mod evidence;
mod inbox;
mod message;
mod node;
mod operation;
mod record;
mod runtime;

// The allocator of the `pillion` binary. Python keeps its own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        bridge::Step,
        bus::{Bus, Call, Registration, connect},
        command::command,
        evidence::{Report, agent_schema},
        inbox::{Inbox, Job},
        message::Message,
        node::{Node, start},
        operation::Operation,
        record::{Record, find},
        runtime::forked,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const ITEM_DEPTH: usize = crate::evidence::DEPTH;
}
