//! One job's spell of trouble, and who has been told of it. This is the whole decision of what to send.
//!
//! An incident changes only when there is something to say, or something has been said: a job that fails every
//! second writes nothing after its first failure.

use bytes::Bytes;
use prost::Message;
use sched_core::event::Setting;
use sched_core::id::JobId;
use sched_core::job::JobSpec;
use sched_core::state::State;
use sched_core::time::{Span, WallTime};
use sched_core::wire::Text;

use super::signs::{Kind, Signs};

const PREFIX: &str = "alert/";
/// A failure that a success has already followed is still news for this long, so none slips between two sweeps.
const FRESH: Span = Span::from_secs(5 * 60);
/// An ended incident is kept this long. It is longer than `FRESH`, so its failure cannot be news twice.
const MEMORY: Span = Span::from_secs(10 * 60);
/// A job that relapses must go this long without trouble to recover again, so one that flaps is one incident.
const CALM: Span = Span::from_secs(5 * 60);
/// A failure this long after the last notice is told again, so a nightly job is heard of every night.
const REMINDER: Span = Span::from_secs(6 * 3600);
/// A channel that cannot be reached for this long after an incident's end is never told of it.
const GIVE_UP: Span = Span::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Firing,
    Recovered,
}

#[derive(Clone, PartialEq, Message)]
pub struct Incident {
    /// With `job`, it outlasts the job's deletion.
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub job: String,
    /// What was announced last.
    #[prost(enumeration = "Kind", tag = "3")]
    pub kind: i32,
    /// A bit for each kind that has been announced.
    #[prost(uint32, tag = "4")]
    kinds: u32,
    #[prost(message, required, tag = "5")]
    pub since: WallTime,
    #[prost(message, required, tag = "6")]
    announced_at: WallTime,
    /// Rises with each announcement, so that a slow delivery of one cannot pass for the next.
    #[prost(uint32, tag = "7")]
    pub round: u32,
    /// The job's count of troubles before this incident, and at its last announcement or its end.
    #[prost(uint64, tag = "8")]
    pub troubles_before: u64,
    #[prost(uint64, tag = "9")]
    troubles_seen: u64,
    #[prost(message, optional, tag = "10")]
    pub ended_at: Option<WallTime>,
    /// It began while the one before was still remembered.
    #[prost(bool, tag = "11")]
    is_relapse: bool,
    /// The channels that have yet to hear the last announcement.
    #[prost(string, repeated, tag = "12")]
    pub untold: Vec<String>,
    /// The channels that have heard of the trouble, and not of its end.
    #[prost(string, repeated, tag = "13")]
    pub told: Vec<String>,
}

impl Incident {
    /// The incident of a job that shows these signs, and whose alerts go to these channels.
    pub fn next(
        old: Option<Incident>,
        spec: &JobSpec,
        signs: &Signs,
        channels: &[String],
        now: WallTime,
    ) -> Option<Incident> {
        let mut incident = match news(old.as_ref(), signs, now).filter(|_| !channels.is_empty()) {
            Some((kind, since)) => {
                let mut incident = match old {
                    Some(open) if open.ended_at.is_none() => open,
                    ended => Incident::begin(ended, spec, signs, since),
                };
                (incident.kind, incident.kinds) = (kind.into(), incident.kinds | 1 << kind as u32);
                (incident.announced_at, incident.round) = (now, incident.round.wrapping_add(1));
                (incident.troubles_seen, incident.untold) = (signs.troubles(), channels.to_vec());
                return Some(incident);
            }
            None => old?,
        };
        incident.untold.retain(|channel| channels.contains(channel));
        if incident.ended_at.is_none() {
            let is_new =
                |channel: &&String| !incident.told.contains(channel) && !incident.untold.contains(channel);
            let added: Vec<String> = channels.iter().filter(is_new).cloned().collect();
            incident.untold.extend(added);
            let is_calm = signs.trouble.is_none_or(|trouble| now.since(trouble.at) >= CALM);
            if signs.kinds().next().is_none() && (is_calm || !incident.is_relapse) {
                (incident.ended_at, incident.troubles_seen) = (Some(now), signs.troubles());
            }
        }
        incident.unless_forgotten(now)
    }

