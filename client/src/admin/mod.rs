//! The admin client.
//!
//! A call goes to the node that answered last, follows redirects, and moves on when a node fails. All its tries
//! carry one request id, so it acts once however many of them arrive.

mod calls;
mod error;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sched_core::limits::REQUEST_WINDOW;
use sched_proto::admin_client::AdminClient;
use sched_proto::{ADMIN_MESSAGE_BYTES, header};
use tonic::metadata::{Ascii, MetadataValue};
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

pub use self::error::AdminError;
use self::error::Failure;
use crate::config::{Config, ConfigError};
use crate::nodes::{FORWARD_AFTER, Nodes, Reach, reason};

const PAUSE: Duration = Duration::from_millis(20);

/// Calls a cluster, with one method for each operation. Clones share their connections.
///
/// ```no_run
/// use sched_client::proto::TriggerRequest;
/// use sched_client::{Admin, Config};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let admin = Admin::new(&Config::from_env()?)?;
/// let opened = admin.trigger_jobs(TriggerRequest { name: "file-backup".into(), ..Default::default() }).await?;
/// println!("opened run {}", opened.runs[0]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Admin {
    shared: Arc<Shared>,
    patience: Duration,
    request_id: Option<String>,
}

struct Shared {
    nodes: Nodes,
    channels: Mutex<Vec<Option<Channel>>>,
    last_answered: AtomicUsize,
}

/// What the tries of one call have shown.
struct Tries {
    began: Instant,
    /// For each node, why it last failed to answer.
    silent: Vec<Option<String>>,
    /// Nodes that have been asked.
    asked: Vec<bool>,
    /// The last thing that a node said.
    answer: Option<AdminError>,
    /// Why a try may have taken effect.
    doubt: Option<String>,
}

impl Admin {
    /// Checks the config. Connections are made when they are first needed.
    pub fn new(config: &Config) -> Result<Admin, ConfigError> {
        let nodes = Nodes::new(config)?;
        let channels = Mutex::new(vec![None; nodes.count()]);
        let shared = Arc::new(Shared { nodes, channels, last_answered: 0.into() });
        Ok(Admin { shared, patience: Duration::from_secs(4), request_id: None })
    }

    /// How long a call goes on trying while there is no leader: 4 s by default, and at most half the time for
    /// which the cluster remembers a request id. A node that is working on a call is waited for.
    pub fn with_patience(&self, patience: Duration) -> Admin {
        Admin { patience: patience.min(Duration::from(REQUEST_WINDOW) / 2), ..self.clone() }
    }

    /// A client for one call, which it makes under this request id: up to 200 visible ASCII characters. Within
    /// ten minutes, another call with the same id gets the first reply and changes nothing more.
    pub fn with_request_id(&self, request_id: impl Into<String>) -> Admin {
        Admin { request_id: Some(request_id.into()), ..self.clone() }
    }

