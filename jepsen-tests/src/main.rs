//! Runs trials and checks them. It exits 0 only on a valid verdict.

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Parser, ValueEnum};
use jepsen_tests::check::{Report, Verdict, check};
use jepsen_tests::evidence::{Evidence, Family, FaultKind};
use jepsen_tests::real::{self, Binaries, Options};
use jepsen_tests::{sim, timeline};
use tokio::signal::unix::{SignalKind, signal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about = "Shows that schedd keeps its promises under faults")]
enum Command {
    /// Runs one trial on real processes.
    Run(Trial),
    /// Runs seeds of the simulation.
    Sim {
        /// The first seed.
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[arg(long, default_value_t = 1)]
        seeds: u64,
        /// Stops once this many seeds have failed.
        #[arg(long, default_value_t = 5)]
        failures: usize,
        /// Where the evidence of a failed seed, or of a single one, is saved.
        #[arg(long, default_value = "target/trials")]
        out: PathBuf,
    },
    /// Checks saved evidence again, and draws its timeline beside it.
    Check { evidence: PathBuf },
    /// The worker process of a real trial.
    #[command(hide = true)]
    Worker { brief: String },
}

#[derive(Args)]
struct Trial {
    /// Decides the jobs, the calls and the faults. Real processes do not replay exactly.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How long faults are injected. Healing and checking take some 20 s more.
    #[arg(long, default_value_t = 60)]
    seconds: u32,
    /// By default 3 for an even seed, and 5 for an odd one.
    #[arg(long, value_parser = clap::value_parser!(u8).range(3..=5))]
    nodes: Option<u8>,
    /// Gives each node an ext4 image, and adds power cuts and slow, failing and full disks. It needs root.
    #[arg(long)]
    disks: bool,
    /// Only these faults. Given with no value, there is none.
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    faults: Option<Vec<FaultKind>>,
    /// A `schedd` that was built with the feature `faults`. By default one is built.
    #[arg(long)]
    schedd: Option<PathBuf>,
    /// Where the evidence, the timeline and the logs are saved.
    #[arg(long, default_value = "target/trials")]
    out: PathBuf,
}

fn main() -> Result<ExitCode> {
    let valid = match Command::parse() {
        Command::Run(trial) => run(trial)?,
        Command::Worker { brief } => {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(real::worker::work(&brief))?;
            true
        }
        Command::Sim { seed, seeds, failures, out } => simulate(seed, seeds, failures, &out)?,
        Command::Check { evidence: path } => {
            let evidence = Evidence::load(&path)?;
            let report = check(&evidence);
            draw(&evidence, &report, &path)?;
            println!("{report}");
            report.verdict() == Verdict::Valid
        }
    };
    Ok(if valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[tokio::main]
async fn run(Trial { seed, seconds, nodes, disks, faults, schedd, out }: Trial) -> Result<bool> {
    let harness = std::env::current_exe()?;
    let binaries = match schedd {
        Some(schedd) => Binaries { schedd, harness },
        None => Binaries::build(&harness)?,
    };
    let is_possible = |kind: &FaultKind| disks || !kind.needs_disks();
    let kinds =
        faults.unwrap_or_else(|| FaultKind::value_variants().iter().copied().filter(is_possible).collect());
    ensure!(kinds.iter().all(is_possible), "faults of a node's own disk need --disks, and root");
    let (nodes, logs) =
        (nodes.map_or(3 + 2 * (seed % 2) as usize, usize::from), out.join(format!("run-{seed}")));
    if logs.exists() {
        std::fs::remove_dir_all(&logs)?;
    }
    let options = Options { seed, nodes, disks, lease: 2000, drain_grace: 500, binaries, logs: logs.clone() };
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping the trial ends its processes and unmounts its disks.
    let evidence = tokio::select! {
        evidence = real::run(options, seconds, &kinds) => evidence.with_context(|| format!("see the logs in {}", logs.display()))?,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    };
    let report = check(&evidence);
    println!("{}", tally(&evidence));
    keep(&evidence, &report, &logs)?;
    Ok(report.verdict() == Verdict::Valid)
}

/// For each kind of fault, how many were proven of how many there were, and how much the machine added.
fn tally(evidence: &Evidence) -> String {
    let mut counts: BTreeMap<FaultKind, (u32, u32)> = BTreeMap::new();
    let (slow, injected): (Vec<_>, Vec<_>) =
        evidence.faults.iter().partition(|fault| fault.kind.family() == Family::Machine);
    for fault in injected {
        let (proven, all) = counts.entry(fault.kind).or_default();
        (*proven, *all) = (*proven + u32::from(fault.proof.is_some()), *all + 1);
    }
    let counts: Vec<String> =
        counts.iter().map(|(kind, (proven, all))| format!("{} {proven}/{all}", kind.name())).collect();
    let seconds = (evidence.setup.began..evidence.setup.ended).step_by(1000);
    let slow = seconds.clone().filter(|at| slow.iter().any(|fault| fault.overlaps(*at, *at))).count();
    let machine =
        format!("a process was kept waiting, which excuses lateness, in {slow} s of {}", seconds.count());
    format!("faults with proof: {}\n{machine}", counts.join(", "))
}

fn simulate(first: u64, seeds: u64, most_failures: usize, out: &Path) -> Result<bool> {
    let (began, mut totals, mut done, mut failures) = (Instant::now(), [("", 0); 5], 0, 0);
    for seed in first..first.saturating_add(seeds) {
        let evidence = catch_unwind(|| sim::simulate(seed)).ok();
        let report = evidence.as_ref().map(check);
        let failed = report.as_ref().is_none_or(|report| report.verdict() != Verdict::Valid);
        if let Some((evidence, report)) = evidence.zip(report) {
            for (total, (what, count)) in totals.iter_mut().zip(report.coverage.counts()) {
                *total = (what, total.1 + count);
            }
            if failed || seeds == 1 {
                keep(&evidence, &report, &out.join(format!("sim-{seed}")))?;
            }
        }
        (done, failures) = (done + 1, failures + usize::from(failed));
        if failed {
            println!("seed {seed} failed; replay it with: cargo run -p jepsen-tests -- sim --seed {seed}\n");
        }
        if failures == most_failures {
            break;
        }
    }
    let totals = totals.map(|(what, count)| format!("{count} {what}")).join(", ");
    println!("{done} seeds in {:.0?}, {failures} failed: {totals}", began.elapsed());
    Ok(failures == 0)
}

/// Prints the report, and saves it with its evidence and timeline.
fn keep(evidence: &Evidence, report: &Report, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    let path = folder.join("evidence.json");
    evidence.save(&path)?;
    draw(evidence, report, &path)?;
    std::fs::write(folder.join("report.txt"), format!("{report}\n"))?;
    println!("{report}\nsaved in {}", folder.display());
    Ok(())
}

fn draw(evidence: &Evidence, report: &Report, beside: &Path) -> Result<()> {
    let title =
        format!("seed {}, {}", evidence.setup.seed, report.to_string().lines().last().unwrap_or_default());
    Ok(std::fs::write(beside.with_file_name("timeline.svg"), timeline::draw(evidence, &title))?)
}
