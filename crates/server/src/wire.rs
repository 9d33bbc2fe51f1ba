//! Messages in and out of one connection, with or without TLS.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, BytesMut};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage as Request, ProtocolVersion};
use rustls::{ServerConfig, ServerConnection};

use crate::clients::Client;
use crate::failure::{DISCONNECTED, Failure, PAST_LIMIT, PROTOCOL_VIOLATION, Served};

pub const LONGEST_MESSAGE: usize = 64 << 20;
const LONGEST_BEFORE_LOGIN: usize = 10_000;
const BUFFER_BYTES: usize = 64 << 10;
/// How often a write that waits looks at whether it should give up.
const WRITE_WAIT: Duration = Duration::from_millis(100);

pub struct Wire<'c> {
    pub client: &'c Client,
    tls: Option<ServerConnection>,
    pub context: DecodeContext,
    pub is_logged_in: bool,
    /// How long the client may leave what it is sent unread. Zero is no limit.
    pub patience: Duration,
    received: Box<[u8]>,
    input: BytesMut,
    ahead: VecDeque<Request>,
    output: BytesMut,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

fn with_stream<T>(client: &Client, tls: &mut Option<ServerConnection>, work: impl FnOnce(&mut dyn Stream) -> T) -> T {
    match tls {
        Some(tls) => work(&mut rustls::Stream::new(tls, &mut &client.socket)),
        None => work(&mut &client.socket),
    }
}

