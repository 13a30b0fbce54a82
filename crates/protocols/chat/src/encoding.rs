//! Undoing a body's `Content-Encoding`, within [`BODY_LIMIT`].

use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::HeaderValue;
use pillion_wire::Error;
use ruzstd::decoding::StreamingDecoder;

use crate::BODY_LIMIT;

/// As much of `body` as can be decompressed, and whether that is all of it.
pub fn decode(coding: Option<&HeaderValue>, body: Bytes) -> (Bytes, Result<(), Error>) {
    let Some(coding) = coding else { return (body, Ok(())) };
    let coding = String::from_utf8_lossy(coding.as_bytes()).trim().to_ascii_lowercase();
    let mut plain = Vec::new();
    let read = match coding.as_str() {
        "" | "identity" => return (body, Ok(())),
        "gzip" | "x-gzip" => append(MultiGzDecoder::new(&*body), &mut plain),
        "deflate" => append(ZlibDecoder::new(&*body), &mut plain),
        "zstd" => zstd(&body, &mut plain),
        _ => Err(io::Error::other("only gzip, deflate and zstd are known")),
    };
    let read = read.map_err(|why| Error::invalid(format!("cannot read a {coding} body: {why}")));
    (plain.into(), read)
}

pub fn too_large() -> Error {
    Error::transport(format!("the body is over {BODY_LIMIT} bytes")).retryable(false)
}

fn zstd(mut frames: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
    while !frames.is_empty() {
        append(StreamingDecoder::new(&mut frames).map_err(io::Error::other)?, plain)?;
    }
    Ok(())
}

fn append(decoder: impl Read, plain: &mut Vec<u8>) -> io::Result<()> {
    decoder.take((BODY_LIMIT + 1 - plain.len()) as u64).read_to_end(plain)?;
    if plain.len() > BODY_LIMIT {
        return Err(io::Error::other(too_large().message));
    }
    Ok(())
}
