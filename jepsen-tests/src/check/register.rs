//! A job as a versioned register, and the search for every order of its calls that fits their answers.
//!
//! The search sweeps over the calls' beginnings and ends. Between two of them it holds each *world*: a value of
//! the register, with the open calls that have already acted. Worlds that a later answer rules out are pruned
//! backwards, so what remains says what the job may have been at each moment, given all that is known by the end.

use std::collections::HashMap;

use crate::evidence::{Answer, Call, Definition, Ms, Operation};

/// The search gives up beyond this many worlds.
const WORLDS: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Job {
    pub tag: u64,
    pub version: u32,
    pub paused: bool,
}

/// The job may have been so, or absent, at any moment of this time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Phase {
    pub job: Option<Job>,
    pub from: Ms,
    pub until: Ms,
}

/// A call that may bear on the register.
pub struct Step<'a> {
    pub call: &'a Call,
    /// When it can no longer act. A call with an unknown outcome usually has no such time.
    pub deadline: Option<Ms>,
}

impl Step<'_> {
    /// Whether it may never act, and yet has a deadline. Only a pause by a timeout is like that.
    fn lapses(&self) -> bool {
        self.call.answer == Answer::Unknown && self.deadline.is_some()
    }
}

pub enum Misfit {
    /// No order explains the answer to the last of these calls.
    Calls(Vec<Call>),
    TooManyWorlds,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct World {
    job: Option<Job>,
    acted: Vec<usize>,
}

/// A world in one stretch of the sweep, with the ways into it: from which node, and by which step if any.
struct Node {
    phase: Phase,
    sources: Vec<(usize, Option<usize>)>,
}

pub fn phases(steps: &[Step]) -> Result<Vec<Phase>, Misfit> {
    let mut points: Vec<(Ms, bool, usize)> = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        points.push((step.call.began, false, index));
        points.extend(step.deadline.map(|deadline| (deadline, true, index)));
    }
    points.sort_unstable();
    let first = Phase { job: None, from: Ms::MIN, until: Ms::MAX };
    let mut nodes = vec![Node { phase: first, sources: Vec::new() }];
    let mut worlds = vec![(World { job: None, acted: Vec::new() }, 0)];
    let (mut open, mut last_change) = (Vec::new(), None);
    for (at, ends, index) in points {
        let mut layer = Layer { at, nodes: &mut nodes, worlds: Vec::new(), places: HashMap::new() };
        for (mut world, node) in worlds {
            layer.nodes[node].phase.until = at;
            if !ends || world.acted.contains(&index) || steps[index].call.answer == Answer::Unknown {
                world.acted.retain(|step| *step != index);
                layer.reach(world, node, None);
            }
        }
        open.retain(|step| *step != index);
        if layer.worlds.is_empty() {
            let involved = last_change.into_iter().chain(open).chain([index]);
            return Err(Misfit::Calls(involved.map(|step| steps[step].call.clone()).collect()));
        }
        if !ends {
            open.push(index);
        } else if matches!(steps[index].call.answer, Answer::Created | Answer::Changed) {
            last_change = Some(index);
        }
        layer.explore(steps, &open)?;
        worlds = layer.worlds;
    }
    Ok(surviving(&nodes, worlds.iter().map(|(_, node)| *node).collect(), steps))
}

/// The worlds from one point of the sweep to the next.
struct Layer<'a> {
    at: Ms,
    nodes: &'a mut Vec<Node>,
    worlds: Vec<(World, usize)>,
    places: HashMap<World, usize>,
}

impl Layer<'_> {
    fn reach(&mut self, world: World, source: usize, step: Option<usize>) {
        let node = *self.places.entry(world.clone()).or_insert_with(|| {
            let phase = Phase { job: world.job, from: self.at, until: Ms::MAX };
            self.nodes.push(Node { phase, sources: Vec::new() });
            self.worlds.push((world, self.nodes.len() - 1));
            self.nodes.len() - 1
        });
        self.nodes[node].sources.push((source, step));
    }

    /// Lets the open calls act in every order.
    fn explore(&mut self, steps: &[Step], open: &[usize]) -> Result<(), Misfit> {
        let mut next = 0;
        while let Some((world, node)) = self.worlds.get(next).cloned() {
            // Pauses by timeouts are all alike, so they need be tried only in the order in which they lapse.
            let waiting = open.iter().copied().filter(|step| !world.acted.contains(step));
            let (lapsing, others): (Vec<usize>, Vec<usize>) = waiting.partition(|step| steps[*step].lapses());
            for step in others.into_iter().chain(lapsing.first().copied()) {
                let Some(job) = act(world.job, steps[step].call) else { continue };
                let mut acted = world.acted.clone();
                acted.insert(acted.partition_point(|other| *other < step), step);
                self.reach(World { job, acted }, node, Some(step));
            }
            if self.nodes.len() > WORLDS {
                return Err(Misfit::TooManyWorlds);
            }
            next += 1;
        }
        Ok(())
    }
}

/// The register after the call, if the call's answer fits the register before it.
fn act(job: Option<Job>, call: &Call) -> Option<Option<Job>> {
    let set_paused = |paused: bool| match job {
        None => (None, Answer::NotFound),
        Some(old) => (Some(Job { paused, ..old }), Answer::counted(0, (old.paused != paused).into())),
    };
    let (after, answer) = match (&call.operation, job) {
        (Operation::Put { definition, expect_version }, _) => put(job, definition, *expect_version)?,
        (Operation::Pause, _) => set_paused(true),
        (Operation::Resume, _) => set_paused(false),
        (_, None) => (None, Answer::NotFound),
        (Operation::Delete, _) => (None, Answer::Changed),
        (Operation::Get, Some(Job { tag, version, paused })) => (job, Answer::Job { version, paused, tag }),
        _ => return matches!(call.answer, Answer::Opened(_)).then_some(job),
    };
    // An unknown call that would change nothing might as well never act.
    (call.answer == answer || call.answer == Answer::Unknown && after != job).then_some(after)
}

fn put(job: Option<Job>, definition: &Definition, expected: Option<u32>) -> Option<(Option<Job>, Answer)> {
    let (version, paused) = job.map_or((0, false), |job| (job.version, job.paused));
    let after = Job { tag: definition.work.tag, version: version + 1, paused };
    let answer = if job.is_some() { Answer::Changed } else { Answer::Created };
    expected.is_none_or(|expected| expected == version).then_some((Some(after), answer))
}

/// The phases of the nodes from which the end can be reached, merged.
fn surviving(nodes: &[Node], mut pending: Vec<usize>, steps: &[Step]) -> Vec<Phase> {
    let (mut seen, mut phases) = (vec![false; nodes.len()], Vec::new());
    while let Some(node) = pending.pop() {
        if std::mem::replace(&mut seen[node], true) {
            continue;
        }
        let Node { phase, sources } = &nodes[node];
        // A change governs the schedule from when the leader decided it, which is before any reader can see it.
        let changes = sources.iter().filter(|(source, _)| nodes[*source].phase.job != phase.job);
        let decided = changes.filter_map(|(_, step)| Some(steps[(*step)?].call.began));
        phases.push(Phase { from: decided.fold(phase.from, Ms::min), ..*phase });
        pending.extend(sources.iter().map(|(source, _)| source));
    }
    phases.sort_unstable();
    phases.dedup_by(|next, merged| {
        let joins = next.job == merged.job && next.from <= merged.until;
        if joins {
            merged.until = merged.until.max(next.until);
        }
        joins
    });
    phases
}
