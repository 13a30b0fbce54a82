//! Cases as a spreadsheet saves them: a row for each case, and a column for each check.

use csv::{ReaderBuilder, StringRecord};
use pillion_edge::SetupError;
use pillion_edge::document::Source;
use serde_json::{Map, Value};

use crate::check::{self, Check};

/// The columns that are not checks.
const FIELDS: [&str; 5] = ["id", "prompt", "description", "timeout", "state"];

/// How many rows of titles may stand above the header.
const TITLES: usize = 10;

/// A last row, which no text file holds. A quotation mark that is never closed would take in the
/// rows after it without an error, and it takes in this too.
const END: &str = "\n\0";

/// Hands each row to `add`, as the case that it stands for.
pub(super) fn read(
    name: &str,
    text: &str,
    mut add: impl FnMut(&Source, Value) -> Result<(), SetupError>,
) -> Result<(), SetupError> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + END;
    let found = [b',', b';', b'\t', b'|'].into_iter().find_map(|delimiter| {
        let mut rows = rows(name, &text, delimiter);
        let mut headers = rows.by_ref().take(TITLES).map(|(source, row)| (source, columns(&row)));
        let header = headers.find(|(_, columns)| columns.iter().any(|name| name == "prompt"))?;
        Some((header, rows))
    });
    let Some(((header, columns), rows)) = found else {
        return Err(Source::line(name, 1).error("", "expected a header with a `prompt` column"));
    };
    for (at, column) in columns.iter().enumerate().filter(|(_, column)| !column.is_empty()) {
        if FIELDS.contains(&&**column) && columns[..at].contains(column) {
            return Err(header.error(column, "only the column of a check may be repeated"));
        }
        if !FIELDS.contains(&&**column) && !check::NAMES.contains(&&**column) {
            let known = [&FIELDS[..], check::NAMES].concat().join(", ");
            return Err(header.error(column, format!("unknown column; expected one of {known}")));
        }
    }
    rows.filter(|(_, row)| self::columns(row) != columns && row.as_slice() != END.trim())
        .try_for_each(|(source, row)| add(&source, case(&source, &columns, &row)?))
}

/// The rows that are not blank.
fn rows(name: &str, text: &str, delimiter: u8) -> impl Iterator<Item = (Source, StringRecord)> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true);
    // Text in memory, in rows of any length, cannot fail to be read.
    let rows = reader.from_reader(text.as_bytes()).into_records().flatten();
    rows.filter(|row| row.iter().any(|cell| !cell.trim().is_empty())).map(move |row| {
        // A row's position is that of the empty lines before it.
        let (byte, line) = row.position().map_or((0, 1), |at| (at.byte() as usize, at.line()));
        let empty = text[byte..].bytes().take_while(|&byte| byte == b'\n').count();
        (Source::line(name, line + empty as u64), row)
    })
}

fn columns(header: &StringRecord) -> Vec<String> {
    header.iter().map(|name| name.trim().to_lowercase().replace([' ', '-'], "_")).collect()
}

fn case(source: &Source, columns: &[String], row: &StringRecord) -> Result<Value, SetupError> {
    if row.as_slice().ends_with(END) {
        return Err(source.error("", "a quotation mark is not closed; write one in a cell as \"\""));
    }
    let (mut case, mut checks) = (Map::new(), Vec::new());
    for (at, cell) in row.iter().map(str::trim).enumerate().filter(|(_, cell)| !cell.is_empty()) {
        let Some(column) = columns.get(at).filter(|column| !column.is_empty()) else {
            let why =
                format!("cell {} has no heading; quote a cell that holds the separator", at + 1);
            return Err(source.error("", why));
        };
        let value = match &**column {
            "tool_order" if !cell.starts_with('[') => cell.split(',').map(str::trim).collect(),
            "tool_called" | "tool_not_called" if !cell.starts_with('{') => cell.into(),
            "tool_called" | "tool_not_called" | "tool_order" | "answer_schema" | "state" => {
                serde_json::from_str(cell)
                    .map_err(|why| source.error(column, format!("expected JSON: {why}")))?
            }
            _ => cell.into(),
        };
        if FIELDS.contains(&&**column) {
            case.insert(column.clone(), value);
        } else {
            let check = Value::from_iter([(column.clone(), value)]);
            // Read here too, so that an error names the column.
            source.read::<Check>("", check.clone())?;
            checks.push(check);
        }
    }
    case.insert("checks".into(), checks.into());
    Ok(case.into())
}
