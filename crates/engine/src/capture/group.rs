//! Group commit: small writes that wait for the lock at the same time share one transaction, one refresh and one commit.
//!
//! The first to wait *leads*. It takes the lock, and runs the statements of those who have joined it meanwhile on its own
//! connection. After a failure nothing of that stands, and the statement that failed is run again by its own session. If
//! a view fails, all are.
//!
//! Clients that were just answered tend to write again. So the next leader waits a moment for them, or else half of the
//! clients would always sit out the other half's commit.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::{Duration, Instant};

use compiler::syntax::{Statement, Write, insert_of_rows, route};
use db::Value;

use super::small::{is_by_key, is_same_in_any_session, is_simple};
use super::writes::Wrote;
use crate::connector::remote_source_written_by;
use crate::error::{Error, ErrorKind, Notice, Result};
use crate::schedule::changing;
use crate::transaction::{Caller, POLL, Writer, locked};

/// With more, the first would wait long for its answer.
const MOST_MEMBERS: usize = 128;

/// A longer statement has rows enough to pay for a refresh of its own.
const LONGEST_STATEMENT: usize = 16 << 10;

/// A leader waits for the members of the last group for one part in so many of the time that it took, up to a limit.
const WORK_PER_WAIT: u32 = 2;
const LONGEST_WAIT: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Groups {
    /// The groups whose leaders are waiting, each with the settings that its members share.
    open: Mutex<Vec<(u64, Vec<Arc<Member>>)>>,
    joined: Condvar,
    last: Mutex<Option<LastGroup>>,
}

#[derive(Clone, Copy)]
enum LastGroup {
    Running {
        members: usize,
        since: Instant,
    },
    /// Its members and those who waited for it are expected to write next.
    Ended {
        writers: usize,
        expected_until: Instant,
    },
}

struct Member {
    sql: String,
    parameters: Vec<Value>,
    write: Write,
    answer: SyncSender<Answer>,
}

/// `None` if the statement has done nothing, and its session is to run it.
type Answer = Result<Option<(u64, Vec<Notice>)>>;

impl Groups {
    /// Says whether `member` leads a new group.
    fn join(&self, settings: u64, member: Arc<Member>) -> bool {
        let mut groups = locked(&self.open);
        self.joined.notify_all();
        let group = groups.iter_mut().find(|(own, members)| *own == settings && members.len() < MOST_MEMBERS);
        let Some((_, members)) = group else {
            groups.push((settings, vec![member]));
            return true;
        };
        members.push(member);
        false
    }

    /// Notes that the running group has let go of the lock. Its leader does so, unless the next leader is quicker.
    fn note_end(&self, is_meant: impl Fn(Instant) -> bool) {
        let mut last = locked(&self.last);
        if let Some(LastGroup::Running { members, since }) = *last
            && is_meant(since)
        {
            let writers = (members + waiting(&locked(&self.open))).min(MOST_MEMBERS);
            let expected_until = Instant::now() + (since.elapsed() / WORK_PER_WAIT).min(LONGEST_WAIT);
            *last = Some(LastGroup::Ended { writers, expected_until });
        }
    }

    fn expects_writers(&self) -> bool {
        matches!(*locked(&self.last), Some(LastGroup::Ended { expected_until, .. }) if Instant::now() < expected_until)
    }

    /// For a leader that has the lock.
    fn wait_for_expected(&self) {
        self.note_end(|_| true);
        let Some(LastGroup::Ended { writers, expected_until }) = locked(&self.last).take() else { return };
        let patience = expected_until.saturating_duration_since(Instant::now());
        drop(self.joined.wait_timeout_while(locked(&self.open), patience, |groups| waiting(groups) < writers));
    }

    /// Gives the members of a leader's group, which no one can join or leave after that.
    fn close(&self, leader: &Arc<Member>) -> Vec<Arc<Member>> {
        let is_its = |(_, members): &mut (u64, Vec<Arc<Member>>)| Arc::ptr_eq(&members[0], leader);
        locked(&self.open).extract_if(.., is_its).flat_map(|(_, members)| members).collect()
    }

    /// Says whether it still could.
    fn leave(&self, member: &Weak<Member>) -> bool {
        let mut groups = locked(&self.open);
        groups
            .iter_mut()
            .any(|(_, members)| members.extract_if(.., |own| Arc::as_ptr(own) == member.as_ptr()).count() > 0)
    }
}

fn waiting(groups: &[(u64, Vec<Arc<Member>>)]) -> usize {
    groups.iter().map(|(_, members)| members.len()).sum()
}

/// What a write's meaning and effects depend on beside its text, if it does the same in any session that has this too.
pub fn settings_of(tx: &Caller, sql: &str, write: &Write) -> Result<Option<u64>> {
    if tx.client.has_temporary_objects || sql.len() > LONGEST_STATEMENT || !is_simple(sql, write) {
        return Ok(None);
    }
    let mut hasher = DefaultHasher::new();
    (tx.client.settings_hash, tx.user_search_path()?, &tx.client.job_runner).hash(&mut hasher);
    Ok(Some(hasher.finish()))
}

