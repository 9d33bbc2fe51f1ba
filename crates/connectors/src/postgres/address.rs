//! The address of a PostgreSQL server, as libpq reads it, with its settings for TLS.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use db::{DbError, DbResult};
use engine::connector::{Server, ServerAddress};
use openssl::error::ErrorStack;
use openssl::ssl::{ConnectConfiguration, Ssl, SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use percent_encoding::percent_decode_str;
use postgres::Config;
use postgres::config::Host;
use postgres_openssl::MakeTlsConnector;

use super::client::{Postgres, cause};

const SCHEMES: [&str; 2] = ["postgres", "postgresql"];

pub(super) const WITHHELD: &str = "PGPASSWORD is not sent to a server that only the database names; if it is yours, name it in \
    PGHOST and PGPORT, and in PGHOSTADDR if the address has a hostaddr";

/// Whose values [`Address::without_password`] takes from the client's own reading.
const PLACE: [&str; 4] = ["host", "port", "dbname", "user"];

/// The client knows neither these nor the modes that verify.
const FILES: [&str; 3] = ["sslrootcert", "sslcert", "sslkey"];

/// Whether the text starts as `host=...` does. A folder like `day=1/` in a path is no keyword of libpq's.
fn starts_with_keyword(text: &str) -> bool {
    const STEMS: &str = "host port dbname user pass ssl connect_ client_ options application_ fallback_ keepalives tcp_ \
        service target_ channel_ require gss krb load_ replication";
    let keyword = text.split_once('=').map_or("", |(keyword, _)| keyword.trim_end()).to_ascii_lowercase();
    keyword.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        && STEMS.split(' ').any(|stem| keyword.starts_with(stem))
}

fn refusal(cause: impl std::fmt::Display) -> DbError {
    DbError::other(format!("the address of the PostgreSQL server is not valid ({cause})"))
}

type Pairs = Vec<(String, String)>;

/// `key = 'value' key=value`
fn pairs_of_keywords(mut text: &str) -> DbResult<Pairs> {
    let mut pairs = Pairs::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=').ok_or_else(|| refusal("a keyword has no value"))?;
        let (is_quoted, mut value) = (rest.trim_start().starts_with('\''), String::new());
        let mut rest = rest.trim_start()[usize::from(is_quoted)..].chars();
        loop {
            match rest.next() {
                None if is_quoted => return Err(refusal("a quote is not closed")),
                Some('\\') => value.extend(rest.next()),
                Some(c) if if is_quoted { c != '\'' } else { !c.is_whitespace() } => value.push(c),
                _ => break,
            }
        }
        // Such a keyword starts with the rest of a value, which may be a password.
        if key.trim().contains(char::is_whitespace) {
            return Err(refusal("a value with a space needs quotes"));
        }
        pairs.push((key.trim().to_owned(), value));
        text = rest.as_str();
    }
    Ok(pairs)
}

fn pairs_of_url(url: &str) -> DbResult<Pairs> {
    let after_login = url.find('@').filter(|at| !url["postgres://".len()..*at].contains('/')).unwrap_or(0);
    let (place, query) = url[after_login..].find('?').map_or((url, ""), |at| url.split_at(after_login + at));
    let config: Config = place.parse().map_err(|error| refusal(cause(&error)))?;
    let mut pairs = place_of(&config);
    pairs.extend(config.get_password().map(|own| ("password".to_owned(), String::from_utf8_lossy(own).into_owned())));
    for parameter in query.trim_start_matches('?').split('&').filter(|parameter| !parameter.is_empty()) {
        let (key, value) = parameter.split_once('=').ok_or_else(|| refusal("a parameter has no value"))?;
        pairs.push([key, value].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()).into());
    }
    Ok(pairs)
}

fn place_of(config: &Config) -> Pairs {
    let values = [
        config.get_hosts().iter().map(host_name).collect::<Vec<String>>().join(","),
        config.get_ports().iter().map(u16::to_string).collect::<Vec<String>>().join(","),
        config.get_dbname().unwrap_or_default().to_owned(),
        config.get_user().unwrap_or_default().to_owned(),
    ];
    PLACE.map(String::from).into_iter().zip(values).filter(|(_, value)| !value.is_empty()).collect()
}

