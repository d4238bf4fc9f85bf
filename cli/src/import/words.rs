//! Making a source's text safe for the place where it goes.

/// Text that a worker will not search for `${env:NAME}`.
pub fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// The text as one word of a shell command.
pub fn shell_word(text: &str) -> String {
    let is_plain =
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,+@".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// As much of a text as can begin a name.
pub fn name_part(text: &str) -> String {
    let safe = |c: char| if c.is_alphanumeric() || "_.".contains(c) { c } else { '-' };
    text.chars().take(56).map(safe).collect::<String>().trim_matches(['-', '.']).to_owned()
}

/// Six hexadecimal digits that tell one text from another, and never change.
pub fn fingerprint(text: &str) -> String {
    format!("{:06x}", crc32fast::hash(text.as_bytes()) >> 8)
}

/// A key or a column's name without letter case and separators, so that its spellings compare equal.
pub fn folded(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
