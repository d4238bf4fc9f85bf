//! The numbers that the cluster keeps about itself among the replicated settings.

use sched_core::event::Setting;
use sched_core::state::State;

use crate::raft::NodeId;

/// Rises with each version that can write something to the log which earlier ones cannot read. The cluster's own
/// level rises once every member supports it, and only then may such a thing be written.
const FEATURE_LEVEL: u32 = 1;

pub(super) const FEATURE_LEVEL_KEY: &str = "cluster/feature-level";
/// The highest node id ever given out.
pub(super) const LAST_NODE_KEY: &str = "cluster/last-node";

/// The highest feature level that this node can take part in.
pub(super) fn supported_level() -> u32 {
    // Lets a test pass this build off as a later version.
    #[cfg(feature = "faults")]
    if std::env::var_os("SCHED_FAULT_NEXT_LEVEL").is_some() {
        return FEATURE_LEVEL + 1;
    }
    FEATURE_LEVEL
}

/// The feature level that the cluster uses.
pub(super) fn feature_level(state: &State) -> u32 {
    number_in(state, FEATURE_LEVEL_KEY).try_into().unwrap_or(u32::MAX)
}

pub fn check_feature_level(state: &State) -> anyhow::Result<()> {
    let (used, supported) = (feature_level(state), supported_level());
    anyhow::ensure!(
        used <= supported,
        "the cluster uses feature level {used}, which needs a newer schedd; this one supports level {supported}"
    );
    Ok(())
}

/// The settings that a cluster of nodes 1 to `last_node` starts with.
pub fn founding_settings(last_node: NodeId) -> [Setting; 2] {
    [number_setting(FEATURE_LEVEL_KEY, supported_level().into()), number_setting(LAST_NODE_KEY, last_node)]
}

pub(super) fn number_setting(key: &str, number: u64) -> Setting {
    Setting { key: key.into(), value: Some(number.to_string().into()) }
}

pub(super) fn number_in(state: &State, key: &str) -> u64 {
    state.settings().get(key).and_then(|value| str::from_utf8(value).ok()?.parse().ok()).unwrap_or(0)
}
