//! A walk over every job and incident, a slice at a time, so that no copy of the state is held for long.

use std::collections::HashMap;
use std::sync::Arc;

use sched_core::event::Setting;
use sched_core::id::JobId;
use sched_core::job::JobSpec;
use sched_core::model::Job;
use sched_core::state::State;
use sched_core::time::WallTime;
use sched_core::wire::Text;

use super::incident::{Incident, Status};
use super::signs::Signs;

const ERROR_PREFIX: &str = "alert-error/";

/// A namespace, and the name of a channel in it.
pub type ChannelName = (Arc<str>, Arc<str>);

/// Something that a channel has yet to hear.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owed {
    pub job: JobId,
    pub status: Status,
    pub round: u32,
}

#[derive(Default)]
pub struct Slice {
    /// The incidents that have changed.
    pub write: Vec<Setting>,
    /// What is owed once those are written.
    pub owed: HashMap<ChannelName, Vec<Owed>>,
    /// Where the next slice begins, unless this was the last.
    pub next: Option<JobId>,
}

/// Whether there is anyone to tell, or anything left from when there was.
pub fn is_needed(state: &State) -> bool {
    state.channels().next().is_some()
        || Incident::from_job(state, JobId(0)).next().is_some()
        || !errors_of_deleted_channels(state).is_empty()
}

/// Looks at jobs from `first` on, for as long as `has_room` says so, and at one at least.
pub fn slice(state: &State, first: JobId, now: WallTime, mut has_room: impl FnMut() -> bool) -> Slice {
    let mut jobs = state.jobs().values_from(first).peekable();
    let mut incidents = Incident::from_job(state, first).peekable();
    let (mut slice, mut defaults) = (Slice::default(), HashMap::new());
    while let Some(id) =
        jobs.peek().map(|job| job.id).into_iter().chain(incidents.peek().map(|(id, _)| *id)).min()
    {
        let job: Option<&Job> = jobs.next_if(|job| job.id == id);
        let old = incidents.next_if(|(own, _)| *own == id).map(|(_, incident)| incident);
        let signs = job.map(|job| Signs::of(state, job, now)).unwrap_or_default();
        if old.is_some() || signs.trouble.is_some() || signs.conditions().next().is_some() {
            let new = match job {
                Some(job) => Incident::next(
                    old.clone(),
                    &job.spec,
                    &signs,
                    channels(state, &job.spec, &mut defaults),
                    now,
                ),
                None => old.clone().and_then(|old| old.orphaned(now)),
            };
            if new != old {
                slice.write.push(Incident::setting(id, new.as_ref()));
            }
            new.iter().for_each(|incident| slice.note_owed(id, incident));
        }
        if !has_room() {
            slice.next = Some(id.next());
            break;
        }
    }
    slice
}

impl Slice {
    fn note_owed(&mut self, job: JobId, incident: &Incident) {
        for (channel, status) in incident.owed() {
            let channel = (incident.namespace.as_str().into(), channel.into());
            self.owed.entry(channel).or_default().push(Owed { job, status, round: incident.round });
        }
    }
}

/// The channels that hear of a job. `defaults` keeps each namespace's for the rest of the slice.
fn channels<'a, 'b: 'a>(
    state: &State,
    spec: &'b JobSpec,
    defaults: &'a mut HashMap<&'b str, Vec<String>>,
) -> &'a [String] {
    spec.alert.as_ref().and_then(|alert| alert.to.as_deref()).unwrap_or_else(|| {
        defaults.entry(&spec.namespace).or_insert_with(|| {
            let own =
                state.channels().filter(|channel| channel.default && channel.namespace == spec.namespace);
            own.map(|channel| channel.name.to_string()).collect()
        })
    })
}

/// The settings which record that a channel has heard these.
pub fn heard(state: &State, channel: &str, heard: &[Owed]) -> Vec<Setting> {
    let record = |owed: &Owed| {
        let mut incident = Incident::of(state, owed.job)?;
        incident.heard(channel, owed.status, owed.round);
        Some(Incident::setting(owed.job, Some(&incident)))
    };
    heard.iter().filter_map(record).collect()
}

/// The setting that says why a channel's last message was not delivered, if it was not.
pub fn delivery_error(namespace: &str, channel: &str, error: Option<String>) -> Setting {
    Setting { key: format!("{ERROR_PREFIX}{namespace}/{channel}").into(), value: error.map(Into::into) }
}

pub fn delivery_error_of(state: &State, namespace: &str, channel: &str) -> Option<String> {
    let error = state.settings().get(&delivery_error(namespace, channel, None).key)?;
    Some(String::from_utf8_lossy(error).into())
}

/// The settings that clear them, so that a new channel of an old name does not begin with its error.
pub fn errors_of_deleted_channels(state: &State) -> Vec<Setting> {
    let stored = state.settings().range(Text::from(ERROR_PREFIX)..);
    let names = stored.map_while(|(key, _)| key.strip_prefix(ERROR_PREFIX)?.split_once('/'));
    let deleted =
        names.filter(|(namespace, name)| state.channel(&(*namespace).into(), &(*name).into()).is_none());
    deleted.map(|(namespace, name)| delivery_error(namespace, name, None)).collect()
}
