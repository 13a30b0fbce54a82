use std::fmt;

/// A W3C `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    /// The whole trace. Never zero.
    pub trace_id: u128,
    /// The calling span. Never zero.
    pub span_id: u64,
    /// Bit 0 says that the trace is sampled.
    pub flags: u8,
}

impl TraceParent {
    /// Reads a header value. The standard says to ignore an invalid one, hence no error.
    pub fn parse(header: &str) -> Option<Self> {
        let mut parts = header.trim().split('-');
        let mut part = |digits| hex(parts.next()?, digits);
        let (version, trace_id, span_id, flags) = (part(2)?, part(32)?, part(16)?, part(2)?);
        // Later versions may append fields; version 0 may not, and 0xff is forbidden.
        let well_formed = version != 0xff && (version > 0 || parts.next().is_none());
        let parent = Self { trace_id, span_id: span_id as u64, flags: flags as u8 };
        (well_formed && trace_id != 0 && span_id != 0).then_some(parent)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, self.flags)
    }
}

/// The number that `text` spells in exactly so many lower-case hex digits.
pub(crate) fn hex(text: &str, digits: usize) -> Option<u128> {
    let lower_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let well_formed = text.len() == digits && text.bytes().all(lower_hex);
    well_formed.then(|| u128::from_str_radix(text, 16).ok())?
}