fn as_keywords(pairs: impl IntoIterator<Item = (String, String)>) -> String {
    let pair = |(key, value): (String, String)| match value.is_empty()
        || value.contains(|c: char| c.is_whitespace() || "'\\".contains(c))
    {
        true => format!("{key}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'")),
        false => format!("{key}={value}"),
    };
    pairs.into_iter().map(pair).collect::<Vec<String>>().join(" ")
}

/// A host or a socket's folder, the numeric address that stands for it, and a port.
pub(super) type Endpoint = (Option<String>, Option<std::net::IpAddr>, u16);

/// The servers that the user has named in statements. Like `PGPASSWORD`, they belong to the whole process.
static GIVEN: Mutex<BTreeSet<Endpoint>> = Mutex::new(BTreeSet::new());

fn host_name(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.to_string_lossy().into_owned(),
    }
}

pub(super) fn servers_of(config: &Config) -> Vec<Endpoint> {
    let (hosts, numeric, ports) = (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
    let port = |n: usize| ports.get(n).or(ports.first()).copied().unwrap_or(5432);
    let server = |n: usize| (hosts.get(n).map(host_name), numeric.get(n).copied(), port(n));
    (0..hosts.len().max(numeric.len())).map(server).collect()
}

fn servers_in_environment() -> Vec<Endpoint> {
    let pair = |key: &str| Some((key.to_owned(), std::env::var(format!("PG{}", key.to_ascii_uppercase())).ok()?));
    let pairs = ["host", "hostaddr", "port"].into_iter().filter_map(pair).filter(|(_, value)| !value.is_empty());
    as_keywords(pairs).parse().map(|config| servers_of(&config)).unwrap_or_default()
}

#[derive(Clone)]
pub struct Address {
    pub(super) config: Config,
    /// All that it says beyond its [`PLACE`] and its password.
    others: BTreeMap<String, String>,
}

impl Address {
    /// `None` unless the text is a URL, or keywords with their values, which `postgres:` may stand before.
    pub fn parse(text: &str) -> Option<DbResult<Self>> {
        let text = text.trim_start();
        let pairs =
            match text.split_once(':').filter(|(scheme, _)| SCHEMES.contains(&scheme.to_ascii_lowercase().as_str())) {
                Some((_, rest)) if rest.starts_with("//") => pairs_of_url(&format!("postgres:{rest}")),
                Some((_, rest)) => pairs_of_keywords(rest),
                None => pairs_of_keywords(Some(text).filter(|text| starts_with_keyword(text))?),
            };
        Some(pairs.and_then(Self::of))
    }

    fn of(pairs: Pairs) -> DbResult<Self> {
        let for_client = |(key, value): &(String, String)| match (key.as_str(), value.as_str()) {
            ("sslmode", "verify-ca" | "verify-full") => Some((key.clone(), "require".to_owned())),
            ("sslmode", "allow") => Some((key.clone(), "prefer".to_owned())),
            (key, value) => (!FILES.contains(&key)).then(|| (key.to_owned(), value.to_owned())),
        };
        let config =
            as_keywords(pairs.iter().filter_map(for_client)).parse().map_err(|error| refusal(cause(&error)))?;
        let others = pairs.into_iter().filter(|(key, _)| key != "password" && !PLACE.contains(&key.as_str()));
        Ok(Self { config, others: others.collect() })
    }

    /// Whether the user has named each of its servers, in a statement or in the environment. A file can name any.
    pub(super) fn may_get_password(&self) -> bool {
        let (given, listed) = (GIVEN.lock().unwrap_or_else(PoisonError::into_inner), servers_in_environment());
        servers_of(&self.config).iter().all(|server| given.contains(server) || listed.contains(server))
    }

    /// With all that a connection needs, and whether a password was withheld. Without one in the address, `PGPASSWORD`
    /// gives it, but only to servers that the user has named.
    pub(super) fn completed(&self) -> (Config, bool) {
        let mut config = self.config.clone();
        let password = std::env::var("PGPASSWORD").ok().filter(|_| !self.has_password());
        let is_withheld = password.is_some() && !self.may_get_password();
        if let Some(password) = password.filter(|_| !is_withheld) {
            config.password(password);
        }
        // The client starts no TLS without a host's name.
        for host in self.config.get_hostaddrs().iter().filter(|_| self.config.get_hosts().is_empty()) {
            config.host(&host.to_string());
        }
        if config.get_application_name().is_none() {
            config.application_name("openivm");
        }
        // With several hosts, the next is tried after this time.
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(3));
        }
        (config, is_withheld)
    }

    /// For messages.
    pub(super) fn name(&self) -> String {
        format!("PostgreSQL at {}", as_keywords(place_of(&self.config)))
    }

    /// As with libpq, the server's certificate is checked only if the mode or a root certificate asks for that.
    /// Also says whether its name is.
    fn connector(&self) -> Result<(SslConnector, bool), ErrorStack> {
        let (mode, [root, certificate, key]) = (self.others.get("sslmode"), FILES.map(|name| self.others.get(name)));
        let mut connector = SslConnector::builder(SslMethod::tls_client())?;
        if let Some(root) = root.filter(|root| *root != "system") {
            connector.set_cert_store(openssl::x509::store::X509StoreBuilder::new()?.build());
            connector.set_ca_file(root)?;
        } else if let Some(roots) = openssl_probe::probe().cert_file {
            // An OpenSSL that is compiled in does not know where this system keeps them.
            connector.set_ca_file(roots)?;
        }
        certificate.map_or(Ok(()), |file| connector.set_certificate_chain_file(file))?;
        key.map_or(Ok(()), |file| connector.set_private_key_file(file, SslFiletype::PEM))?;
        if root.is_none() && !mode.is_some_and(|mode| mode.starts_with("verify")) {
            connector.set_verify(SslVerifyMode::NONE);
        }
        postgres_openssl::set_postgresql_alpn(&mut connector)?;
        let checks_name = mode.is_some_and(|mode| mode == "verify-full") || root.is_some_and(|root| root == "system");
        Ok((connector.build(), checks_name))
    }

    pub(super) fn tls(&self) -> Result<MakeTlsConnector, ErrorStack> {
        let (connector, checks_name) = self.connector()?;
        let mut tls = MakeTlsConnector::new(connector);
        tls.set_callback(move |connection, host| {
            set_name_checks(connection, host, checks_name);
            Ok(())
        });
        Ok(tls)
    }

    /// The same for one connection of our own.
    pub(super) fn tls_for(&self, host: &str) -> Result<Ssl, ErrorStack> {
        let (connector, checks_name) = self.connector()?;
        let mut connection = connector.configure()?;
        set_name_checks(&mut connection, host, checks_name);
        connection.into_ssl(host)
    }
}

