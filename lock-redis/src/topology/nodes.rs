//! The servers and sentinels that a client knows, and a way to ask several of them at once.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use lock_core::store::StoreError;
use parking_lot::Mutex;
use redis::{Pipeline, Value};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::connection::Role;
use crate::error::no_answer;
use crate::node::Node;
use crate::settings::{Address, Settings};

/// A search for the primaries has 5 s. This leaves it time to ask others, or to say who was silent.
const LOGIN_LIMIT: Duration = Duration::from_secs(4);

/// A node's address, and its replies to a question.
pub(super) type Answer = (Address, Result<Vec<Value>, StoreError>);

pub(super) struct Nodes {
    settings: Arc<Settings>,
    by_address: Mutex<HashMap<Address, Arc<Node>>>,
    questions: Mutex<JoinSet<()>>,
}

impl Nodes {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, by_address: Mutex::default(), questions: Mutex::default() }
    }

    pub(super) fn get(&self, address: &Address, role: &Role) -> Arc<Node> {
        let mut nodes = self.by_address.lock();
        nodes.get(address).cloned().unwrap_or_else(|| {
            let node = Node::new(address.clone(), self.settings.clone(), role.clone());
            nodes.entry(address.clone()).or_insert(Arc::new(node)).clone()
        })
    }

    /// Forgets the other nodes, which closes their connections.
    pub(super) fn retain(&self, keep: impl Fn(&Address) -> bool) {
        self.by_address.lock().retain(|address, _| keep(address));
    }

    /// Sends `question` to a node, and its answer to `answers`.
    ///
    /// This runs as a task, which goes on when the caller has heard enough from other nodes.
    /// Dropping the request would cost the slowest node its connection every time.
    pub(super) fn ask(
        &self,
        address: &Address,
        role: &Role,
        question: &Pipeline,
        answers: &UnboundedSender<Answer>,
    ) {
        let (node, question, answers) =
            (self.get(address, role), question.clone(), answers.clone());
        let limit = self.settings.config.request_timeout();
        self.resume_panics();
        self.questions.lock().spawn(async move {
            let replies = async {
                let connection =
                    timeout(LOGIN_LIMIT, node.connection()).await.map_err(|_| no_answer())??;
                timeout(limit, connection.send(&question)).await.map_err(|_| no_answer())?
            };
            let _ = answers.send((node.address.clone(), replies.await));
        });
    }

    pub(super) fn close(&self) {
        self.retain(|_| false);
        self.questions.lock().abort_all();
        self.resume_panics();
    }

    fn resume_panics(&self) {
        while let Some(result) = self.questions.lock().try_join_next() {
            if let Some(panic) = result.err().and_then(|error| error.try_into_panic().ok()) {
                resume_unwind(panic);
            }
        }
    }
}
