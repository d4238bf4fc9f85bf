//! The table of operations: each one's gRPC call, its method of `Session`, and its HTTP routes under `/api/v1`.

use super::call::Verb::*;
use super::export::{self, Form};
use super::http::JSON_LINES;
use super::table::Table;
use crate::service::Session;

/// A method of `Session`, as a function that owns its arguments.
macro_rules! call {
    ($method:ident) => {
        |session: Session, request| async move { session.$method(request).await }
    };
}

#[rustfmt::skip]
pub fn table() -> Table {
    Table::default()
        .large("Apply", call!(apply), &[(Post, "/apply")])
        .unary("Export", call!(export), &[(Get, "/export")])

        .unary("ListJobs", call!(list_jobs), &[(Get, "/jobs")])
        .unary("GetJob", call!(get_job), &[(Get, "/jobs/{name}")])
        .unary("PauseJobs", call!(pause_jobs), &[(Post, "/jobs/{name}/pause"), (Post, "/bulk/pause")])
        .unary("ResumeJobs", call!(resume_jobs), &[(Post, "/jobs/{name}/resume"), (Post, "/bulk/resume")])
        .unary("DeleteJobs", call!(delete_jobs), &[(Delete, "/jobs/{name}"), (Post, "/bulk/delete")])
        .unary("TriggerJobs", call!(trigger_jobs), &[(Post, "/jobs/{name}/trigger"), (Post, "/bulk/trigger")])
        .unary("BackfillJob", call!(backfill_job), &[(Post, "/jobs/{name}/backfill")])
        .unary("ListVersions", call!(list_versions), &[(Get, "/jobs/{name}/versions")])
        .unary("RollbackJob", call!(rollback_job), &[(Post, "/jobs/{name}/rollback")])
        .unary("ExplainJob", call!(explain_job), &[(Get, "/jobs/{name}/why")])

        .unary("ListRuns", call!(list_runs), &[(Get, "/runs")])
        .download("ExportRunsAsJsonLines", |session, request| export::runs(session, request, Form::JsonLines), "/runs.jsonl", JSON_LINES)
        .download("ExportRunsAsCsv", |session, request| export::runs(session, request, Form::Csv), "/runs.csv", export::CSV)
        .unary("GetRun", call!(get_run), &[(Get, "/runs/{id}")])
        .streaming("ReadLogs", call!(read_logs), &[(Get, "/runs/{id}/logs")])
        .unary("CancelRun", call!(cancel_run), &[(Post, "/runs/{id}/cancel")])
        .unary("RetryRun", call!(retry_run), &[(Post, "/runs/{id}/retry")])

        .unary("PublishEvent", call!(publish_event), &[(Post, "/events/{name}")])

        .unary("ListWorkers", call!(list_workers), &[(Get, "/workers")])
        .unary("DrainWorkers", call!(drain_workers), &[(Post, "/workers/{worker}/drain")])
        .unary("ResumeWorkers", call!(resume_workers), &[(Post, "/workers/{worker}/resume")])

        .unary("GetCluster", call!(get_cluster), &[(Get, "/cluster")])
        .unary("AddNode", call!(add_node), &[(Post, "/cluster/nodes")])
        .unary("RemoveNode", call!(remove_node), &[(Delete, "/cluster/nodes/{id}")])
        .unary("TransferLeader", call!(transfer_leader), &[(Post, "/cluster/transfer-leader")])
        .streaming("Backup", call!(backup), &[(Get, "/cluster/backup")])
        .unary("ResetTime", call!(reset_time), &[(Post, "/cluster/reset-time")])
        .unary("Release", call!(release), &[(Post, "/cluster/release")])
        .unary("GetOverview", call!(get_overview), &[(Get, "/overview")])

        .unary("CreateToken", call!(create_token), &[(Post, "/tokens")])
        .unary("ListTokens", call!(list_tokens), &[(Get, "/tokens")])
        .unary("RevokeToken", call!(revoke_token), &[(Delete, "/tokens/{name}")])
        .unary("GetCaller", call!(get_caller), &[(Get, "/caller")])
        .unary("ListAudit", call!(list_audit), &[(Get, "/audit")])

        .unary("ListCalendars", call!(list_calendars), &[(Get, "/calendars")])
        .unary("DeleteCalendar", call!(delete_calendar), &[(Delete, "/calendars/{calendar}")])
        .unary("ListChannels", call!(list_channels), &[(Get, "/channels")])
        .unary("DeleteChannel", call!(delete_channel), &[(Delete, "/channels/{channel}")])

        .unary("ListAlerts", call!(list_alerts), &[(Get, "/alerts")])
        .unary("TestAlert", call!(test_alert), &[(Post, "/channels/{channel}/test")])
        .unary("CreateConsoleLink", call!(create_console_link), &[(Post, "/console-links")])
}