    /// The incident once its job has been deleted.
    pub fn orphaned(self, now: WallTime) -> Option<Incident> {
        Incident { ended_at: self.ended_at.or(Some(now)), ..self }.unless_forgotten(now)
    }

    fn begin(ended: Option<Incident>, spec: &JobSpec, signs: &Signs, since: WallTime) -> Incident {
        let own =
            signs.trouble.filter(|trouble| trouble.at >= since).map_or(0, |trouble| trouble.streak.max(1));
        let troubles_before =
            ended.as_ref().map_or(signs.troubles().saturating_sub(own), |ended| ended.troubles_seen);
        let (namespace, job, is_relapse) =
            (spec.namespace.to_string(), spec.name.to_string(), ended.is_some());
        let Incident { round, told, .. } = ended.unwrap_or_default();
        Incident { namespace, job, since, round, troubles_before, is_relapse, told, ..Incident::default() }
    }

    fn unless_forgotten(self, now: WallTime) -> Option<Incident> {
        let kept_for = if self.owed().next().is_some() { GIVE_UP } else { MEMORY };
        self.ended_at.is_none_or(|end| now.since(end) < kept_for).then_some(self)
    }

    /// What each channel is to hear next. None hears of a recovery before it has heard of the trouble.
    pub fn owed(&self) -> impl Iterator<Item = (&str, Status)> {
        let recovered =
            self.told.iter().filter(|channel| self.ended_at.is_some() && !self.untold.contains(channel));
        let firing = self.untold.iter().map(|channel| (&**channel, Status::Firing));
        firing.chain(recovered.map(|channel| (&**channel, Status::Recovered)))
    }

    /// Notes that a channel has heard what it was owed in a round.
    pub fn heard(&mut self, channel: &str, status: Status, round: u32) {
        self.told.retain(|own| own != channel);
        if status == Status::Firing {
            self.told.push(channel.into());
            self.untold.retain(|own| own != channel || round != self.round);
        }
    }
}

/// What there is to announce, and when it began. Each kind is announced once in an incident.
fn news(old: Option<&Incident>, signs: &Signs, now: WallTime) -> Option<(Kind, WallTime)> {
    let open = old.filter(|old| old.ended_at.is_none());
    let is_unannounced = |kind: Kind| open.is_none_or(|open| open.kinds & 1 << kind as u32 == 0);
    let trouble = signs.trouble.filter(|trouble| {
        let is_unseen = old.map_or(trouble.streak > 0 || now.since(trouble.at) < FRESH, |old| {
            trouble.total > old.troubles_seen
        });
        let is_due_again = open.is_some_and(|open| trouble.at.since(open.announced_at) >= REMINDER);
        is_unseen && (is_unannounced(Kind::of(trouble)) || is_due_again)
    });
    let trouble = trouble.map(|trouble| (Kind::of(trouble), trouble.at));
    trouble.or_else(|| signs.conditions().find(|(kind, _)| is_unannounced(*kind)))
}

/// Storage: a setting for each job, in the order of their ids.
impl Incident {
    pub fn of(state: &State, job: JobId) -> Option<Incident> {
        Incident::decode(&state.settings().get(&key(job))?[..]).ok()
    }

    /// The incidents of this job and of those after it.
    pub fn from_job(state: &State, first: JobId) -> impl Iterator<Item = (JobId, Incident)> {
        let stored = state.settings().range(key(first)..);
        stored.map_while(|(key, bytes)| Some((key.strip_prefix(PREFIX)?, bytes))).filter_map(|(id, bytes)| {
            Some((JobId(u64::from_str_radix(id, 16).ok()?), Incident::decode(&bytes[..]).ok()?))
        })
    }

    /// The setting that stores a job's incident, or that it has none.
    pub fn setting(job: JobId, incident: Option<&Incident>) -> Setting {
        Setting { key: key(job), value: incident.map(|incident| Bytes::from(incident.encode_to_vec())) }
    }
}

fn key(job: JobId) -> Text {
    format!("{PREFIX}{:016x}", job.0).into()
}
