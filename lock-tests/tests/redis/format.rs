//! Format version 2, which a later release must be able to run beside.

use crate::*;

#[tokio::test]
async fn keys_and_values_are_as_the_manual_says() {
    let setup = SINGLE.get().await;
    let server = &setup.server;
    let store = ready_store(&server.url(), "prefix=v2&label=a+b").await;
    let entry = async |field: &str| {
        server.get::<String>(&format!("HGET v2:fencelock:ledger {field}")).await
    };
    let record = entry("epoch").await;
    let words: Vec<&str> = record.split(' ').collect();
    assert_eq!((words[0], words[1]), ("2", &*server.info("run_id").await.unwrap()));
    assert_eq!(
        (words[2].len(), words[3], words[4], words[5].len(), &words[6..]),
        (13, "0", "2000", 13, &["0"][..])
    );

    let keys = async || {
        let mut keys: Vec<String> = server.get("KEYS v2:*").await;
        keys.sort();
        keys.join(" ")
    };
    let [first, second] = [(); 2].map(|()| claim("{x}", Mode::Slots(1)));
    let Ok(State::Held { token, .. }) = apply(&store, Op::Join(first.clone())).await else {
        panic!()
    };
    assert_eq!(keys().await, "v2:fencelock:ledger v2:fencelock:ticket v2:lock:{x}");
    let value: String = server.get("GET v2:lock:{x}").await;
    let words: Vec<&str> = value.split(' ').collect();
    assert_eq!(words[..4], [&first.id.to_string(), "1", "fencelock", &token.to_string()]);
    assert_eq!((words[4].len(), words[5].len(), &words[6..]), (13, 32, &["a", "b"][..]));
    let expiry: u64 = server.get("PEXPIRETIME v2:lock:{x}").await;
    assert_eq!(entry("v2:lock:{x}").await, format!("{expiry} {expiry} {value}"));

    apply(&store, Op::Join(second.clone())).await.unwrap();
    assert_eq!(server.get::<String>("GET v2:lock:{x}").await, "fencelock queue");
    let fields = async |field: &str| {
        let script = "local t = {} \
                      for k in pairs(cmsgpack.unpack(redis.call('HGET', KEYS[1], ARGV[1]))) do t[#t + 1] = k end \
                      table.sort(t) return table.concat(t, ' ')";
        let mut eval = redis::cmd("EVAL");
        eval.arg(script).arg(1).arg("v2:fencelock:queue:{x}").arg(field);
        eval.query_async::<String>(&mut server.admin().await.unwrap()).await.unwrap()
    };
    assert_eq!(fields("state").await, "due first held holders kept last slots waiter");
    assert_eq!(
        fields(&first.id.to_string()).await,
        "behind client expiry granted id in_ledger label mode ticket"
    );
    assert_eq!(
        fields(&second.id.to_string()).await,
        "ahead client expiry id in_ledger label mode ticket"
    );

    store.stamp("{x}", LEASE * 100).await.unwrap();
    let stamped: u64 = server.get("GET v2:fencelock:stamp:{x}").await;
    assert_eq!(entry("v2:fencelock:stamp:{x}").await, format!("{} {stamped}", stamped + 200_000));
    store.apply(&[Op::Withdraw(first), Op::Withdraw(second)]).await;
    assert_eq!(keys().await, "v2:fencelock:ledger v2:fencelock:stamp:{x} v2:fencelock:ticket");
}
