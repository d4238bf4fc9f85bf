//! The console's addresses. Names travel in the query, where any text is safe: in a path, `..` would not be.

pub const HOME: &str = "/console";

/// A path with those of the parameters that have a value.
pub fn with(path: &str, parameters: &[(&str, &str)]) -> String {
    let given: Vec<_> = parameters.iter().filter(|(_, value)| !value.is_empty()).collect();
    match serde_urlencoded::to_string(given).unwrap_or_default() {
        query if query.is_empty() => path.into(),
        query => format!("{path}?{query}"),
    }
}

/// An address with one parameter changed, or removed if the value is empty.
pub fn changed(address: &str, name: &str, value: &str) -> String {
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let old: Vec<(String, String)> = serde_urlencoded::from_str(query).unwrap_or_default();
    let kept = old.iter().map(|(name, value)| (&**name, &**value)).filter(|(own, _)| *own != name);
    with(path, &kept.chain([(name, value)]).collect::<Vec<_>>())
}

pub fn job(namespace: &str, name: &str) -> String {
    of_job("", namespace, name)
}

/// A page or an action of one job, such as `/edit`.
pub fn of_job(suffix: &str, namespace: &str, name: &str) -> String {
    with(&format!("/console/job{suffix}"), &[("namespace", namespace), ("name", name)])
}

pub fn run(id: u64) -> String {
    format!("/console/runs/{id}")
}

/// An address that a browser asked to be sent to, if it is one of the console's.
pub fn within_console(address: &str) -> &str {
    let rest = address.strip_prefix(HOME).filter(|rest| rest.starts_with(['/', '?']));
    if rest.is_some() && address.bytes().all(|byte| byte.is_ascii_graphic()) { address } else { HOME }
}
