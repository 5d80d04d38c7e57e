//! Reads as little as it takes to learn where claims stand.

use std::sync::Arc;

use lock_core::store::{Op, StoreError};
use lock_core::{Mode, Token};
use rustc_hash::FxHashMap;

use crate::book::Book;
use crate::connection::Connection;
use crate::error::{Result, at};
use crate::layout::Mark;
use crate::line::{Line, Look};
use crate::multi::{Found, Read};

/// The names whose nodes could not be read, and why.
type Refusals = FxHashMap<Arc<str>, StoreError>;

/// What a read is about.
enum Subject {
    Listing { edition: u64 },
    Node(Box<str>),
}

type Question = (Arc<str>, Subject);

impl Connection {
    /// Brings the book up to date for the claims of `ops`.
    pub(crate) async fn refresh(&self, ops: &[&Op]) -> Result<Refusals> {
        let mut refusals = Refusals::default();
        let (mut questions, mut names) = questions(&mut *self.book()?, ops);
        while !questions.is_empty() {
            let layout = &self.settings.layout;
            let reads = questions.iter().map(|(name, subject)| match subject {
                Subject::Listing { .. } => Read::Children(layout.queue(name)),
                Subject::Node(child) => Read::Data(layout.node(name, child)),
            });
            let found = self.read(&reads.collect::<Vec<_>>()).await?;
            let mut book = self.book()?;
            for (question, found) in questions.drain(..).zip(found) {
                self.learn(&mut book, question, found, &mut refusals);
            }
            // A grant may have made a first waiter of a node that no listing has shown yet.
            names.retain(|name| match book.lines.get(name) {
                Some(line) if matches!(line.look(), Look::Listing) => {
                    questions.push((name.clone(), Subject::Listing { edition: line.edition }));
                    false
                }
                _ => true,
            });
        }
        Ok(refusals)
    }

    fn learn(
        &self,
        book: &mut Book,
        (name, subject): Question,
        found: Found,
        refusals: &mut Refusals,
    ) {
        let child = match (subject, &found) {
            (Subject::Node(child), Found::Nothing) => return book.remove(&name, &child),
            (Subject::Node(child), _) => child,
            (Subject::Listing { edition }, _) => {
                return match found {
                    Found::Children(children) => book.relist(&name, edition, children),
                    Found::Refused(error) => {
                        refusals
                            .insert(name.clone(), at(&self.settings.layout.queue(&name), error));
                    }
                    _ => book.relist(&name, edition, Vec::new()),
                };
            }
        };
        let line = book.lines.get_mut(&name);
        let own = line.and_then(|line| line.node_mut(line.find_child(&child)?)?.own.as_mut());
        match (own, found) {
            (Some(own), Found::Data(data, stat)) => {
                own.token = Token::try_from(stat.czxid).ok();
                match Mark::read(&data, &stat).0 {
                    Mark::Queued => own.is_marked = false,
                    Mark::Held => (own.is_marked, own.version) = (true, Some(stat.version)),
                    Mark::Revoked(_) => own.revoked = true,
                }
            }
            (Some(_), Found::Refused(error)) => {
                refusals.insert(name.clone(), at(&self.settings.layout.queue(&name), error));
            }
            _ => {}
        }
    }
}

/// What to read about the claims of `ops`, and those of their names that this does not list.
fn questions(book: &mut Book, ops: &[&Op]) -> (Vec<Question>, Vec<Arc<str>>) {
    let mut questions = Vec::new();
    let mut must_list: FxHashMap<&Arc<str>, bool> = FxHashMap::default();
    for op in ops {
        let claim = op.claim();
        let Some((line, index)) = book.find(claim) else { continue };
        let Some(node) = line.nodes().get(index) else { continue };
        let Some(own) = &node.own else { continue };
        if !own.accepted && own.token.is_some() && node.listed {
            // It was made together with its parent just now.
            continue;
        }
        questions.push((claim.name.clone(), Subject::Node(node.child.clone())));
        let must_compare = matches!(claim.mode, Mode::Slots(_)) && !follows_own_kind(line, index);
        *must_list.entry(&claim.name).or_default() |=
            !own.accepted && (matches!(op, Op::Try(_)) || must_compare);
    }
    let mut unlisted = Vec::new();
    for (name, must_list) in must_list {
        let Some(line) = book.lines.get(name) else { continue };
        match line.look() {
            Look::Nodes(nodes) if !must_list => {
                let ask = |child: &str| (name.clone(), Subject::Node(child.into()));
                questions.extend(nodes.iter().map(|node| ask(&node.child)));
                unlisted.push(name.clone());
            }
            _ => questions.push((name.clone(), Subject::Listing { edition: line.edition })),
        }
    }
    (questions, unlisted)
}

/// Whether this client's previous node has the same mode, and so was compared with the queue.
fn follows_own_kind(line: &Line, index: usize) -> bool {
    let mut own = line.nodes().range(..=index).rev().filter(|node| node.own.is_some());
    own.next().map(|node| node.place.mode) == own.next().map(|node| node.place.mode)
}