fn set_name_checks(connection: &mut ConnectConfiguration, host: &str, checks_name: bool) {
    connection.set_verify_hostname(checks_name);
    connection.set_use_server_name_indication(!host.is_empty());
}

impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        (self.without_password(), self.config.get_password()) == (other.without_password(), other.config.get_password())
    }
}

impl ServerAddress for Address {
    fn has_password(&self) -> bool {
        self.config.get_password().is_some()
    }

    fn allow_password(&self) {
        GIVEN.lock().unwrap_or_else(PoisonError::into_inner).extend(servers_of(&self.config));
    }

    fn without_password(&self) -> String {
        format!("postgres:{}", as_keywords(place_of(&self.config).into_iter().chain(self.others.clone())))
    }

    /// Whether `stored` is this address, with its options or with only its server, database and user.
    fn is_stored_as(&self, stored: &str) -> bool {
        stored == self.without_password() || stored == format!("postgres:{}", as_keywords(place_of(&self.config)))
    }

    fn password_source(&self) -> &'static str {
        "PGPASSWORD, if PGHOST and PGPORT name the server"
    }

    fn connect(&self) -> DbResult<Box<dyn Server>> {
        Ok(Box::new(Postgres::connect(self)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_has_all_but_the_password_and_reads_back() {
        let stored = |text: &str| Address::parse(text).unwrap().unwrap().without_password();
        let once = stored(
            "postgresql://o%27neil:se?cret@db.example:5433/my%20db?target_session_attrs=read-write&sslmode=verify-full",
        );
        let wanted = r"host=db.example port=5433 dbname='my db' user='o\'neil' sslmode=verify-full target_session_attrs=read-write";
        assert_eq!(once, format!("postgres:{wanted}"));
        assert_eq!(stored(&once), once);
        for given in [
            "host=db.example password=secret",
            " password = 'a/b' host=db.example",
            "POSTGRES://:secret@db.example",
            "postgres://db.example?password=secret",
        ] {
            assert_eq!(stored(given).replace(" port=5432", ""), "postgres:host=db.example", "{given}");
        }
        assert!(Address::parse("day=1/meta.db").is_none());
    }
}
