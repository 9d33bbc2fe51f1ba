//! TLS and the login, as the address asks for them.

use std::io;

use db::{DbError, DbResult};
use fallible_iterator::FallibleIterator;
use openssl::hash::MessageDigest;
use openssl::ssl::{HandshakeError, SslRef};
use postgres::Config;
use postgres::config::{ChannelBinding, SslMode};
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

use super::{Meanwhile, Received, Wire};
use crate::postgres::address::{Address, WITHHELD};

/// What binds a login to the server's certificate.
fn end_point_of(tls: &SslRef) -> Option<Vec<u8>> {
    let certificate = tls.peer_certificate()?;
    let digest =
        MessageDigest::from_nid(certificate.signature_algorithm().object().nid().signature_algorithms()?.digest)?;
    let digest = if digest.size() < 32 { MessageDigest::sha256() } else { digest };
    Some(certificate.digest(digest).ok()?.to_vec())
}

impl Wire {
    /// Gives what binds a login to the connection.
    pub(super) fn start_tls(&mut self, address: &Address, meanwhile: Meanwhile) -> DbResult<Option<Vec<u8>>> {
        self.send(|bytes| {
            frontend::ssl_request(bytes);
            Ok(())
        })?;
        while self.unread.is_empty() {
            self.read_more(meanwhile)?;
        }
        match &self.unread.split()[..] {
            b"S" => {}
            b"N" if address.config.get_ssl_mode() == SslMode::Prefer => return Ok(None),
            _ => return Err(self.refused("the server does not support TLS")),
        }
        let (host, numeric, _) = &self.endpoint;
        let host = host.clone().or(numeric.map(|address| address.to_string())).unwrap_or_default();
        let name = self.name.clone();
        let failure = |cause: String| DbError::other(format!("{name}: cannot set up TLS: {cause}"));
        let tls = address.tls_for(&host).map_err(|error| failure(error.to_string()))?;
        let mut attempt = tls.connect(std::mem::replace(&mut self.socket, Box::new(io::empty())));
        let socket = loop {
            attempt = match attempt {
                Ok(socket) => break socket,
                Err(HandshakeError::WouldBlock(begun)) if self.heard_at.elapsed() < self.patience => {
                    meanwhile().map(|()| begun.handshake())?
                }
                Err(HandshakeError::SetupFailure(error)) => return Err(failure(error.to_string())),
                Err(HandshakeError::Failure(begun) | HandshakeError::WouldBlock(begun)) => {
                    return Err(failure(format!("{}: {}", begun.error(), begun.ssl().verify_result())));
                }
            }
        };
        let end_point = end_point_of(socket.ssl());
        self.socket = Box::new(socket);
        Ok(end_point)
    }

    pub(super) fn log_in(
        &mut self,
        (config, user, is_withheld): (&Config, &str, bool),
        end_point: Option<Vec<u8>>,
        meanwhile: Meanwhile,
    ) -> DbResult<()> {
        let missing = self.refused(if is_withheld { WITHHELD } else { "a password is needed: set PGPASSWORD" });
        let (password, binding) = (config.get_password().ok_or(missing), config.get_channel_binding());
        let end_point = end_point.filter(|_| binding != ChannelBinding::Disable);
        let (mut scram, mut is_bound) = (None, false);
        loop {
            let Received::Message(message) = self.receive(meanwhile)? else { continue };
            let may_be_unbound = binding != ChannelBinding::Require;
            match message {
                Message::AuthenticationOk if scram.is_none() && (is_bound || may_be_unbound) => {}
                Message::AuthenticationCleartextPassword if may_be_unbound => {
                    let password = password.clone()?;
                    self.send(|bytes| frontend::password_message(password, bytes))?
                }
                Message::AuthenticationMd5Password(body) if may_be_unbound => {
                    let hash = md5_hash(user.as_bytes(), password.clone()?, body.salt());
                    self.send(|bytes| frontend::password_message(hash.as_bytes(), bytes))?
                }
                Message::AuthenticationSasl(body) => {
                    let offers_binding =
                        body.mechanisms().any(|own| Ok(own == sasl::SCRAM_SHA_256_PLUS)).unwrap_or(false);
                    is_bound = offers_binding && end_point.is_some();
                    let (mechanism, binding) = match end_point.clone() {
                        Some(own) if is_bound => {
                            (sasl::SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(own))
                        }
                        _ if !may_be_unbound => return Err(self.refused("the server does not use channel binding")),
                        Some(_) => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                        None => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
                    };
                    let scram = scram.insert(sasl::ScramSha256::new(password.clone()?, binding));
                    self.send(|bytes| frontend::sasl_initial_response(mechanism, scram.message(), bytes))?
                }
                Message::AuthenticationSaslContinue(body) => {
                    let scram = scram.as_mut().ok_or_else(|| self.confused())?;
                    scram.update(body.data()).map_err(|error| self.refused(error))?;
                    self.send(|bytes| frontend::sasl_response(scram.message(), bytes))?
                }
                Message::AuthenticationSaslFinal(body) => scram
                    .take()
                    .ok_or_else(|| self.confused())?
                    .finish(body.data())
                    .map_err(|error| self.refused(error))?,
                Message::BackendKeyData(body) => self.key = (body.process_id(), body.secret_key()),
                Message::ParameterStatus(body) => {
                    self.is_standby |= matches!((body.name(), body.value()), (Ok("in_hot_standby"), Ok("on")))
                }
                Message::ReadyForQuery(_) if self.key != (0, 0) && scram.is_none() && (is_bound || may_be_unbound) => {
                    return Ok(());
                }
                Message::NoticeResponse(_) => {}
                Message::ErrorResponse(body) => return Err(self.reported(&body)),
                _ => return Err(self.refused("the server asks for a kind of login that this address does not allow")),
            }
        }
    }
}
