//! A YAML or JSON text as a tree that remembers lines and the text of each value.
//!
//! Keeping the text lets the field decide what a value is, so `version: 1.10` among labels stays `1.10`, and
//! `command: true` is a command. Aliases share their target, and each node knows its size once they are
//! expanded, so a small file cannot swell without bound.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use super::misread::Misread;
use crate::job::error::quoted;
use crate::limits::{JOB_FILE_DEPTH, JOB_FILE_EXPANDED_BYTES};

const NODE_WEIGHT: usize = 16;

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub line: u32,
    pub weight: usize,
    depth: u8,
    pub kind: Kind<'a>,
}

#[derive(Clone)]
pub(super) enum Kind<'a> {
    /// Only a plain scalar, one without quotes, can be null, a number or a truth value.
    Scalar {
        text: Cow<'a, str>,
        plain: bool,
    },
    List(Rc<[Node<'a>]>),
    Map(Rc<[Entry<'a>]>),
}

#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub key: Cow<'a, str>,
    pub line: u32,
    pub value: Node<'a>,
}

/// Whether two spellings differ only in letter case, `_` and `-`, as `shardParams` and `shard_params` do.
pub(super) fn same_word(a: &str, b: &str) -> bool {
    fn letters(word: &str) -> impl Iterator<Item = u8> {
        word.bytes().filter(|byte| !matches!(byte, b'_' | b'-')).map(|byte| byte.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

impl<'a> Node<'a> {
    pub fn scalar(line: u32, text: Cow<'a, str>, plain: bool) -> Node<'a> {
        Node { line, weight: NODE_WEIGHT + text.len(), depth: 0, kind: Kind::Scalar { text, plain } }
    }

    fn list(line: u32, items: Vec<Node<'a>>) -> Node<'a> {
        let weight = NODE_WEIGHT + items.iter().map(|item| item.weight).sum::<usize>();
        let depth = items.iter().map(|item| item.depth).max().unwrap_or(0) + 1;
        Node { line, weight, depth, kind: Kind::List(items.into()) }
    }

    pub fn map(line: u32, entries: Vec<Entry<'a>>) -> Node<'a> {
        let weights = entries.iter().map(|entry| NODE_WEIGHT + entry.key.len() + entry.value.weight);
        let depth = entries.iter().map(|entry| entry.value.depth).max().unwrap_or(0) + 1;
        Node { line, weight: NODE_WEIGHT + weights.sum::<usize>(), depth, kind: Kind::Map(entries.into()) }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Scalar { text, plain: true } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// A map's entries. Anything else has none.
    pub fn entries(&self) -> &[Entry<'a>] {
        if let Kind::Map(entries) = &self.kind { entries } else { &[] }
    }

    pub fn entry(&self, field: &str) -> Option<&Entry<'a>> {
        self.entries().iter().find(|entry| same_word(&entry.key, field))
    }

    /// The line of a path such as `steps.2.command`, or of as much of it as is there.
    pub fn line_of(&self, path: &str) -> u32 {
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        let child = match &self.kind {
            Kind::List(items) => {
                first.parse().ok().and_then(|index: usize| items.get(index)).map(|item| (item.line, item))
            }
            _ => self.entry(first).map(|entry| (entry.line, &entry.value)),
        };
        child.map_or(self.line, |(line, child)| if rest.is_empty() { line } else { child.line_of(rest) })
    }
}

/// JSON lets some characters stand bare that YAML refuses and a terminal may obey. Other text is left as it is.
pub(super) fn escape_unprintable(text: &str) -> Cow<'_, str> {
    let is_unprintable = |character| matches!(character, '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}');
    let is_json = || serde_json::from_str::<IgnoredAny>(text.trim_start_matches('\u{feff}')).is_ok();
    if !text.contains(is_unprintable) || !is_json() {
        return text.into();
    }
    let mut json = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unprintable(character) {
            true => json += &format!("\\u{:04x}", u32::from(character)),
            false => json.push(character),
        }
    }
    json.into()
}

/// The documents of a text, which has been through [`escape_unprintable`].
pub(super) fn parse(text: &str) -> Result<Vec<Node<'_>>, Misread> {
    let options = serde_saphyr::granit_parser::options! { emit_comments: false };
    let events = Parser::new_from_str_with_options(text, options);
    let mut builder = Builder { text, events, anchors: HashMap::new(), weight: 0 };
    std::iter::from_fn(|| builder.node(0).transpose()).collect()
}

struct Builder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node<'a>>,
    weight: usize,
}

impl<'a> Builder<'a> {
    /// The next node, or None at the end of the enclosing list, map or text.
    fn node(&mut self, depth: u8) -> Result<Option<Node<'a>>, Misread> {
        loop {
            let Some(next) = self.events.next_event() else { return Ok(None) };
            let (event, span) = next.map_err(|error| self.syntax_error(&error))?;
            let line = span.start.line() as u32;
            let is_tagged_text = event.tag().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
            if event.tag().is_some_and(|tag| tag.original_handle() != "!!") {
                return Err(Misread::new(line, "a value that begins with `!` needs quotes"));
            }
            let too_deep =
                || Misread::new(line, format!("lists and maps are nested more than {JOB_FILE_DEPTH} deep"));
            let anchor = event.anchor_id();
            let node = match event {
                Event::Scalar { value, style, .. } => {
                    Node::scalar(line, value, matches!(style, ScalarStyle::Plain { .. }) && !is_tagged_text)
                }
                Event::Alias { anchor_id, .. } => {
                    let target = self.anchors.get(&anchor_id).cloned();
                    target.ok_or_else(|| Misread::new(line, "an alias cannot stand inside what it names"))?
                }
                Event::SequenceStart { .. } | Event::MappingStart { .. } if depth >= JOB_FILE_DEPTH => {
                    return Err(too_deep());
                }
                Event::SequenceStart { .. } => self.collection(|builder| builder.list(line, depth + 1))?,
                Event::MappingStart { .. } => self.collection(|builder| builder.map(line, depth + 1))?,
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => {
                    return Ok(None);
                }
                _ => continue,
            };
            self.weight += node.weight;
            if self.weight > JOB_FILE_EXPANDED_BYTES {
                return Err(Misread::too_heavy(line));
            }
            if node.depth > JOB_FILE_DEPTH {
                return Err(too_deep());
            }
            if let Some(anchor) = anchor {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
    }

    /// Builds a list or a map, whose weight then stands for that of its parts.
    fn collection(
        &mut self,
        build: impl FnOnce(&mut Self) -> Result<Node<'a>, Misread>,
    ) -> Result<Node<'a>, Misread> {
        let before = self.weight;
        let node = build(self)?;
        // What a merge passed over was work too, and stays counted.
        self.weight = before.max(self.weight.saturating_sub(node.weight));
        Ok(node)
    }

    fn list(&mut self, line: u32, depth: u8) -> Result<Node<'a>, Misread> {
        let items = std::iter::from_fn(|| self.node(depth).transpose()).collect::<Result<_, _>>()?;
        Ok(Node::list(line, items))
    }

    fn map(&mut self, line: u32, depth: u8) -> Result<Node<'a>, Misread> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        while let Some(key) = self.node(depth)? {
            let line = key.line;
            let (Kind::Scalar { text: key, plain }, Some(value)) = (key.kind, self.node(depth)?) else {
                return Err(Misread::new(
                    line,
                    "a key must be text; a value that begins with `{` needs quotes",
                ));
            };
            match value.kind {
                Kind::List(maps) if plain && key == "<<" => merged.extend(maps.iter().cloned()),
                _ if plain && key == "<<" => merged.push(value),
                _ => entries.push(Entry { key, line, value }),
            }
        }
        let mut seen = HashSet::with_capacity(entries.len());
        if let Some(second) = entries.iter().find(|entry| !seen.insert(&*entry.key)) {
            return Err(Misread::new(
                second.line,
                format!("{} is given twice; keep one", quoted(&second.key)),
            ));
        }
        if let Some(other) = merged.iter().find(|source| !matches!(source.kind, Kind::Map(_))) {
            return Err(Misread::new(other.line, "`<<` can merge only maps"));
        }
        let inherited = merged.iter().flat_map(Node::entries).filter(|entry| seen.insert(&entry.key));
        let inherited: Vec<_> = inherited.cloned().collect();
        entries.extend(inherited);
        Ok(Node::map(line, entries))
    }

    fn syntax_error(&self, error: &ScanError) -> Misread {
        let line = error.marker().line();
        let source = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let remedy = match source.split_once("cron:") {
            Some((_, expression)) if expression.trim_start().starts_with(['*', '@']) => {
                "put the cron expression in quotes"
            }
            _ if source.starts_with('\t') => "indent with spaces, not tabs",
            _ => "check the indentation, and put values that hold `: ` or begin with a sign in quotes",
        };
        Misread::new(
            line as u32,
            format!("not valid YAML or JSON: {}; {remedy}", error.info().replace(char::is_control, " ")),
        )
    }
}
