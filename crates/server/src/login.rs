//! From a new connection to a known user: TLS, the startup message and SCRAM.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use pgwire::api::auth::Password;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramServerAuth, gen_salted_password, random_nonce};
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion, PasswordMessageFamily, Startup};
use pgwire::messages::{PgWireFrontendMessage as Request, SslNegotiationMetaMessage as Negotiation};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::failure::{Failure, PROTOCOL_VIOLATION, Served};
use crate::wire::Wire;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum User {
    Openivm,
    Reader,
}

impl User {
    pub fn name(self) -> &'static str {
        match self {
            Self::Openivm => "openivm",
            Self::Reader => "reader",
        }
    }
}

/// Who may connect, and how.
pub struct Access {
    users: Vec<(User, Password)>,
    /// A user that does not exist goes through the same steps as one that does.
    nobody: Password,
    tls: Option<Arc<ServerConfig>>,
    /// With TLS, it ties the login to the certificate.
    bound_scram: ScramServerAuth,
    needs_tls: bool,
}

pub enum Greeting {
    /// With the startup message's parameters.
    Login(User, BTreeMap<String, String>),
    Cancel {
        id: i32,
        key: Option<i32>,
    },
}

/// 144 random bits, in characters that a URL takes as they are.
pub fn random_password() -> String {
    random_nonce().replace('+', "-").replace('/', "_")
}

fn salted(password: &str) -> Password {
    let salt = random_nonce().into_bytes();
    let hashed = gen_salted_password(password, &salt, SCRAM_ITERATIONS);
    Password::new(Some(salt), hashed)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but the other provider takes minutes to build")]
fn tls_config(certificate: &Path, key: &Path) -> Result<ServerConfig> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.with_context(|| format!("cannot read the certificate {}", certificate.display()))?;
    let private =
        PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read the key {}", key.display()))?;
    let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, private);
    config.with_context(|| format!("cannot use {} with the key {}", certificate.display(), key.display()))
}

fn out_of_turn() -> Failure {
    Failure::fatal(PROTOCOL_VIOLATION, "the login got a message out of turn")
}

fn read_password(wire: &mut Wire) -> Served<PasswordMessageFamily> {
    wire.flush()?;
    if let Request::PasswordMessageFamily(message) = wire.read()? { Ok(message) } else { Err(out_of_turn()) }
}

impl Access {
    pub fn new(passwords: &[(User, String)], tls: Option<&(PathBuf, PathBuf)>, is_loopback: bool) -> Result<Self> {
        if !is_loopback && tls.is_none() {
            bail!("an address other than loopback needs TLS: pass --tls-cert FILE and --tls-key FILE");
        }
        let (config, mut bound_scram) =
            (tls.map(|(certificate, key)| tls_config(certificate, key)).transpose()?, ScramServerAuth::new());
        if let Some((certificate, _)) = tls {
            // Some kinds of signature, such as Ed25519, have no channel binding.
            let can_bind = bound_scram.configure_certificate(&std::fs::read(certificate)?).is_ok();
            bound_scram.set_channel_binding_supported(can_bind);
        }
        let users = passwords.iter().map(|(user, password)| (*user, salted(password))).collect();
        Ok(Self {
            users,
            nobody: salted(&random_password()),
            tls: config.map(Arc::new),
            bound_scram,
            needs_tls: !is_loopback,
        })
    }

    pub fn greet(&self, wire: &mut Wire) -> Served<Greeting> {
        loop {
            match wire.read()? {
                Request::SslNegotiation(Negotiation::None) => wire.context.awaiting_frontend_ssl = false,
                Request::SslNegotiation(Negotiation::PostgresGss(_)) => {
                    wire.send(GssEncResponse::Refuse).and_then(|()| wire.flush())?
                }
                Request::SslNegotiation(Negotiation::PostgresSsl(_)) => {
                    wire.send(if self.tls.is_some() { SslResponse::Accept } else { SslResponse::Refuse })?;
                    wire.flush()?;
                    self.tls.iter().try_for_each(|config| wire.start_tls(config))?;
                    wire.context.awaiting_frontend_ssl = false;
                }
                Request::CancelRequest(request) => {
                    return Ok(Greeting::Cancel { id: request.pid, key: request.secret_key.as_i32() });
                }
                Request::Startup(startup) => return self.log_in(wire, startup),
                _ => return Err(out_of_turn()),
            }
        }
    }

    fn log_in(&self, wire: &mut Wire, startup: Startup) -> Served<Greeting> {
        wire.context.awaiting_frontend_startup = false;
        if self.needs_tls && !wire.is_encrypted() {
            return Err(Failure::fatal("28000", "this server needs TLS").with_hint("connect with sslmode=require"));
        }
        let extensions: Vec<String> =
            startup.parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned().collect();
        if startup.protocol_number_minor > 0 || !extensions.is_empty() {
            wire.send(NegotiateProtocolVersion::new(3 << 16, extensions))?;
        }
        let name = startup.parameters.get("user").map_or("", String::as_str);
        let known = self.users.iter().find(|(user, _)| user.name() == name);
        let plain = ScramServerAuth::new();
        let scram = if wire.is_encrypted() { &self.bound_scram } else { &plain };
        let mechanisms =
            ["SCRAM-SHA-256-PLUS", "SCRAM-SHA-256"].into_iter().skip(usize::from(!scram.supports_channel_binding()));
        wire.send(Authentication::SASL(mechanisms.map(String::from).collect()))?;

        let refusal = || Failure::fatal("28P01", format!("password authentication failed for user {name:?}"));
        let first = read_password(wire)?.into_sasl_initial_response().map_err(|_| refusal())?.data.unwrap_or_default();
        let password = known.map_or(&self.nobody, |(_, password)| password).clone();
        let (challenge, waiting) = scram.on_client_first_message(&first, password).map_err(|_| refusal())?;
        wire.send(Authentication::SASLContinue(challenge.into()))?;
        let last = read_password(wire)?.into_sasl_response()?;
        let proof = waiting.on_client_final_message(&last.data).map_err(|_| refusal())?;
        let (user, _) = known.ok_or_else(refusal)?;
        wire.send(Authentication::SASLFinal(proof.into()))?;
        wire.is_logged_in = true;
        Ok(Greeting::Login(*user, startup.parameters))
    }
}
