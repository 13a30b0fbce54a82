//! Gives the program of a `command` bridge what `pillion run` would, for the run of each call.

use pillion_chat::door::Door;
use pillion_eval::replay::{Mode, Replay};
use pillion_process::{CallVariables, CommandAgent};
use pillion_wire::Error;

use super::gateway::Gateway;
use super::mcp::Tools;
use super::mcp::hub::{self, Hub};
use super::variables::{self, Dotenv};
use crate::Node;

/// Adds the hook to the bridges' `extensions`, if `node` records and has such a bridge.
pub async fn redirect_commands(node: &Node, extensions: &mut pillion_bus::Extensions) {
    if !node.config.record || node.config.bridges.iter().all(|spec| spec.kind != CommandAgent::TYPE)
    {
        return;
    }
    let gateway = match Gateway::start(node, Door::new(node.bus.clone())).await {
        Ok(gateway) => gateway,
        Err(error) => return tracing::warn!("commands' model calls are not recorded: {error}"),
    };
    let (tools, replayed) = (Tools::new(node), node.replay.as_ref().map(Replay::mode));
    // A wrap that found no hub would start its server, so it must find this one without `/proc`.
    let listed = replayed.is_some() && !cfg!(target_os = "linux");
    let start_hub = if listed { Hub::start } else { Hub::unlisted };
    extensions.insert(CallVariables::new(move |call, own| {
        let run = Some(call.info().run.clone());
        let hub = start_hub(tools.clone().under(run.clone()));
        let hub =
            hub.map_err(|error| Error::unavailable(format!("cannot make a socket: {error}")))?;
        own.insert(hub::VARIABLE.into(), hub.socket().display().to_string());
        own.extend(replayed.map(|_| (hub::REPLAYING.into(), "1".into())));
        let mut pass = gateway.pass(run);
        let dotenv = Dotenv::find(&[]);
        if replayed == Some(Mode::All) {
            let offline =
                variables::offline(&gateway.nowhere(), |name| own.contains_key(name), &dotenv);
            own.extend(offline);
        }
        let ours = variables::redirect(&mut pass, |name| own.get(name).cloned(), &dotenv);
        own.extend(ours);
        Ok((pass, hub))
    }));
}
