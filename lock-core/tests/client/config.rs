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
        ("unix:///run/redis.sock?pass=a#b", "a # follows the password"),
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

#[test]
fn setters_agree_with_the_url() -> Result<(), lock_core::Error> {
    let config = parse("redis://app:old@cache?Lease=1s&prefix=old")
        .with_max_lease(Duration::from_secs(90))?
        .with_lease(Duration::from_millis(61_500))?
        .with_prefix("shop")?
        .with_label("a&b")?
        .with_safety(Safety::Relaxed)?
        .with_token_offset(7)?
        .with_option("protocol", "resp3")?
        .with_password("p@/%")?;
    let options = "max_lease=90s&lease=61.5s&prefix=shop&label=a%26b&safety=relaxed&token_offset=7";
    assert_eq!(config, parse(&format!("redis://app:p%40%2F%25@cache?{options}&protocol=resp3")));
    let from_file = config.with_password_file("/run/secret")?;
    assert_eq!(
        from_file,
        parse(&format!("redis://app@cache?{options}&protocol=resp3&password_file=/run/secret"))
    );
    Ok(())
}

#[test]
fn a_setter_checks_its_value_and_keeps_a_chosen_lease() {
    let (plain, second) = (|| parse("redis://cache"), Duration::from_secs(1));
    let error = plain().with_lease(second * 30).unwrap_err().to_string();
    assert!(error.contains("raise max_lease"), "{error}");
    assert!(plain().with_prefix("my app").is_err());
    assert_eq!(plain().with_max_lease(second).unwrap().lease(), second);
    assert!(parse("redis://cache?lease=10s").with_max_lease(second).is_err());
}

#[test]
fn another_url_brings_its_own_login_and_keeps_the_other_options() {
    for (file, variable, result) in [
        ("redis://a:b@x/1?prefix=p&lease=5s", "zk://y?LEASE=3s", "zk://y?prefix=p&lease=3s"),
        ("redis://x?max_lease=1m", "redis://y?lease=30s", "redis://y?max_lease=1m&lease=30s"),
        ("redis://x?password_file=/f", "redis://:new@y", "redis://:new@y"),
        ("redis://x?password_file=/f", "redis://y", "redis://y?password_file=/f"),
        ("unix:///x?user=a&pass=old", "redis://y", "redis://y"),
    ] {
        assert_eq!(parse(file).with_url(variable), Ok(parse(result)), "{file} under {variable}");
    }
}

#[test]
fn a_serialized_config_has_everything_but_the_password() {
    for (url, rest) in [
        (
            "redis://a%40b:hunter2@x:1/2?lease=5+s&label=c@d",
            "redis://a%40b@x:1/2?lease=5s&label=c@d",
        ),
        ("rediss://:hunter2@x#insecure", "rediss://x#insecure"),
        ("unix:///run/a%20b.sock?db=1&Pass=hunter2&hunter2", "unix:///run/a b.sock?db=1"),
        ("postgres://x/app?password=hunter2@&user=a@b", "postgres://x/app?user=a@b"),
        ("zk://a:1,[::1]:2/b%2Cc?password_file=/f", "zk://a:1,[::1]:2/b%2Cc?password_file=/f"),
        ("sqlite:///My Files/a%3F.db?prefix=p", "sqlite:///My Files/a%3F.db?prefix=p"),
    ] {
        let text = toml::to_string(&parse(url)).unwrap();
        assert!(!text.contains("hunter2"), "{text}");
        assert_eq!(toml::from_str::<Config>(&text).unwrap(), parse(rest), "{text}");
    }
}

#[test]
fn a_file_or_a_socket_directory_keeps_its_spelling() {
    for (url, path) in [
        ("sqlite://Locks.db", "Locks.db"),
        ("SQLite:data/Locks.db?lease=1s\n", "data/Locks.db"),
        ("sqlite:///var/My Files/a@b,c#d%3F.db", "/var/My Files/a@b,c#d?.db"),
        ("sqlite::memory:", ":memory:"),
    ] {
        assert_eq!(parse(url).path(), path);
        assert_eq!(parse(url).to_string(), format!("sqlite://{path}"));
    }
    assert_eq!(parse("postgres://%2FUsers%2FAnn/app").hosts()[0].name, "%2FUsers%2FAnn");
}
