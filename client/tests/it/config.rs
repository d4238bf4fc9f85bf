//! Reading a config, and what is refused.

use sched_client::{Config, ConfigError, ConfigSources};

const CA: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

fn load(text: &str, token: Option<&str>) -> Result<Config, ConfigError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    ConfigSources { file: Some(file.path().into()), token: token.map(String::from), ..Default::default() }
        .resolve()
}

#[test]
fn a_file_round_trips_even_through_windows_and_a_flag_overrides_it() {
    let mut config = Config::new(["node:1"], "hush");
    config.ca = Some(CA.into());
    assert_eq!(load(&config.to_toml(), None).unwrap(), config);
    assert_eq!(load(&format!("\u{feff}{}", config.to_toml().replace('\n', "\r\n")), None).unwrap(), config);
    assert_eq!(load(&config.to_toml(), Some("other\n")).unwrap().token, "other");
    assert!(!format!("{config:?}").contains("hush"));
}

#[test]
fn a_token_goes_in_clear_only_to_loopback() {
    let resolve = |endpoints: &str| {
        ConfigSources { endpoints: Some(endpoints.into()), token: Some("t".into()), ..Default::default() }
            .resolve()
    };
    assert_eq!(resolve("127.0.0.2:1, localhost:2,[::1]:3,").unwrap().endpoints.len(), 3);
    for endpoints in ["192.0.2.1:1", "127.0.0.1:1,node.invalid:1", "127.0.0.1.invalid:1"] {
        assert!(matches!(resolve(endpoints), Err(ConfigError::Cleartext(_))), "{endpoints}");
    }
    for endpoints in
        ["localhost", "http://localhost:1", "localhost:1@node.invalid:1", "::1:1", "localhost:70000"]
    {
        assert!(matches!(resolve(endpoints), Err(ConfigError::Endpoint(_))), "{endpoints}");
    }
}

#[test]
fn a_malformed_file_is_named_by_line_without_its_secret() {
    let error = load("endpoints = [\"localhost:1\"]\ntoken = hush\n", None).unwrap_err().to_string();
    assert!(error.contains("line 2") && !error.contains("hush"), "{error}");
}
