//! One method for each call of `admin.proto`. A call that only `reads` never has an unknown outcome.

use sched_proto::*;
use tonic::Streaming;

use super::{Admin, AdminError};

macro_rules! calls {
    (@ reads) => { false };
    (@ changes) => { true };
    ($($effect:ident $name:ident($request:ty) -> $reply:ty;)*) => {
        impl Admin {$(
            #[doc = concat!("See [`", stringify!($name), "`](admin_client::AdminClient::", stringify!($name), ").")]
            pub async fn $name(&self, request: $request) -> Result<$reply, AdminError> {
                let send = |mut client: admin_client::AdminClient<_>, request| async move { client.$name(request).await };
                self.call(calls!(@ $effect), request, send).await
            }
        )*}
    };
}

calls! {
    changes apply(ApplyRequest) -> ApplyReply;
    reads export(ExportRequest) -> ExportReply;
    reads list_jobs(ListJobsRequest) -> JobList;
    reads get_job(GetJobRequest) -> Job;
    changes pause_jobs(JobTarget) -> Changed;
    changes resume_jobs(JobTarget) -> Changed;
    changes delete_jobs(JobTarget) -> Changed;
    changes trigger_jobs(TriggerRequest) -> Opened;
    changes backfill_job(BackfillRequest) -> BackfillReply;
    reads list_versions(ListVersionsRequest) -> VersionList;
    changes rollback_job(RollbackRequest) -> ApplyReply;
    reads explain_job(ExplainRequest) -> Explanation;
    reads list_runs(ListRunsRequest) -> RunList;
    reads get_run(GetRunRequest) -> Run;
    reads read_logs(ReadLogsRequest) -> Streaming<LogPiece>;
    changes cancel_run(RunTarget) -> Changed;
    changes retry_run(RunTarget) -> Opened;
    changes publish_event(PublishRequest) -> Opened;
    reads list_workers(ListWorkersRequest) -> WorkerList;
    changes drain_workers(WorkerTarget) -> Changed;
    changes resume_workers(WorkerTarget) -> Changed;
    reads get_cluster(Empty) -> ClusterStatus;
    changes add_node(AddNodeRequest) -> NewNode;
    changes remove_node(RemoveNodeRequest) -> ClusterStatus;
    changes transfer_leader(TransferLeaderRequest) -> ClusterStatus;
    reads backup(Empty) -> Streaming<BackupPiece>;
    changes reset_time(ResetTimeRequest) -> InstantReport;
    changes release(ReleaseRequest) -> InstantReport;
    reads get_overview(OverviewRequest) -> Overview;
    changes create_token(CreateTokenRequest) -> Token;
    reads list_tokens(ListTokensRequest) -> TokenList;
    changes revoke_token(RevokeTokenRequest) -> Changed;
    reads get_caller(Empty) -> Token;
    reads list_audit(ListAuditRequest) -> AuditList;
    reads list_calendars(ListSharedRequest) -> CalendarList;
    changes delete_calendar(DeleteCalendarRequest) -> Changed;
    reads list_channels(ListSharedRequest) -> ChannelList;
    changes delete_channel(DeleteChannelRequest) -> Changed;
    reads list_alerts(ListAlertsRequest) -> AlertList;
    changes test_alert(TestAlertRequest) -> Empty;
    changes create_console_link(Empty) -> ConsoleLink;
}
