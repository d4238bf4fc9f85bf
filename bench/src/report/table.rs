//! The measures of the comparison, and their table in Markdown.

use super::{Results, applies};
use crate::options::{SystemName, Workload};
use crate::workloads::Outcome;

pub struct Measure {
    pub title: &'static str,
    pub unit: &'static str,
    pub workload: Workload,
    pub figure: fn(&Outcome) -> f64,
}

pub const MEASURES: [Measure; 6] = [
    Measure {
        title: "Sustained rate",
        unit: "runs/s",
        workload: Workload::Sustained,
        figure: |outcome| outcome.jobs.into(),
    },
    Measure {
        title: "Burst, last start",
        unit: "ms",
        workload: Workload::Burst,
        figure: |outcome| outcome.counts.max_ms,
    },
    Measure {
        title: "Idle lateness, p50",
        unit: "ms",
        workload: Workload::Idle,
        figure: |outcome| outcome.counts.p50_ms,
    },
    Measure {
        title: "Idle lateness, p99",
        unit: "ms",
        workload: Workload::Idle,
        figure: |outcome| outcome.counts.p99_ms,
    },
    Measure {
        title: "Failover, longest wait",
        unit: "ms",
        workload: Workload::Failover,
        figure: |outcome| outcome.counts.gap_ms,
    },
    Measure {
        title: "Memory of the servers",
        unit: "MB",
        workload: Workload::Memory,
        figure: |outcome| outcome.rss_mb,
    },
];

impl Measure {
    pub fn higher_is_better(&self) -> bool {
        self.workload == Workload::Sustained
    }

    pub fn of(&self, results: &Results, system: SystemName) -> Option<f64> {
        results.get(system, self.workload).map(self.figure).filter(|figure| figure.is_finite())
    }

    /// The figure, with whatever was lost or doubled on the way: a lateness means little without that.
    pub fn words(&self, results: &Results, system: SystemName) -> String {
        let (Some(outcome), Some(figure)) = (results.get(system, self.workload), self.of(results, system))
        else {
            return if applies(system, self.workload) { "no result" } else { "not measured" }.into();
        };
        let mut words = format!("{} {}", number(figure), self.unit);
        for (count, what) in [(outcome.counts.lost, "lost"), (outcome.counts.duplicates, "doubled")] {
            if count > 0 || self.workload == Workload::Failover {
                words += &format!(", {} {what}", thousands(count));
            }
        }
        words
    }
}

pub fn title(system: SystemName) -> &'static str {
    match system {
        SystemName::Schedd => "schedd",
        SystemName::RatchJob => "ratch-job",
        SystemName::Quartz => "Quartz",
        SystemName::Bullmq => "BullMQ",
    }
}

fn number(figure: f64) -> String {
    if figure < 100.0 && figure.fract() != 0.0 {
        format!("{figure:.1}")
    } else {
        thousands(figure.round() as u64)
    }
}

fn thousands(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", thousands(number / 1000), number % 1000)
    }
}

pub fn write(results: &Results) -> String {
    let titles = SystemName::ALL.map(title).join(" | ");
    let mut table = format!("| | {titles} | schedd against ratch-job |\n|---|---|---|---|---|---|\n");
    for measure in &MEASURES {
        let cells = SystemName::ALL.map(|system| measure.words(results, system)).join(" | ");
        let both = measure.of(results, SystemName::Schedd).zip(measure.of(results, SystemName::RatchJob));
        let ratio =
            match both.map(|(own, peer)| if measure.higher_is_better() { own / peer } else { peer / own }) {
                Some(ratio) if ratio >= 1.0 => format!("{ratio:.1}x better"),
                Some(ratio) => format!("{:.1}x worse", 1.0 / ratio),
                None => String::new(),
            };
        table += &format!("| {} | {cells} | {ratio} |\n", measure.title);
    }
    table
}
