//! The Agent Control Contract: managed agents, the operator verbs, and a conformance suite.
