//! URLs as people write them, and files that are not fit for locks.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use lock_core::store::StoreError;
use lock_core::{DistributedLock, Error};
use lock_sqlite::SqliteStore;
use lock_tests::Harness;
use lock_tests::servers::scratch;

use crate::client::File;

async fn assert_refused(url: &str, cause: &str) {
    let outcome = fencelock::connect(url).await;
    assert!(
        matches!(&outcome, Err(Error::Config(why)) if why.contains(cause)),
        "{url}: {outcome:?}"
    );
}

fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// This is the only test of its program that depends on the working directory.
#[tokio::test]
async fn every_spelling_of_a_path_shares_its_locks_also_after_a_change_of_directory() {
    let (directory, elsewhere) = (scratch(), scratch());
    let (root, name) = (directory.path().display(), "My Löcks #1, 'a'@b.db");
    symlink(directory.path().join(name), elsewhere.path().join("link")).unwrap();
    let start = std::env::current_dir().unwrap();
    std::env::set_current_dir(&directory).unwrap();
    let urls = [
        // The link leads to no file yet.
        format!("sqlite://{}/link", elsewhere.path().display()),
        format!("sqlite://{name}"),
        format!("sqlite:{name}?mode=rwc"),
        format!("SQLite://./{}?mode=rw", name.replace(' ', "%20")),
        format!("sqlite://{root}/{name}"),
        format!("sqlite:{root}/{name}"),
    ];
    let clients = urls.each_ref().map(|url| fencelock::connect_lazy(url).unwrap());
    std::env::set_current_dir(start).unwrap();

    let _guard = clients[0].lock("job").await.unwrap();
    for (client, url) in clients.iter().zip(&urls) {
        assert!(client.try_lock("job").await.unwrap().is_none(), "{url}");
    }
    assert_eq!(names_in(directory.path()), ["", "-shm", "-wal"].map(|end| format!("{name}{end}")));
    assert_eq!(names_in(elsewhere.path()), ["link"]);
}

#[tokio::test]
async fn url_that_names_no_file_to_write_to_is_refused() {
    let file = File::new().await;
    let directory = file.path("").parent().unwrap().to_owned();
    let root = format!("sqlite://{}", directory.display());
    for (url, cause) in [
        ("sqlite::memory:".into(), "would exclude no other process"),
        ("sqlite://:memory:".into(), "would exclude no other process"),
        ("sqlite:file::memory:".into(), "would exclude no other process"),
        (file.url_with("mode=memory"), "would exclude no other process"),
        ("sqlite://".into(), "name a file"),
        (file.url_with("mode=ro"), "mode=rwc"),
        (file.url_with("mode=rw"), "No such file"),
        (file.url_with("immutable=1"), "unknown option \"immutable\""),
        (format!("{root}/missing/locks.db"), "there is no directory"),
        (format!("{root}/nul%00"), "NUL"),
        (format!("{root}/{}", "long".repeat(100)), "too long"),
        (root.clone(), "is not a regular file"),
    ] {
        assert_refused(&url, cause).await;
    }
    assert_eq!(names_in(&directory), [""; 0]);
}

#[tokio::test]
async fn file_that_is_not_a_database_is_never_overwritten() {
    let file = File::new().await;
    for content in ["\n".to_owned(), "12345\n".to_owned(), "a longer text\n".repeat(1000)] {
        fs::write(file.path(""), &content).unwrap();
        assert_refused(&file.url(), "not a SQLite database").await;
        assert_eq!(fs::read_to_string(file.path("")).unwrap(), content);
        assert_eq!(names_in(file.path("").parent().unwrap()), ["locks.db"]);
    }
}

#[tokio::test]
async fn database_of_another_program_or_a_later_format_is_left_as_it_is() {
    for (statements, cause) in [
        ("CREATE TABLE claims (customer TEXT)", "another program's database"),
        ("PRAGMA application_id = 7", "another program's database"),
        ("PRAGMA application_id = 0x464c434b; PRAGMA user_version = 2", "upgrade fencelock"),
    ] {
        let file = File::new().await;
        file.sql(statements).await;
        let before = fs::read(file.path("")).unwrap();
        assert_refused(&file.url(), cause).await;
        assert!(fs::read(file.path("")).unwrap() == before, "{statements}: the file has changed");
    }
}

#[tokio::test]
async fn damaged_file_says_what_to_delete() {
    let file = File::new().await;
    file.client("").await.close().await.unwrap();
    let mut bytes = fs::read(file.path("")).unwrap();
    bytes[4096..].fill(0xff);
    fs::write(file.path(""), bytes).unwrap();
    assert_refused(&file.url(), "delete it together with its -wal and -shm files").await;
}

/// Connects without the privileges of root, who may write to anything.
fn connect_unprivileged(path: &Path) -> Result<(), StoreError> {
    let config = format!("sqlite://{}", path.display()).parse().unwrap();
    let connect = move || {
        // SAFETY: The call takes no pointer. It affects only this thread and those that it starts,
        // and does nothing unless the test runs as root.
        unsafe { libc::setfsuid(65534) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(SqliteStore::new(config).unwrap().connect())
    };
    std::thread::spawn(connect).join().unwrap()
}

#[tokio::test]
async fn read_only_file_or_directory_is_denied_by_name_and_gets_no_log() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, path) = (directory.path(), directory.path().join("locks.db"));
    let set_mode =
        |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    let assert_denied = |culprit: &Path| {
        let (outcome, named) =
            (connect_unprivileged(&path), format!("cannot write to {culprit:?}"));
        assert!(
            matches!(&outcome, Err(StoreError::Denied(why)) if why.contains(&named)),
            "{outcome:?}"
        );
    };
    set_mode(directory, 0o555);
    assert_denied(directory);

    set_mode(directory, 0o777);
    let url = format!("sqlite://{}", path.display());
    fencelock::connect(&url).await.unwrap().close().await.unwrap();
    set_mode(&path, 0o444);
    assert_denied(&path);
    assert_eq!(names_in(directory), ["locks.db"]);

    // The other two files get the database's mode, so users who share it can share them too.
    set_mode(&path, 0o666);
    let _first_user = fencelock::connect(&url).await.unwrap();
    assert_eq!(connect_unprivileged(&path), Ok(()));
}
