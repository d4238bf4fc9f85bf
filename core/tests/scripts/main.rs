//! The planner's behaviour, as the scripts in `stories/`. Each begins at 2027-03-01T09:00:00Z on an empty cluster.
//! `UPDATE_GOLDENFILES=1 cargo test -p sched-core --test scripts` rewrites their output, which is then reviewed
//! like code.

mod cluster;
mod command;
mod show;

#[test]
fn every_story_goes_as_written() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scripts/stories");
    let stories: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!stories.is_empty());
    let fails = |story: &&std::path::PathBuf| {
        std::panic::catch_unwind(|| goldenscript::run(&mut cluster::Cluster::new(), story).unwrap()).is_err()
    };
    let failed: Vec<_> = stories.iter().filter(fails).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}
