use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use secrecy::{ExposeSecret, SecretString};
use tempfile::NamedTempFile;

use super::mint;
use crate::SetupError;

const FILE: &str = "admin.token";

/// The admin token of the data folder `dir`. The first call makes the folder and the token, both
/// for their owner alone and hidden from git. Processes that start together get the same token.
pub fn admin_token(dir: &Path) -> Result<SecretString, SetupError> {
    if let Some(token) = read_admin_token(dir)? {
        return Ok(token);
    }
    let failed =
        |why: &dyn std::fmt::Display| SetupError::file("admin token", &dir.join(FILE), why);
    create(dir).map_err(|error| failed(&error))?;
    read_admin_token(dir)?.ok_or_else(|| failed(&"it is a link to nothing"))
}

/// The admin token of the data folder `dir`, if it has one. This writes nothing.
pub fn read_admin_token(dir: &Path) -> Result<Option<SecretString>, SetupError> {
    let path = dir.join(FILE);
    let text = match fs::read_to_string(&path) {
        Ok(text) => text,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(SetupError::file("admin token", &path, error)),
    };
    match text.trim_start_matches('\u{feff}').trim() {
        token if super::fits_header(token) => Ok(Some(token.into())),
        _ => {
            let why = "it does not hold one token; delete it to get a new one";
            Err(SetupError::file("admin token", &path, why))
        }
    }
}

fn create(dir: &Path) -> io::Result<()> {
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(dir)?;

    publish(&dir.join(".gitignore"), "*\n")?;
    // The folder may be one in which the user keeps ignore rules of their own.
    let rules = fs::read_to_string(dir.join(".gitignore"))?;
    if !rules.lines().any(|rule| rule == "*" || rule == FILE) {
        let mut file = OpenOptions::new().append(true).open(dir.join(".gitignore"))?;
        file.write_all(format!("\n{FILE}\n").as_bytes())?;
    }
    publish(&dir.join(FILE), &format!("{}\n", mint().expose_secret()))
}

/// Makes an owner-only file appear whole, unless one is there already.
pub(crate) fn publish(path: &Path, text: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}
