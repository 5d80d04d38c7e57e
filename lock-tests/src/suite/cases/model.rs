//! Holds a store's own queue logic, in Lua, SQL or anything else, to lock-core's [`ClaimQueue`].

use fastrand::Rng;
use lock_core::store::{ClaimQueue, Context, Target};
use lock_core::{Config, Token};

use super::*;

/// Each name has a sequence of its own, and all share their batches.
const NAMES: usize = 8;
const ROUNDS: usize = 25;
const MODES: [Mode; 7] = [
    Mode::Exclusive,
    Mode::Exclusive,
    Mode::Shared,
    Mode::Shared,
    Mode::Slots(2),
    Mode::Slots(2),
    Mode::Slots(3),
];

/// Seeded random batches, with repeats, renewals and revocations, get the answers that
/// [`ClaimQueue`] gives. The queues start with expired claims between live ones.
pub async fn store_follows_the_admission_rule(case: &Case) {
    let (store, mut random) = (case.open(""), Rng::with_seed(11));
    case.client_with("").await;
    let mut twin = Twin::new(store);
    let names: Vec<Arc<str>> = (0..NAMES).map(|number| format!("x{number}").into()).collect();
    twin.start_with_expired_claims(&*case.open(SHORT_LEASE), &names, &mut random).await;

    for _ in 0..ROUNDS {
        let ops = names.iter().flat_map(|name| twin.random_ops(name, &mut random)).collect();
        twin.apply(ops).await;
        twin.apply(twin.claims.iter().cloned().map(Op::Check).collect()).await;
        twin.revoke_a_holder(random.choice(&names).unwrap()).await;
        twin.renew_all().await;
        twin.inspect(random.choice(&names).unwrap()).await;
    }
    twin.apply(twin.claims.iter().cloned().map(Op::Withdraw).collect()).await;
    twin.store.close().await;
}

/// A store and its model, which get the same requests. No time passes for the model.
struct Twin {
    store: Arc<dyn DistributedLock>,
    model: HashMap<Arc<str>, ClaimQueue>,
    /// The claims that are in a queue, in the order in which they joined.
    claims: Vec<Claim>,
    /// The store's token for each claim that it has named one for, by name and the model's token.
    tokens: HashMap<Arc<str>, BTreeMap<Token, Token>>,
    joins: u64,
}

impl Twin {
    fn new(store: Arc<dyn DistributedLock>) -> Self {
        Self { store, model: HashMap::new(), claims: Vec::new(), tokens: HashMap::new(), joins: 0 }
    }

    /// Mixes claims of `dying` into the queues, and waits for them to expire. The model never has
    /// them, since a claim that has expired must make no difference.
    async fn start_with_expired_claims(
        &mut self,
        dying: &dyn DistributedLock,
        names: &[Arc<str>],
        random: &mut Rng,
    ) {
        for _ in 0..3 {
            let mut joins = || -> Vec<Op> {
                let join = |name| Op::Join(new_claim(name, &MODES[..6], random));
                names.iter().map(join).collect()
            };
            assert!(dying.apply(&joins()).await.iter().all(Result::is_ok));
            let ops = joins();
            assert!(self.store.apply(&ops).await.iter().all(Result::is_ok));
            ops.iter().for_each(|op| _ = self.expect(op));
        }
        sleep(LEASE * 11 / 10).await;
        for name in names {
            until("the claims of the other client have expired", async || {
                let Queue { holders, waiters, .. } = self.store.inspect(name).await.unwrap();
                let is_done = holders.len() + waiters.len() == 3;
                if !is_done {
                    self.store.renew(&self.claims).await;
                }
                is_done
            })
            .await;
        }
        dying.close().await;
    }

    /// A few operations on the name, each on another claim. A revoked claim is always withdrawn,
    /// since it would expire at a time that the model cannot know.
    fn random_ops(&self, name: &Arc<str>, random: &mut Rng) -> Vec<Op> {
        let mut ops = Vec::new();
        for stored in self.model[name].claims() {
            let claim = Claim { name: name.clone(), id: stored.id, mode: stored.mode };
            match if stored.revoked { 0 } else { random.u8(..10) } {
                0..=1 => ops.push(Op::Withdraw(claim)),
                2 => ops.push(Op::Join(claim)),
                3 => ops.push(Op::Try(claim)),
                4 => ops.push(Op::Check(claim)),
                _ => {}
            }
        }
        // The try comes last, since a store may let a refused one stand in the queue for a moment.
        for op in [Op::Withdraw, Op::Join, Op::Join, Op::Try] {
            if random.u8(..5) < 2 {
                ops.push(op(new_claim(name, &MODES, random)));
            }
        }
        ops
    }

