//! All systems side by side, and the table and chart that the docs show.

mod chart;
mod table;

use std::fs::{self, File};
use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::options::{Options, SystemName, Workload};
use crate::tally::percentile_ms;
use crate::workloads::{self, Outcome};

const WORKLOADS: [Workload; 5] =
    [Workload::Sustained, Workload::Burst, Workload::Idle, Workload::Failover, Workload::Memory];
const BEGIN: &str = "<!-- bench/run writes from here -->\n";
const END: &str = "<!-- to here -->";

/// The trials that gave a result, passing or not.
pub struct Results(Vec<Outcome>);

impl Results {
    fn get(&self, system: SystemName, workload: Workload) -> Option<&Outcome> {
        self.0.iter().find(|outcome| outcome.system == system && outcome.workload == workload)
    }
}

/// Whether the system is measured on the workload at all. Memory is compared at a rate that only two reach.
fn applies(system: SystemName, workload: Workload) -> bool {
    match workload {
        Workload::Failover => system != SystemName::Bullmq,
        Workload::Memory => matches!(system, SystemName::Schedd | SystemName::RatchJob),
        _ => true,
    }
}

/// Fails if schedd fails a workload or a system cannot be measured. A peer that falls short is only a result.
pub async fn compare(options: &Options) -> Result<()> {
    let page_path = options.docs.join("benchmarks.md");
    let page =
        fs::read_to_string(&page_path).with_context(|| format!("cannot read {}", page_path.display()))?;
    let around = page.split_once(BEGIN).and_then(|(head, rest)| Some((head, rest.split_once(END)?.1)));
    let (head, foot) =
        around.with_context(|| format!("{} has lost the marks around its table", page_path.display()))?;
    let (mut results, mut failures) = (Results(Vec::new()), Vec::new());
    for workload in WORKLOADS {
        for system in SystemName::ALL.into_iter().filter(|system| applies(*system, workload)) {
            eprintln!("{workload} on {system}");
            match workloads::run(workload, &Options { system, ..options.clone() }).await {
                Err(error) => failures.push(format!("{workload} on {system}: {error:#}")),
                Ok(outcome) => {
                    outcome.print();
                    let own = outcome.failures.iter().filter(|_| system == SystemName::Schedd);
                    failures.extend(own.map(|failure| format!("{workload} on {system}: {failure}")));
                    results.0.push(outcome);
                }
            }
        }
    }
    let table = format!("{}\n{}\n", table::write(&results), machine(options)?);
    eprintln!("\n{table}");
    fs::write(
        &page_path,
        format!("{head}{BEGIN}\n{table}\n![The same figures as bars](benchmarks.svg)\n\n{END}{foot}"),
    )?;
    fs::write(options.docs.join("benchmarks.svg"), chart::draw(&results))?;
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

fn machine(options: &Options) -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name\t: "))
        .unwrap_or(std::env::consts::ARCH);
    let memory = rustix::system::sysinfo();
    let gibibytes = (memory.totalram as f64 * f64::from(memory.mem_unit) / f64::from(1 << 30)).round();
    let (cores, sync_ms) =
        (std::thread::available_parallelism()?, sync_ms(tempfile::tempfile_in(&options.dir)?)?);
    let scale = if options.scale == 1.0 {
        String::new()
    } else {
        format!(" All sizes were scaled by {}.", options.scale)
    };
    let day = jiff::Timestamp::now().strftime("%F");
    Ok(format!(
        "One run on {day}: {cores} cores of {model}, {gibibytes} GiB, and {sync_ms:.2} ms to append 4 KiB and sync.{scale}"
    ))
}

fn sync_ms(mut file: File) -> Result<f64> {
    let mut times_us = Vec::new();
    for _ in 0..200 {
        let began = Instant::now();
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
        times_us.push(began.elapsed().as_micros() as i32);
    }
    Ok(percentile_ms(&mut times_us, 50))
}
