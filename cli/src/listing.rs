//! Lists: fetching their pages, writing them in each form, and watching them change.
//!
//! JSON and CSV are written a page at a time, so exporting all of history takes the memory of one page. A table
//! needs every row before it knows its widths.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;

use serde::Serialize;
use serde_json::Value;

use crate::exit::is_outage;
use crate::output::{self, Format, Table, Tone, csv_line, text};

/// The most rows that the cluster gives at once.
const PAGE_ROWS: usize = 10_000;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// What a list holds.
pub trait Row: Serialize + Sized {
    /// What to say in place of an empty table.
    const NONE: &str;
    /// The JSON fields that are the columns of CSV, separated by spaces.
    const FIELDS: &str;

    fn table(rows: &[Self]) -> Table;
}

/// Some rows, and the cursor of the rest.
pub type Page<T> = (Vec<T>, Option<String>);

#[derive(clap::Args, Default)]
pub struct Watch {
    /// Keep showing it as it changes, until interrupted
    #[arg(short, long)]
    watch: bool,
}

impl Watch {
    /// Prints what `render` gives: once, or whenever it changes. A watch outlasts an outage.
    pub async fn show(&self, format: Format, render: impl AsyncFn() -> Result<String>) -> Result<()> {
        if !self.watch {
            return output::print(render().await?);
        }
        let redraw = format == Format::Table && io::stdout().is_terminal();
        let mut shown = None;
        loop {
            match render().await {
                Ok(frame) if shown.as_ref() == Some(&frame) => {}
                Ok(frame) if redraw => output::print(on_screen(shown.insert(frame)))?,
                Ok(frame) => output::print(shown.insert(frame))?,
                Err(error) if is_outage(&error) => {
                    output::note(Tone::Warning.on_stderr(&text::line(&error.to_string())));
                    shown = None;
                }
                Err(error) => return Err(error),
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    /// Prints a list, up to `limit` rows. `fetch` gives the page at a cursor, of at most so many rows.
    pub async fn list<T: Row>(
        &self,
        format: Format,
        limit: Option<usize>,
        fetch: impl AsyncFn(String, u32) -> Result<Page<T>>,
    ) -> Result<()> {
        if !self.watch {
            if write(format, limit, &fetch, output::print).await? && format == Format::Table {
                output::note(Tone::Faint.on_stderr("There may be more: raise --limit."));
            }
            return Ok(());
        }
        self.show(format, async || {
            let mut frame = Vec::new();
            let keep = |bytes| {
                frame.extend(bytes);
                Ok(())
            };
            write(format, limit, &fetch, keep).await?;
            Ok(String::from_utf8(frame)?)
        })
        .await
    }
}

/// Clears the screen and keeps the top of the frame on it.
fn on_screen(frame: &str) -> String {
    let height = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| usize::from(size.ws_row));
    let room = height.checked_sub(1).unwrap_or(usize::MAX);
    frame.split_inclusive('\n').take(room).fold("\x1b[H\x1b[2J".into(), |screen, line| screen + line)
}

/// Writes the pages to `sink`, and says whether the limit cut the list short.
async fn write<T: Row>(
    format: Format,
    limit: Option<usize>,
    fetch: &impl AsyncFn(String, u32) -> Result<Page<T>>,
    mut sink: impl FnMut(Vec<u8>) -> Result<()>,
) -> Result<bool> {
    let limit = limit.unwrap_or(usize::MAX);
    let (mut cursor, mut count, mut kept, mut progress) = (Some(String::new()), 0, Vec::new(), None);
    let mut opening = match format {
        Format::Csv => csv_line(&T::FIELDS.split(' ').map(Value::from).collect::<Vec<_>>())?,
        Format::Json => b"[".into(),
        Format::Table | Format::Jsonl => Vec::new(),
    };
    while let Some(at) = cursor.take_if(|_| count < limit) {
        let rows;
        (rows, cursor) = fetch(at, (limit - count).min(PAGE_ROWS) as u32).await?;
        let mut page = std::mem::take(&mut opening);
        for row in rows {
            match format {
                Format::Table => kept.push(row),
                _ => page.extend(encode(format, &row, count == 0)?),
            }
            count += 1;
        }
        sink(page)?;
        if count >= PAGE_ROWS && (format == Format::Table || !io::stdout().is_terminal()) {
            progress.get_or_insert_with(|| output::progress("")).set_message(format!("{count} rows"));
        }
    }
    drop(progress);
    match format {
        Format::Table if kept.is_empty() => sink(format!("{}\n", T::NONE).into())?,
        Format::Table => sink(T::table(&kept).to_string().into())?,
        Format::Json => sink(if count == 0 { "]\n" } else { "\n]\n" }.into())?,
        Format::Jsonl | Format::Csv => {}
    }
    Ok(cursor.is_some())
}

fn encode<T: Row>(format: Format, row: &T, first: bool) -> Result<Vec<u8>> {
    Ok(match format {
        Format::Csv => {
            let fields = serde_json::to_value(row)?;
            csv_line(T::FIELDS.split(' ').map(|field| &fields[field]))?
        }
        Format::Json => {
            let indented = output::json(row, true)?.replace('\n', "\n  ");
            format!("{}\n  {indented}", if first { "" } else { "," }).into()
        }
        Format::Jsonl | Format::Table => (output::json(row, false)? + "\n").into(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    impl Row for Value {
        const NONE: &str = "None.";
        const FIELDS: &str = "n absent";

        fn table(rows: &[Value]) -> Table {
            Table::of(["N"], rows.iter().map(|row| [(&row["n"]).into()]))
        }
    }

    /// Lists `rows` numbers, in pages of at most two with an empty page before each.
    async fn listed(format: Format, rows: usize, limit: Option<usize>) -> (String, bool) {
        let fetch = async |cursor: String, most: u32| {
            let Ok(first) = cursor.parse::<usize>() else {
                return Ok((Vec::new(), Some(cursor.strip_prefix('+').unwrap_or("0").replace(' ', ""))));
            };
            let end = rows.min(first + 2.min(most as usize));
            Ok(((first..end).map(|n| json!({"n": n})).collect(), (end < rows).then(|| format!("+ {end}"))))
        };
        let mut written = Vec::new();
        let keep = |bytes| {
            written.extend(bytes);
            Ok(())
        };
        let cut = write(format, limit, &fetch, keep).await.unwrap();
        (String::from_utf8(written).unwrap(), cut)
    }

    #[tokio::test]
    async fn short_and_empty_pages_make_one_list() {
        let whole = serde_json::to_string_pretty(&json!([{"n": 0}, {"n": 1}, {"n": 2}])).unwrap();
        assert_eq!(listed(Format::Json, 3, None).await, (whole + "\n", false));
        assert_eq!(listed(Format::Json, 0, None).await, ("[]\n".into(), false));
        assert_eq!(listed(Format::Csv, 9, Some(3)).await, ("n,absent\n0,\n1,\n2,\n".into(), true));
        assert_eq!(listed(Format::Jsonl, 1, Some(3)).await, ("{\"n\":0}\n".into(), false));
    }
}
