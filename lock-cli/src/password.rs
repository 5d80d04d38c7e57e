//! Keeps the password of a URL that was typed in the wrong place out of errors and out of the store.

/// An argument for an error to quote, less whatever could be the password of a misplaced URL.
pub(crate) fn without_login(typed: &str) -> String {
    match (typed.split_once("://"), typed.rsplit_once('@')) {
        (Some((scheme, _)), _) => format!("{scheme}://..."),
        (None, Some((login, host))) if login.contains(':') => format!("...@{host}"),
        _ => typed.to_owned(),
    }
}

/// Whether this is a URL with a password, percent-encoded or not, in its login or as an option.
pub(crate) fn has_password(typed: &str) -> bool {
    let Some((_, rest)) = typed.split_once("://") else { return false };
    let login = rest.rsplit_once('@').and_then(|(login, _)| login.split_once(':'));
    // In `host:8080/@ann` the `@` belongs to the path.
    let is_port = |text: &str| text.split_once('/').is_some_and(|(n, _)| n.parse::<u16>().is_ok());
    let mut options = rest.split(['?', '&']).skip(1).filter_map(|option| option.split_once('='));
    login.is_some_and(|(user, password)| !user.contains('/') && !is_port(password))
        || options.any(|(key, _)| matches!(&*key.to_lowercase(), "pass" | "password"))
}