    async fn call<Q: Clone, R, F>(
        &self,
        changes: bool,
        message: Q,
        send: impl Fn(AdminClient<Channel>, Request<Q>) -> F,
    ) -> Result<R, AdminError>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let Shared { nodes, channels, last_answered } = &*self.shared;
        let request_id =
            self.request_id.clone().unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
        let key = key_of(&request_id)?;
        let mut tries = Tries::new(nodes.count());
        let (mut node, mut reach) = (last_answered.load(Ordering::Relaxed), Reach::Direct);
        loop {
            tries.asked[node] = true;
            let (mut leader, mut conclusive) = (None, false);
            match self.client(node).await {
                Err(cause) => tries.silent[node] = Some(cause),
                Ok(client) => {
                    let mut request = nodes.request(message.clone(), reach);
                    request.metadata_mut().insert(header::REQUEST_ID, key.clone());
                    let status = match send(client, request).await {
                        Ok(response) => {
                            last_answered.store(node, Ordering::Relaxed);
                            return Ok(response.into_inner());
                        }
                        Err(status) => status,
                    };
                    let failure = Failure::of(&status);
                    leader = nodes.leader_in(&status);
                    conclusive = leader.is_none() && !matches!(failure, Failure::Broken);
                    if matches!(failure, Failure::Broken) {
                        channels.lock()[node] = None;
                    }
                    tries.note(node, failure, &status, changes)?;
                }
            }
            let waited = tries.began.elapsed();
            if let Some(leader) = leader.filter(|&leader| !tries.asked[leader]) {
                node = leader;
                continue;
            }
            if tries.are_over(self.patience, conclusive) {
                return Err(tries.into_error(nodes, request_id));
            }
            if leader.is_some_and(|leader| tries.silent[leader].is_some()) && waited >= FORWARD_AFTER {
                (reach, leader) = (Reach::Forwarded, Some(node));
            }
            node = leader.unwrap_or((node + 1) % nodes.count());
            if tries.asked[node] {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    async fn client(&self, node: usize) -> Result<AdminClient<Channel>, String> {
        let known = self.shared.channels.lock()[node].clone();
        let channel = match known {
            Some(channel) => channel,
            None => self.shared.nodes.connect(node).await?,
        };
        self.shared.channels.lock()[node] = Some(channel.clone());
        Ok(AdminClient::new(channel).max_decoding_message_size(ADMIN_MESSAGE_BYTES))
    }
}

impl Tries {
    fn new(nodes: usize) -> Tries {
        Tries {
            began: Instant::now(),
            silent: vec![None; nodes],
            asked: vec![false; nodes],
            answer: None,
            doubt: None,
        }
    }

    /// Records a failed try, or ends the call if it was refused.
    fn note(
        &mut self,
        node: usize,
        failure: Failure,
        status: &Status,
        changes: bool,
    ) -> Result<(), AdminError> {
        let sent = match failure {
            Failure::Refused(ref error) => return Err(error.clone()),
            Failure::NotYet(_) | Failure::NotDone => false,
            Failure::Unknown => true,
            // A kept connection that had closed is opened again first, and a failure there sends nothing.
            Failure::Broken => !is_connect_error(status),
        };
        if sent && changes {
            self.doubt = Some(reason(status));
        }
        self.silent[node] = matches!(failure, Failure::Broken).then(|| reason(status));
        match failure {
            Failure::Broken => {}
            Failure::NotYet(error) => self.answer = Some(error),
            _ => self.answer = Some(AdminError::NoQuorum(reason(status))),
        }
        Ok(())
    }

    /// Whether to give up. A try is `conclusive` if a node that had time to look for a leader found none.
    fn are_over(&self, patience: Duration, conclusive: bool) -> bool {
        // With no sign of life there is no election to wait for, only perhaps a node that is starting.
        let patience = if self.answer.is_none() && self.doubt.is_none() { patience / 4 } else { patience };
        self.began.elapsed() >= patience && (conclusive || self.asked.iter().all(|&asked| asked))
    }

    fn into_error(self, nodes: &Nodes, request_id: String) -> AdminError {
        let silent = self.silent.iter().enumerate();
        let silent =
            silent.filter_map(|(node, cause)| Some(format!("{} ({})", nodes.address(node), cause.as_ref()?)));
        let silent = silent.collect::<Vec<_>>().join(", ");
        match (self.doubt, self.answer) {
            (Some(cause), _) => AdminError::OutcomeUnknown { cause, request_id },
            (None, Some(AdminError::NoQuorum(answer))) if !silent.is_empty() => {
                AdminError::NoQuorum(format!("{answer}; no answer from {silent}"))
            }
            (None, Some(answer)) => answer,
            (None, None) => AdminError::NoCluster(silent),
        }
    }
}

fn is_connect_error(status: &Status) -> bool {
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    causes.into_iter().any(|error| error.is::<tonic::ConnectError>())
}

fn key_of(request_id: &str) -> Result<MetadataValue<Ascii>, AdminError> {
    let fit = (1..=200).contains(&request_id.len()) && request_id.bytes().all(|byte| byte.is_ascii_graphic());
    request_id.parse().ok().filter(|_| fit).ok_or_else(|| AdminError::Refused {
        code: "invalid".into(),
        message: format!("the request id {request_id:?} must be 1 to 200 visible ASCII characters"),
        job: None,
    })
}
