//! The rows of XXL-JOB's tables, from the admin's JSON or from a dump, by column name.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use sched_core::job::parse_texts;
use serde_json::Value;

use crate::import::words::folded;

/// The columns that are read. A job's come first.
const COLUMNS: [&str; 22] = [
    "id",
    "jobgroup",
    "executorroutestrategy",
    "executorhandler",
    "executorparam",
    "executorblockstrategy",
    "executortimeout",
    "executorfailretrycount",
    "gluetype",
    "gluesource",
    "childjobid",
    "triggerstatus",
    "jobdesc",
    "name",
    "author",
    "alarmemail",
    "jobcron",
    "scheduletype",
    "scheduleconf",
    "misfirestrategy",
    "appname",
    "addresstype",
];
/// How many of them every version of the job table has.
const JOB_COLUMNS: usize = 12;

/// What a backslash in a dump means.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Backslashes {
    /// `\n`, `\t` and `\\` stand for one character each, as `mysql --batch` writes them
    Escapes,
    /// Each is itself
    Literal,
}

pub struct Row {
    pub file: String,
    pub cells: HashMap<&'static str, String>,
}

impl Row {
    /// The cell as it is. A missing or null one is empty.
    pub fn raw(&self, column: &str) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn text(&self, column: &str) -> &str {
        self.raw(column).trim()
    }

    /// A whole number. An empty cell is 0.
    pub fn number(&self, column: &str) -> Result<u64, String> {
        let text = self.text(column);
        whole_number(text)
            .or(text.is_empty().then_some(0))
            .ok_or_else(|| format!("{column} `{text}` is not a whole number"))
    }
}

/// Reads a number as a spreadsheet may show it: `1800`, `1800.00`, `1,800` or `1.80E+03`.
pub fn whole_number(text: &str) -> Option<u64> {
    if text.contains(['E', 'e']) {
        return text.parse::<f64>().ok()?.to_string().parse().ok();
    }
    let whole = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| text.strip_suffix(zeros)).unwrap_or(text);
    let groups: Vec<&str> = whole.split([',', '.', ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    groups[1..].iter().all(|group| group.len() == 3).then(|| groups.concat().parse().ok())?
}

fn column(name: &str) -> Option<&'static str> {
    let name = folded(name);
    COLUMNS.into_iter().find(|column| *column == name)
}

/// A file's rows, and how many the admin said that there are in all.
pub fn read(file: &str, text: &str, backslashes: Option<Backslashes>) -> Result<(Vec<Row>, usize)> {
    if text.trim_start().starts_with(['{', '[']) {
        return from_json(file, text);
    }
    Ok((from_table(file, text, backslashes)?, 0))
}

fn from_json(file: &str, text: &str) -> Result<(Vec<Row>, usize)> {
    let documents = parse_texts(text, file)?;
    let (mut list, mut total) = (documents.first().unwrap_or(&Value::Null), 0);
    while let Value::Object(reply) = list {
        let field = |names: &[&str]| {
            reply.iter().find(|(key, _)| names.contains(&&*folded(key))).map(|(_, value)| value)
        };
        total = field(&["recordsfiltered", "total"])
            .and_then(|total| total.as_str()?.parse().ok())
            .unwrap_or(total);
        list = field(&["data"]).unwrap_or(&Value::Null);
    }
    let expected = || {
        format!(
            "{file} has no list of rows; save the reply of /jobinfo/pageList or /jobgroup/pageList, signed in"
        )
    };
    let rows = list.as_array().with_context(expected)?.iter().map(|row| {
        let cells = row.as_object().with_context(expected)?.iter();
        let cells =
            cells.filter_map(|(name, value)| Some((column(name)?, value.as_str()?.replace("\r\n", "\n"))));
        Ok(Row { file: file.to_owned(), cells: cells.collect() })
    });
    Ok((rows.collect::<Result<_>>()?, total))
}

/// The text from the header on, and the header's delimiter. Titles above it are passed over.
fn find_header(text: &str) -> Option<(&str, u8)> {
    let mut rest = text;
    for line in text.split_inclusive('\n').take(100) {
        for delimiter in *b"\t,;|" {
            let has = |wanted| line.split(char::from(delimiter)).any(|name| column(name) == Some(wanted));
            if has("id") && (has("jobgroup") || has("appname")) {
                return Some((rest, delimiter));
            }
        }
        rest = &rest[line.len()..];
    }
    None
}

