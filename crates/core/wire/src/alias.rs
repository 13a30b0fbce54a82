use std::borrow::Cow;

use sha2::{Digest, Sha256};

/// The longest tool name that model APIs accept.
const MAX_LEN: usize = 64;
/// Marks an alias that ends in a digest.
const MARK: &str = "---";
const DIGEST_LEN: usize = 16;

/// The name under which a model sees the target `name`. It matches `^[a-zA-Z0-9_-]{1,64}$`.
///
/// An alias depends on nothing but its name, so it is the same on every node and does not change
/// when other targets come and go. Two names never share one.
///
/// ```
/// use pillion_wire::alias;
///
/// assert_eq!(alias("lookup_order"), "lookup_order");
/// assert_eq!(alias("mail.search"), "mail__search");
/// assert!(alias("mail.search/all").starts_with("mail__search_all---"));
/// ```
pub fn alias(name: &str) -> Cow<'_, str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let readable: Cow<str> = match name.chars().all(allowed) {
        true => name.into(),
        false => name.replace('.', "__").replace(|c| !allowed(c), "_").into(),
    };
    // An alias that can be read back into its name belongs to that name alone.
    let reversible = readable.replace("__", ".") == name && !readable.contains(MARK);
    if reversible && (1..=MAX_LEN).contains(&readable.len()) {
        return readable;
    }
    // The end is kept, since the tool's own name says more than its prefix.
    let start = readable.len().saturating_sub(MAX_LEN - MARK.len() - DIGEST_LEN);
    let digest =
        Sha256::digest(name).iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    format!("{}{MARK}{digest:0DIGEST_LEN$x}", &readable[start..]).into()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::alias;

    #[test]
    fn names_that_look_alike_get_different_valid_aliases() {
        let mut names = vec![String::new()];
        for at in 0..1555 {
            let stem = names[at].clone();
            names.extend(["a", ".", "_", "-", "/", "é"].map(|next| format!("{stem}{next}")));
        }
        names.extend((55..70).flat_map(|n| ["x", "y"].map(|p| format!("{p}.{}", "a".repeat(n)))));
        names.push(alias("a/b").into_owned());
        let aliases: HashSet<_> = names.iter().map(|name| alias(name)).collect();
        assert_eq!(aliases.len(), names.len());
        for alias in aliases {
            let allowed = alias.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
            assert!(allowed && (1..=64).contains(&alias.len()), "{alias}");
        }
    }
}
