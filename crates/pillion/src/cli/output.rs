//! Printing. Recorded text is other people's, so it never reaches a terminal as control codes.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{Table, presets};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

/// Prints a line for a person.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", printable(&text.to_string()))
}

/// Prints JSON text as it stands, on a line.
pub fn raw(json: &str) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{json}")
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(raw(&serde_json::to_string_pretty(value)?)?)
}

/// Prints columns under their headings.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(headings);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| brief(&cell, usize::MAX))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt())
}

/// `text` with every control character but line feed and tab spelt out.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' => out.push(c),
            _ if c.is_control() => out.extend(c.escape_default()),
            _ => out.push(c),
        }
    }
    out
}

/// `text` on one line, cut to `width` characters.
pub fn brief(text: &str, width: usize) -> String {
    let mut chars = text.trim().chars().map(|c| if c.is_whitespace() { ' ' } else { c });
    let mut out: String = chars.by_ref().take(width).collect();
    if chars.next().is_some() {
        out.push('…');
    }
    printable(&out)
}

/// A time on the reader's clock.
pub fn time(at: Timestamp) -> String {
    at.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn duration(milliseconds: Option<f64>) -> String {
    match milliseconds {
        None => "-".into(),
        Some(ms @ ..10.0) => format!("{ms:.2} ms"),
        Some(ms @ ..1000.0) => format!("{ms:.0} ms"),
        Some(ms) => format!("{:.2} s", ms / 1000.0),
    }
}
