//! Reads as little as it takes to learn where claims stand.

use std::sync::Arc;

use foldhash::HashMap;
use lock_core::store::{Claim, StoreError};
use lock_core::{Mode, Token};

use crate::book::Book;
use crate::connection::Connection;
use crate::error::Result;
use crate::layout::Mark;
use crate::multi::{Found, Read};
use crate::view::{Look, View};

/// The names whose nodes could not be read, and why.
type Refusals = HashMap<Arc<str>, StoreError>;

/// What a read is about.
enum Subject {
    Listing { edition: u32 },
    Node(Box<str>),
}

type Question = (Arc<str>, Subject);

impl Connection {
    /// Brings the book up to date for `claims`, each with whether it is a try.
    pub(crate) async fn refresh(&self, claims: Vec<(&Claim, bool)>) -> Result<Refusals> {
        let mut refusals = Refusals::default();
        let (mut questions, mut names) = questions(&mut *self.book()?, claims);
        while !questions.is_empty() {
            let layout = &self.settings.layout;
            let reads = questions.iter().map(|(name, subject)| match subject {
                Subject::Listing { .. } => Read::Children(layout.queue(name)),
                Subject::Node(child) => Read::Data(layout.node(name, child)),
            });
            let found = self.read(reads.collect()).await?;
            let mut book = self.book()?;
            for ((name, subject), found) in questions.drain(..).zip(found) {
                if let Err(refusal) = learn(&mut book, &name, subject, found) {
                    refusals.insert(name, refusal);
                }
            }
            // A grant may have made a first waiter of a node that no listing has shown yet.
            names.retain(|name| match book.views.get(name) {
                Some(view) if matches!(view.look(), Look::Listing) => {
                    questions.push((name.clone(), Subject::Listing { edition: view.edition }));
                    false
                }
                _ => true,
            });
        }
        Ok(refusals)
    }
}

/// What to read about `claims`, and those of their names that this does not list.
fn questions(book: &mut Book, claims: Vec<(&Claim, bool)>) -> (Vec<Question>, Vec<Arc<str>>) {
    let mut questions = Vec::new();
    let mut must_list: HashMap<&Arc<str>, bool> = HashMap::default();
    for (claim, is_try) in claims {
        let Some((view, index)) = book.find(claim) else { continue };
        let Some(node) = view.nodes().get(index) else { continue };
        let Some(own) = &node.own else { continue };
        // A new grant that the view shows needs no read. The node stays for as long as its
        // session, and the heartbeat vouches for that.
        if !own.is_told && own.token.is_some() && index < view.granted() {
            continue;
        }
        questions.push((claim.name.clone(), Subject::Node(node.child.clone())));
        let must_compare = matches!(claim.mode, Mode::Slots(_)) && !follows_own_kind(view, index);
        *must_list.entry(&claim.name).or_default() |= !own.is_accepted && (is_try || must_compare);
    }
    let mut unlisted = Vec::new();
    for (name, must_list) in must_list {
        let Some(view) = book.views.get(name) else { continue };
        match view.look() {
            Look::Nodes(nodes) if !must_list => {
                let ask = |child: &str| (name.clone(), Subject::Node(child.into()));
                questions.extend(nodes.iter().map(|node| ask(&node.child)));
                unlisted.push(name.clone());
            }
            _ => questions.push((name.clone(), Subject::Listing { edition: view.edition })),
        }
    }
    (questions, unlisted)
}

/// Whether this client's previous node has the same mode, and so was compared with the queue.
fn follows_own_kind(view: &View, index: usize) -> bool {
    let mut own = view.nodes().range(..=index).rev().filter(|node| node.own.is_some());
    own.next().map(|node| node.place.mode) == own.next().map(|node| node.place.mode)
}

/// Enters what a read found. Another client's node that may not be read is there all the same.
fn learn(book: &mut Book, name: &str, subject: Subject, found: Result<Found>) -> Result<()> {
    match subject {
        Subject::Listing { edition } => book.relist(name, edition, found?.children()),
        Subject::Node(child) if matches!(found, Ok(Found::Nothing)) => book.remove(name, &child),
        Subject::Node(child) => {
            let view = book.views.get_mut(name);
            if let Some(own) = view.and_then(|view| view.own(view.find_child(&child)?))
                && let Found::Data(data, stat) = found?
            {
                own.token = Token::try_from(stat.czxid).ok();
                match Mark::read(&data, &stat).0 {
                    Mark::Queued => own.is_marked = false,
                    Mark::Held => (own.is_marked, own.version) = (true, Some(stat.version)),
                    Mark::Revoked(_) => own.is_revoked = true,
                }
            }
        }
    }
    Ok(())
}
