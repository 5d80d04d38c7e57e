//! Configuration as people type it.

use std::collections::BTreeMap;
use std::time::Duration;

use lock_core::{Config, Safety};

fn parse(url: &str) -> Config {
    url.parse().unwrap_or_else(|error| panic!("{url:?}: {error}"))
}

#[test]
fn case_spaces_and_trailing_characters_change_nothing() {
    let plain = parse("redis://cache:6379?lease=5s&max_lease=20s&safety=relaxed");
    assert_eq!((plain.lease().as_secs(), plain.safety()), (5, Safety::Relaxed));
    for url in [
        "REDIS://Cache:6379?LEASE=5S&Max-Lease=20s&Safety=Relaxed",
        "  redis://cache:6379/?lease=5s&max_lease=20s&safety=relaxed\r\n",
        "redis://cache:6379 ? lease = 5 s & max_lease = 20 s & safety = relaxed &",
    ] {
        assert_eq!(parse(url), plain, "{url:?}");
    }
    assert_eq!(parse("zk://a:1, b ,[::1]:3/app/\n").to_string(), "zk://a:1,b,[::1]:3/app");
}

#[test]
fn durations_take_the_usual_spellings() {
    for (text, millis) in [
        ("10 sec", 10_000),
        ("10+seconds", 10_000),
        ("10%20s", 10_000),
        ("1.5s", 1500),
        ("250ms", 250),
        ("2 min", 120_000),
        ("1m30s", 90_000),
    ] {
        let lease = parse(&format!("memory://?max_lease=1h&lease={text}")).lease();
        assert_eq!(lease, Duration::from_millis(millis), "{text}");
    }
    assert_eq!(parse("memory://?max_lease=2s").lease(), Duration::from_secs(2));
}

#[test]
fn a_mistake_is_named_with_its_fix() {
    for (url, says) in [
        ("", "must start with a scheme"),
        (" ", "but it is empty"),
        ("\"redis://cache\"", "but it is in quotes"),
        ("${REDIS_URL}", "but it is a variable"),
        ("\u{feff}redis://cache", "but it starts with a byte order mark"),
        ("localhost:6379", "must start with a scheme"),
        ("redis:/cache", "must start with a scheme"),
        ("jdbc:mysql://db/app?user=app", "leave that out, and put any login before the host"),
        ("JDBC:mariadb://db/app", "as in mysql://user:password@host"),
        ("zk://a:2181/app,b:2181/app", "once, after the last host"),
        ("zk://a/app,b", "once, after the last host"),
        ("mysql://a/app,b/app", "once, after the last host"),
        ("redis://cache:70000", "from 1 to 65535"),
        ("redis://::1", "[brackets]"),
        ("redis://app:a/b@cache", "percent-encode"),
        ("redis://cache?lease=10", "with a unit, such as 10s"),
        ("redis://cache?lease=-1s", "with a unit"),
        ("redis://cache?lease=0s", "from 100ms"),
        ("redis://cache?lease=30s", "raise max_lease on every client"),
        ("redis://cache?lease=1s&Lease=2s", "given twice"),
        ("redis://cache?safety=off", "strict or relaxed"),
        ("redis://cache?prefix=my app", "ASCII letters"),
        ("redis://:x@cache?password_file=/run/x", "keep one"),
        ("redis://cache?leese=1s", "unknown option \"leese\"; redis:// takes lease, "),
    ] {
        let options = url.parse().and_then(|config: Config| config.backend_options(&[]).map(drop));
        let error = options.expect_err(url).to_string();
        assert!(error.contains(says), "{url:?}: {error}");
    }
}

#[test]
fn a_socket_path_may_follow_one_slash() {
    assert_eq!(parse("unix:/run/redis.sock?db=2"), parse("unix:///run/redis.sock?db=2"));
    assert_eq!(parse("redis+unix:/run/redis.sock").path(), "run/redis.sock");
}

#[test]
fn a_socket_path_may_have_an_at_sign() {
    assert_eq!(parse("unix:///run/redis@6379.sock").path(), "run/redis@6379.sock");
    assert!("unix://app:12/34@/run/redis.sock".parse::<Config>().is_err());
}

#[test]
fn a_password_that_is_an_option_is_not_shown() {
    let config = parse("unix:///run/redis.sock?pass=hunter@&two");
    let error = config.backend_options(&["pass"]).unwrap_err();
    let shown = format!("{config} {config:?} {error}");
    assert!(!shown.contains("hunter") && !shown.contains("two"), "{shown}");
    assert!(shown.contains("%26"), "{shown}");
}

#[test]
fn tables_and_strings_in_toml_and_json_agree_with_the_url() {
    let url = parse("redis://cache?lease=5s&prefix=42");
    let file = r#"
        string = "redis://cache?lease=5s&prefix=42"
        table = { url = "redis://cache?lease=5s", Prefix = 42 }
    "#;
    let toml: BTreeMap<String, Config> = toml::from_str(file).unwrap();
    assert_eq!([&toml["string"], &toml["table"]], [&url, &url]);
    let json = r#"{"lease": "5 s", "url": "redis://cache", "prefix": "42", "label": null}"#;
    assert_eq!(serde_json::from_str::<Config>(json).unwrap(), url);
}

#[test]
fn a_mistake_in_a_table_is_named() {
    for (json, says) in [
        (r#"{"lease": "5s"}"#, "needs one `url`"),
        (r#"{"url": "redis://a", "url": "redis://b"}"#, "needs one `url`"),
        (r#"{"url": "redis://a", "lease": 5}"#, "with a unit"),
        (r#"{"url": "redis://a", "lease": ["5s"]}"#, "as text in quotes"),
        (r#"{"url": "redis://a", "prefix": 1.10}"#, "as text in quotes"),
        (r#"{"url": "redis://a?lease=1s", "lease": "2s"}"#, "given twice"),
        (r#"{"url": "redis://a", "lease": "1s", "lease": "2s"}"#, "given twice"),
    ] {
        let error = serde_json::from_str::<Config>(json).expect_err(json).to_string();
        assert!(error.contains(says), "{json}: {error}");
    }
}

#[tokio::test]
async fn a_password_file_is_read_each_time_without_its_line_end() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("secret");
    let config = parse(&format!("redis://cache?password_file={}", path.display()));
    let missing = config.password().await.unwrap_err().to_string();
    assert!(missing.contains("cannot read password_file"), "{missing}");
    for (text, password) in [("one\r\n", "one"), (" two \n", " two "), ("\u{feff}three", "three")] {
        std::fs::write(&path, text).unwrap();
        assert_eq!(config.password().await, Ok(Some(password.into())));
    }
}