    async fn apply(&mut self, mut ops: Vec<Op>) {
        ops.sort_by_key(|op| (!matches!(op, Op::Withdraw(_)), matches!(op, Op::Check(_))));
        let results = self.store.apply(&ops).await;
        for (op, result) in ops.iter().zip(results) {
            let expected = self.expect(op);
            self.compare(op, result.unwrap(), expected);
        }
    }

    async fn renew_all(&mut self) {
        let claims = self.claims.clone();
        for (claim, result) in claims.iter().zip(self.store.renew(&claims).await) {
            let queue = self.model.get_mut(&claim.name).unwrap();
            let expected = queue.renew(claim.id, context(self.store.config()));
            self.compare(&Op::Check(claim.clone()), result.unwrap(), expected);
        }
    }

    async fn revoke_a_holder(&mut self, name: &Arc<str>) {
        let queue = self.model.get_mut(name).unwrap();
        let Some(holder) = queue.claims().next().map(|holder| holder.token) else { return };
        assert!(queue.revoke(holder, Duration::ZERO));
        let target = Target::Token(self.tokens[name][&holder]);
        assert_eq!(self.store.revoke(name, target).await, Ok(true));
    }

    async fn inspect(&mut self, name: &Arc<str>) {
        let shape = |queue: Queue| {
            [queue.holders, queue.waiters].map(|part| -> Vec<_> {
                part.into_iter().map(|entry| (entry.mode, entry.revoked)).collect()
            })
        };
        let expected = self.model.get_mut(name).unwrap().inspect(name, Duration::ZERO);
        assert_eq!(shape(self.store.inspect(name).await.unwrap()), shape(expected), "{name}");
    }

    /// Gives `op` to the model, and returns its answer.
    fn expect(&mut self, op: &Op) -> State {
        let (claim, context) = (op.claim(), context(self.store.config()));
        self.joins += 1;
        let queue = self.model.entry(claim.name.clone()).or_default();
        let state = queue.apply(op, self.joins.try_into().unwrap(), context);
        if !queue.claims().any(|stored| stored.id == claim.id) {
            self.claims.retain(|other| other != claim);
        } else if !self.claims.contains(claim) {
            self.claims.push(claim.clone());
        }
        state
    }

    /// Checks that the store gives the claim at this `place` in the model one token, in the right order.
    fn note_token(&mut self, op: &Op, place: Token, token: Token) {
        let tokens = self.tokens.entry(op.claim().name.clone()).or_default();
        assert_eq!(*tokens.entry(place).or_insert(token), token, "{op:?}: a new token");
        assert!(tokens.values().is_sorted_by(|a, b| a < b), "{op:?}: a token did not rise");
    }

    fn compare(&mut self, op: &Op, state: State, expected: State) {
        match (state, expected) {
            (State::Held { token, .. }, State::Held { token: place, .. }) => {
                self.note_token(op, place, token)
            }
            (
                State::Behind { token, predecessor, .. },
                State::Behind { token: place, predecessor: ahead, .. },
            ) => {
                self.note_token(op, place, token);
                self.note_token(op, ahead, predecessor);
            }
            (
                State::Waiting { .. } | State::Polling { .. },
                State::Waiting { .. } | State::Behind { .. },
            ) => {}
            _ => assert_eq!(state, expected, "the answer to {op:?}"),
        }
    }
}

/// A claim of one of two clients, as far as its id tells.
fn new_claim(name: &Arc<str>, modes: &[Mode], random: &mut Rng) -> Claim {
    let client = u128::from(random.u8(..4) == 0) + 1;
    let id = ClaimId(client << 64 | ClaimId::random().0 >> 64);
    Claim { name: name.clone(), id, mode: *random.choice(modes).unwrap() }
}

fn context(config: &Config) -> Context<'_> {
    Context { config, client: 0, now: Duration::ZERO, sent: Moment::now() }
}
