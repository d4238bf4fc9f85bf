//! Outcomes and lateness over time, as columns.

use maud::{Html, html};
use sched_proto::Period;

use super::percent;
use crate::console::reader::{Reader, number};
use crate::console::words;

/// Labels along the time axis.
const TIME_LABELS: usize = 4;

/// One part of a column: its label, its class and its value.
type Part<'a> = (&'a str, &'a str, u64);

pub fn outcomes(reader: &Reader, periods: &[Period]) -> Html {
    let parts = |period: &Period| {
        let Period { succeeded, skipped, cancelled, missed, failed, .. } = *period;
        [
            ("succeeded", succeeded),
            ("skipped", skipped),
            ("cancelled", cancelled),
            ("missed", missed),
            ("failed", failed),
        ]
        .map(|(state, count)| (reader.word(state), words::tone(state), count))
        .to_vec()
    };
    let columns: Vec<Vec<Part>> = periods.iter().map(parts).collect();
    let mut legend = parts(&Period::default());
    for (index, part) in legend.iter_mut().enumerate() {
        part.2 = columns.iter().map(|column| column[index].2).sum();
    }
    legend.retain(|part| part.2 > 0);
    let title = reader.t("Outcomes", "运行结果");
    Chart { reader, title, periods, columns, legend, is_stacked: true, format: &number }.draw()
}

pub fn lateness(reader: &Reader, periods: &[Period]) -> Html {
    let parts = |period: &Period| {
        let parts = [("p99", "pale", period.lateness_p99_ms), ("p50", "deep", period.lateness_p50_ms)];
        parts.into_iter().filter_map(|(label, class, millis)| Some((label, class, millis?))).collect()
    };
    let columns: Vec<Vec<Part>> = periods.iter().map(parts).collect();
    let legend = columns.iter().rfind(|column| !column.is_empty()).cloned().unwrap_or_default();
    let (title, format) = (reader.t("Lateness", "触发延迟"), &|millis| reader.duration(Some(millis)));
    Chart { reader, title, periods, columns, legend, is_stacked: false, format }.draw()
}

struct Chart<'a> {
    reader: &'a Reader,
    title: &'a str,
    periods: &'a [Period],
    columns: Vec<Vec<Part<'a>>>,
    legend: Vec<Part<'a>>,
    /// Otherwise each part stands on the axis, in front of the one before.
    is_stacked: bool,
    format: &'a dyn Fn(u64) -> String,
}

impl Chart<'_> {
    fn draw(&self) -> Html {
        let height = |column: &Vec<Part>| {
            let values = column.iter().map(|part| part.2);
            if self.is_stacked { values.sum() } else { values.max().unwrap_or(0) }
        };
        let top = round_up(self.columns.iter().map(height).max().unwrap_or(0));
        let (count, step) = (self.periods.len(), self.periods.len().div_ceil(TIME_LABELS).max(1));
        html! {
            section.card {
                header {
                    h2 { (self.title) }
                    .aside.legend {
                        @for (label, class, value) in &self.legend { span.(class) { (label) " " b { ((self.format)(*value)) } } }
                    }
                }
                .chart {
                    svg role="img" aria-label=(self.title) {
                        @for (share, value) in [(0.0, top), (0.5, top / 2), (1.0, 0)] {
                            line x2="100%" y1=(percent(share)) y2=(percent(share)) {}
                            @if !self.legend.is_empty() {
                                text x="-8" y=(percent(share)) dy="4" text-anchor="end" { ((self.format)(value)) }
                            }
                        }
                        @for index in (step / 2..count).step_by(step) {
                            text x=(percent((index as f64 + 0.5) / count as f64)) y="100%" dy="18" text-anchor="middle" { (self.when(index)) }
                        }
                        @for index in 0..count { (self.column(index, top)) }
                        @if self.legend.is_empty() {
                            text x="50%" y="38%" text-anchor="middle" { (self.reader.t("No runs in this time", "这段时间没有运行")) }
                        }
                    }
                }
            }
        }
    }

    fn when(&self, index: usize) -> String {
        let start = |index: usize| self.periods[index].start.unwrap_or_default();
        let spans_days = start(self.periods.len() - 1).unix_ms - start(0).unix_ms > 86_400_000;
        self.reader.format(start(index), if spans_days { "%m-%d %H:%M" } else { "%H:%M" })
    }

    fn column(&self, index: usize, top: u64) -> Html {
        let width = 1.0 / self.periods.len() as f64;
        let (mut base, mut bars, mut tip) = (0.0, Vec::new(), self.when(index));
        for (label, class, value) in self.columns[index].iter().filter(|part| part.2 > 0) {
            // One failure among a million successes must still be seen.
            let height = (*value as f64 / top as f64).max(0.012);
            bars.push((class, 1.0 - base - height, height));
            base += if self.is_stacked { height } else { 0.0 };
            tip += &format!("\n{label} {}", (self.format)(*value));
        }
        let left = index as f64 * width;
        html! {
            g {
                title { (tip) }
                rect.lane x=(percent(left)) width=(percent(width)) height="100%" {}
                @for (class, y, height) in bars {
                    rect.(class) x=(percent(left + width * 0.14)) width=(percent(width * 0.72)) y=(percent(y)) height=(percent(height)) rx="1" {}
                }
            }
        }
    }
}

/// The least round number that is at least this, and whose half is whole.
fn round_up(value: u64) -> u64 {
    let unit = 10u64.pow(value.max(1).ilog10());
    let steps = [1, 2, 3, 4, 6, 8, 10].map(|step| unit.saturating_mul(step));
    steps.into_iter().find(|top| *top >= value && top % 2 == 0).unwrap_or(value)
}