fn must_wait(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

/// The first message in `input`, if all of it is there.
pub fn decode(input: &mut BytesMut, context: &DecodeContext, longest: usize) -> Served<Option<Request>> {
    let start = usize::from(!context.awaiting_frontend_startup);
    let Some(length) = input.get(start..start + 4).map(|mut bytes| bytes.get_u32() as usize) else { return Ok(None) };
    if length > longest {
        let code = if longest == LONGEST_MESSAGE { PAST_LIMIT } else { PROTOCOL_VIOLATION };
        return Err(Failure::fatal(code, format!("a message of {length} bytes is longer than the limit of {longest}")));
    }
    // pgwire would put replacement characters into the statement.
    let body = input.get(5..=length).unwrap_or_default();
    let text = match input[0] {
        b'Q' => Some(body),
        b'P' => body.split(|byte| *byte == 0).nth(1),
        _ => None,
    };
    if text.is_some_and(|text| std::str::from_utf8(text).is_err()) {
        return Err(Failure::fatal("22021", "the statement is not valid UTF-8"));
    }
    Ok(Request::decode(input, context)?)
}

impl<'c> Wire<'c> {
    pub fn new(client: &'c Client, patience: Duration) -> io::Result<Self> {
        client.socket.set_nodelay(true)?;
        client.socket.set_write_timeout(Some(WRITE_WAIT))?;
        let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(60));
        socket2::SockRef::from(&client.socket).set_tcp_keepalive(&keepalive)?;
        Ok(Self {
            client,
            tls: None,
            context: DecodeContext::new(ProtocolVersion::PROTOCOL3_0),
            is_logged_in: false,
            patience,
            received: vec![0; BUFFER_BYTES].into(),
            input: BytesMut::new(),
            ahead: VecDeque::new(),
            output: BytesMut::new(),
        })
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub fn start_tls(&mut self, config: &Arc<ServerConfig>) -> Served<()> {
        // They would count as encrypted, though anyone on the way could have written them.
        if !self.input.is_empty() {
            return Err(Failure::fatal(PROTOCOL_VIOLATION, "unencrypted bytes followed the request for TLS"));
        }
        self.tls = Some(ServerConnection::new(config.clone()).map_err(io::Error::other)?);
        Ok(())
    }

    /// Says whether bytes came.
    fn receive(&mut self) -> Served<bool> {
        match with_stream(self.client, &mut self.tls, |stream| stream.read(&mut self.received)) {
            Err(error) if must_wait(&error) => return Ok(false),
            Ok(bytes @ 1..) => self.input.extend_from_slice(&self.received[..bytes]),
            ended => {
                self.client.check_not_ended()?;
                ended?;
                return Err(Failure::fatal(DISCONNECTED, "the client has gone"));
            }
        }
        Ok(true)
    }

    /// The message that follows `skipped` others. It stays to be read.
    pub fn peek(&mut self, skipped: usize) -> Served<&Request> {
        let longest = if self.is_logged_in { LONGEST_MESSAGE } else { LONGEST_BEFORE_LOGIN };
        while self.ahead.len() <= skipped {
            self.client.check_not_ended()?;
            match decode(&mut self.input, &self.context, longest)? {
                Some(message) => self.ahead.push_back(message),
                None => self.receive().map(drop)?,
            }
        }
        Ok(&self.ahead[skipped])
    }

    pub fn read(&mut self) -> Served<Request> {
        self.peek(0)?;
        self.ahead.pop_front().ok_or_else(|| Failure::fatal(DISCONNECTED, "the client has gone"))
    }

    /// For a long wait of ours. A client that says goodbye first leaves bytes before the end of its stream.
    pub fn check_still_there(&mut self) -> Served<()> {
        self.client.socket.set_nonblocking(true)?;
        let received = if self.input.len() < BUFFER_BYTES { self.receive().map(drop) } else { Ok(()) };
        self.client.socket.set_nonblocking(false)?;
        received.and_then(|()| self.client.check())
    }

    pub fn send(&mut self, message: impl Message) -> Served<()> {
        let before = self.output.len();
        message.encode(&mut self.output).map_err(|error| {
            self.output.truncate(before);
            Failure::new(PAST_LIMIT, format!("cannot send the answer: {error}"))
        })?;
        self.flush_if_full()
    }

    /// A `DataRow` or `CopyData`, whose body is ready.
    pub fn send_data(&mut self, kind: u8, body: &[u8]) -> Served<()> {
        let length =
            i32::try_from(body.len() + 4).map_err(|_| Failure::new(PAST_LIMIT, "a row is larger than 2 GB"))?;
        self.output.put_u8(kind);
        self.output.put_i32(length);
        self.output.put_slice(body);
        self.flush_if_full()
    }

    pub fn send_failure(&mut self, failure: &Failure) -> Served<()> {
        self.send(ErrorResponse::new(failure.fields(if failure.is_fatal { "FATAL" } else { "ERROR" })))
    }

    pub fn send_notice(&mut self, text: &str, is_warning: bool) -> Served<()> {
        let (severity, code) = if is_warning { ("WARNING", "01000") } else { ("NOTICE", "00000") };
        // libpq drops a connection that sends it a longer one.
        self.send(NoticeResponse::new(Failure::new(code, text.chars().take(5000).collect::<String>()).fields(severity)))
    }

    fn flush_if_full(&mut self) -> Served<()> {
        if self.output.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    /// After a failure, what was not sent is still there to be sent.
    pub fn flush(&mut self) -> Served<()> {
        let mut last_progress = Instant::now();
        loop {
            let write = |stream: &mut dyn Stream| match self.output.is_empty() {
                true => stream.flush().map(|()| None),
                false => stream.write(&self.output).map(Some),
            };
            match with_stream(self.client, &mut self.tls, write) {
                Ok(None) => return Ok(()),
                Ok(Some(bytes)) => {
                    self.output.advance(bytes);
                    last_progress = Instant::now();
                }
                Err(error) if !must_wait(&error) => return Err(error.into()),
                Err(_) if !self.patience.is_zero() && last_progress.elapsed() > self.patience => {
                    let limit = humantime::format_duration(self.patience);
                    return Err(Failure::fatal(
                        "53000",
                        format!("the client was too slow: it read nothing for {limit}"),
                    ));
                }
                Err(_) => self.client.check_not_ended()?,
            }
        }
    }
}