/// Gives the number of rows that the write changed, if it was committed with others. Otherwise it has done nothing, and
/// the caller is to run it at once.
pub fn write_in_group(tx: &mut Caller, sql: &str, write: &Write) -> Result<Option<u64>> {
    if !tx.is_by_itself() || tx.is_rehearsing() || tx.client.applying.is_script {
        return Ok(None);
    }
    if !tx.database.groups.expects_writers() && tx.try_lock()? {
        return Ok(None);
    }
    let Some(settings) = settings_of(tx, sql, write)? else { return Ok(None) };
    let target = &write.targets[0];
    if target.inserted.is_none() && !tx.reading(|tx| is_by_key(tx, sql, target))? {
        return Ok(None);
    }
    let ((answer, answered), groups) = (sync_channel(1), &tx.database.groups);
    let parameters = tx.looking(|tx| tx.given().parameters);
    let member = Arc::new(Member { sql: sql.to_owned(), parameters, write: write.clone(), answer });
    // A member that kept its own sender would never learn of a leader's panic.
    let (own, started) = (Arc::downgrade(&member), Instant::now());
    if groups.join(settings, member.clone()) {
        let has_lock = tx.lock().inspect(|()| groups.wait_for_expected());
        let members = groups.close(&member);
        match has_lock {
            Ok(()) if members.len() == 1 => return Ok(None),
            Ok(()) => lead(tx, members),
            Err(error) => end(&members, error),
        }
    }
    drop(member);
    let mut interrupt = Ok(());
    let answer = loop {
        match answered.recv_timeout(POLL) {
            Err(RecvTimeoutError::Timeout) => interrupt = interrupt.and(tx.link().check_interrupt()),
            answer => break answer.map_err(|_| Error::new("the session that was to commit this write has failed"))?,
        }
        if interrupt.is_err() && groups.leave(&own) {
            break Ok(None);
        }
    };
    let Some((rows, notices)) = answer? else {
        interrupt?;
        return tx.lock_counting_from(started).map(|()| None);
    };
    tx.client.notices.extend(notices);
    Ok(Some(rows))
}

/// For a failure of the first of `members`, which the others need not share.
fn end(members: &[Arc<Member>], error: Error) {
    let answers = std::iter::once(Err(error)).chain(std::iter::repeat(Ok(None)));
    members.iter().zip(answers).for_each(|(member, answer)| drop(member.answer.send(answer)));
}

/// Answers each of `members`, of which the first is its own.
fn lead(tx: &mut Caller, mut members: Vec<Arc<Member>>) {
    let leader = members[0].clone();
    // The same statements go side by side, where they may become one.
    members.sort_by(|a, b| a.sql.cmp(&b.sql));
    let known = tx.client.notices.len();
    // This is asked under the lock, since the session that held it last may have altered the table.
    let needs_own_session = |member: &mut Arc<Member>| {
        !Arc::ptr_eq(member, &leader)
            && !tx.reading(|tx| is_same_in_any_session(tx, &member.write.targets[0])).unwrap_or(false)
    };
    let mut left_out: Vec<Arc<Member>> = members.extract_if(.., needs_own_session).collect();
    let answer = |member: &Arc<Member>, answer: Answer| drop(member.answer.send(answer));
    let (mut own_failure, groups, started) = (None, &tx.database.groups, Instant::now());
    *locked(&groups.last) =
        (members.len() > 1).then_some(LastGroup::Running { members: members.len(), since: started });
    while !members.is_empty() {
        let mut failed = 0..0;
        let names = |tx: &mut Writer| {
            let each = members.iter().map(|member| tx.tables_reached(member.write.targets[0].table.last()));
            Ok(Some(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect::<BTreeSet<String>>()))
        };
        let written = changing(tx, names, |tx| tx.for_statement(|tx| write_all(tx, &members, &mut failed)));
        groups.note_end(|since| since == started);
        match written {
            Ok(counts) => {
                let notices = tx.client.notices.split_off(known);
                for (member, rows) in members.drain(..).zip(counts) {
                    answer(&member, Ok(Some((rows, notices.clone()))));
                }
            }
            Err(error) if error.kind() != ErrorKind::Failed => {
                own_failure = Some(error);
                left_out.append(&mut members);
            }
            Err(_) if !failed.is_empty() => left_out.extend(members.drain(failed)),
            // A commit that the machine failed may stand all the same.
            Err(error) if error.is_final() => members.drain(..).for_each(|member| answer(&member, Err(error.clone()))),
            Err(_) => left_out.append(&mut members),
        }
    }
    for member in left_out {
        answer(&member, own_failure.take_if(|_| Arc::ptr_eq(&member, &leader)).map_or(Ok(None), Err));
    }
}

/// Gives the number of rows that each changed. After a failure, `failed` are the members that caused it.
fn write_all(tx: &mut Writer, members: &[Arc<Member>], failed: &mut std::ops::Range<usize>) -> Result<Vec<u64>> {
    let mut counts = Vec::new();
    for same in members.chunk_by(|a, b| a.sql == b.sql) {
        let (first, connection) = (&same[0], tx.connection());
        *failed = counts.len()..counts.len() + same.len();
        if remote_source_written_by(tx, &first.write)?.is_some() {
            return Err(Error::new("a write to another system cannot be rolled back"));
        }
        let run = |tx: &mut Writer, sql: &str, write: &Write, parameters: Vec<Value>| {
            tx.with_given(connection.with(parameters), |tx| match super::write(tx, sql, write)? {
                Wrote::Rows(rows) => Ok(rows),
                Wrote::Results(results) => Ok::<u64, Error>(results.written()?),
            })
        };
        if same.len() > 1
            && let Some(sql) = insert_of_rows(&first.sql, same.len())
            && let Statement::Write(write) = route(&sql)?
        {
            run(tx, &sql, &write, same.iter().flat_map(|member| member.parameters.clone()).collect())?;
            counts.extend(same.iter().map(|_| 1));
            continue;
        }
        for member in same {
            *failed = counts.len()..counts.len() + 1;
            counts.push(run(tx, &member.sql, &member.write, member.parameters.clone())?);
        }
    }
    *failed = 0..0;
    Ok(counts)
}
