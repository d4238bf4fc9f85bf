//! The result of counting instants.

/// How many instants lie in some range, and the last of them.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub count: u64,
    pub last: i64,
}

impl Tally {
    /// Adds the instants of a later range.
    pub fn extend(&mut self, later: Tally) {
        if later.count > 0 {
            *self = Tally { count: self.count + later.count, last: later.last };
        }
    }
}