/// Whether a tab-separated dump has been through a spreadsheet, which quotes cells. `mysql` never does.
fn has_quoted_cells(table: &str) -> bool {
    let cells = || table.split(['\t', '\n']);
    let is_quoted = |cell: &str| {
        let inner = cell.strip_circumfix('"', '"');
        inner.is_some_and(|inner| inner.contains(['"', ',']) && !inner.replace("\"\"", "").contains('"'))
    };
    let width = |line: &str| line.matches('\t').count();
    let header = table.lines().next().unwrap_or_default();
    let header_width = width(header);
    let has_broken_row = table.lines().any(|line| !line.trim().is_empty() && width(line) != header_width);
    let has_bare_quote = cells().any(|cell| cell.contains('"') && !cell.starts_with('"'));
    header.contains('"')
        || (has_broken_row && table.contains("\t\""))
        || (cells().any(is_quoted) && !has_bare_quote)
}

fn from_table(file: &str, text: &str, backslashes: Option<Backslashes>) -> Result<Vec<Row>> {
    let (table, delimiter) = find_header(text).with_context(|| {
        format!("{file} has no header with `id` and `job_group` or `app_name`; dump xxl_job_info or xxl_job_group with its column names")
    })?;
    let quoting = delimiter != b'\t' || has_quoted_cells(table);
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .quoting(quoting)
        .flexible(true)
        .from_reader(table.as_bytes());
    let header: Vec<_> = reader.headers()?.iter().map(column).collect();
    if header.contains(&Some("jobgroup")) {
        let schedule: &[&str] =
            if header.contains(&Some("jobcron")) { &[] } else { &["scheduletype", "scheduleconf"] };
        let missing =
            COLUMNS[..JOB_COLUMNS].iter().chain(schedule).find(|column| !header.contains(&Some(column)));
        ensure!(
            missing.is_none(),
            "{file} lacks the column {}; dump the table with SELECT *",
            missing.unwrap_or(&"")
        );
    }
    let needed = header.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let lines_above = text[..text.len() - table.len()].lines().count() as u64;
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record.with_context(|| format!("cannot read {file}"))?;
        if record.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        if record.len() < needed || record.iter().skip(header.len()).any(|cell| !cell.trim().is_empty()) {
            let line = lines_above + record.position().map_or(0, csv::Position::line);
            bail!(
                "{file}:{line}: the row has {} cells and the header {}; remove it, or dump the table again",
                record.len(),
                header.len()
            );
        }
        let cells = header.iter().zip(&record).filter(|(_, cell)| !matches!(cell.trim(), "NULL" | r"\N"));
        let cells = cells.filter_map(|(column, cell)| Some(((*column)?, cell.to_owned())));
        rows.push(Row { file: file.to_owned(), cells: cells.collect() });
    }
    if backslashes.map_or_else(|| judge_backslashes(&rows, delimiter), Ok)? == Backslashes::Escapes {
        for cell in rows.iter_mut().flat_map(|row| row.cells.values_mut()) {
            *cell = unescape(cell).with_context(|| {
                format!("{file} has a backslash that is no escape; give --backslashes literal")
            })?;
        }
    }
    Ok(rows)
}

/// None if the text has a backslash that `mysql` would not have written.
fn unescape(cell: &str) -> Option<String> {
    let (mut plain, mut characters) = (String::new(), cell.chars());
    while let Some(character) = characters.next() {
        plain.push(match character {
            '\\' => match characters.next()? {
                'n' => '\n',
                't' => '\t',
                '0' => '\0',
                '\\' => '\\',
                _ => return None,
            },
            _ => character,
        });
    }
    Some(plain)
}

/// A comma-separated dump may come from `mysql` through a spreadsheet, with escapes, or from a tool that writes
/// none. `D:\new` would be damaged by the wrong guess, so without evidence the user is asked.
fn judge_backslashes(rows: &[Row], delimiter: u8) -> Result<Backslashes> {
    let mut cells = rows.iter().flat_map(|row| row.cells.values());
    if cells.any(|cell| cell.contains(['\n', '\t']) || unescape(cell).is_none()) {
        return Ok(Backslashes::Literal);
    }
    let has_one_line_source = rows.iter().any(|row| row.raw("gluesource").matches(r"\n").count() > 1);
    let in_doubt = rows.iter().find(|row| row.cells.values().any(|cell| cell.contains('\\')));
    match in_doubt.filter(|_| delimiter != b'\t' && !has_one_line_source) {
        None => Ok(Backslashes::Escapes),
        Some(row) => bail!(
            "{}: the backslashes in the row with id {} are ambiguous; give `--backslashes escapes` if the dump \
             began as the output of mysql, or else `--backslashes literal`",
            row.file,
            row.text("id")
        ),
    }
}
