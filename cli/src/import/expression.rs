//! Cron expressions, rewritten where another scheduler does not do what they say.

use super::collector::Draft;

/// How many values each field has, from seconds to weekdays.
const LENGTHS: [u32; 6] = [60, 60, 24, 31, 12, 7];

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Unix,
    Quartz,
}

/// Gives the job a schedule that fires when the expression did.
pub fn set_cron(draft: &mut Draft, expression: &str, dialect: Dialect) {
    let lengths =
        LENGTHS.into_iter().skip(usize::from(dialect == Dialect::Unix)).chain(std::iter::repeat(u32::MAX));
    let mut fields = Vec::new();
    for (field, length) in expression.split_whitespace().zip(lengths) {
        let parts: Vec<_> = field.split(',').map(|part| rewrite(part, length, dialect, draft)).collect();
        fields.push(parts.join(","));
    }
    draft.job.cron = Some(fields.join(" ").into());
}

fn rewrite(part: &str, length: u32, dialect: Dialect, draft: &mut Draft) -> String {
    let (range, step) =
        part.split_once('/').map_or((part, None), |(range, step)| (range, step.parse::<u32>().ok()));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let is_named = first.len() >= 3 && first.chars().all(|c| c.is_ascii_alphabetic());
    if dialect == Dialect::Unix
        && matches!((first.parse::<u32>(), last.parse()), (Ok(first), Ok(last)) if first > last)
    {
        draft.note(format!(
            "`{part}` runs backwards, which most crons never match; here it wraps round and fires"
        ));
    }
    match step {
        Some(_) if is_named && dialect == Dialect::Quartz => {
            draft.note(format!(
                "Quartz ignores a step after a name, so `{part}` is now `{range}`, as it fired there"
            ));
            range.to_owned()
        }
        Some(step) if step > length => {
            // A leading `*` is kept, since the day fields and daylight saving depend on it.
            let real = if matches!(first, "*" | "") { format!("*/{length}") } else { first.to_owned() };
            draft.note(format!(
                "`{part}` is longer than its field and only ever matched the first value, so it is now `{real}`; \
                 `every` gives a true fixed rate"
            ));
            real
        }
        Some(_) if is_named && !range.contains('-') => {
            draft.note(format!("crons differ on a step after a name; here `{part}` takes the step"));
            part.to_owned()
        }
        _ => part.to_owned(),
    }
}
