//! A2A: the door through which other agents send work, and the bridge to a remote agent.
