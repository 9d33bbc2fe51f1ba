//! Gives a plan the new strings of a query that differs in nothing else. That is what a tool sends which writes the
//! time of its run into a query, and it saves binding the query again.
//!
//! A plan does not say which token a literal came from, and binding also makes literals of its own. So wherever there
//! is doubt, the query is bound.

use compiler::ir::{Relation, Scalar};
use compiler::plan::Plan;
use compiler::syntax::{Token, tokens};

use crate::catalog::View;
use crate::error::Result;

/// A string that is an output column by itself.
struct Stamp {
    column: String,
    before: String,
    after: String,
}

/// The view's plan for `query`, if that has the same tokens but for strings that only give constants their values.
pub(super) fn with_other_literals(view: &View, query: &str) -> Result<Option<Plan>> {
    let (old, new): (Vec<Token>, Vec<Token>) = (tokens(&view.definition.query).collect(), tokens(query).collect());
    if old.len() != new.len() {
        return Ok(None);
    }
    let differing = (0..old.len()).filter(|position| old[*position].text != new[*position].text);
    let stamps: Option<Vec<Stamp>> = differing.map(|position| stamp_at(view, &old, position, &new[position])).collect();
    let Some(stamps) = stamps else { return Ok(None) };

    let mut plan = (*view.plan()?).clone();
    let is_old = |part: &Scalar| matches!(part, Scalar::Literal(Some(text), _) if stamps.iter().any(|stamp| stamp.before == *text));
    let in_stages = plan.stages.iter().flat_map(|stage| stage.relation.operators()).flat_map(Relation::scalars);
    if in_stages.chain(plan.order.iter().map(|key| &key.value)).any(|value| value.any(&is_old)) {
        return Ok(None);
    }
    let mut replaced = 0;
    for (column, value) in plan.constants.values.iter_mut().filter(|(_, value)| value.any(&is_old)) {
        let outputs = view.definition.query_columns.iter().zip(&plan.outputs);
        let names: Vec<&String> = outputs.filter(|(_, (_, own))| own == column).map(|(name, _)| name).collect();
        let mut inner = value;
        while let Scalar::Cast { value, .. } = inner {
            inner = value;
        }
        match (inner, stamps.iter().find(|stamp| names == [&stamp.column])) {
            (Scalar::Literal(Some(text), _), Some(stamp)) if *text == stamp.before => text.clone_from(&stamp.after),
            _ => return Ok(None),
        }
        replaced += 1;
    }
    Ok((replaced == stamps.len()).then_some(plan))
}

fn stamp_at(view: &View, all: &[Token], position: usize, new: &Token) -> Option<Stamp> {
    let plain_string = |token: &Token| token.string().filter(|_| token.text.starts_with('\''));
    let (before, after) = plain_string(&all[position]).zip(plain_string(new))?;
    let (start, alias) = whole_column(all, position)?;
    let column = all[alias].name()?;
    let is_column = |token: &Token| token.name().is_some_and(|name| name.eq_ignore_ascii_case(&column));
    // An expression that uses the name may be bound by the string's value, as `date_part` is.
    let is_excluded = |at: usize| match &all[..at] {
        [.., word, open] if open.is("(") => word.is("exclude"),
        earlier => earlier.last().is_some_and(|word| word.is("exclude")),
    };
    let is_used = (0..all.len()).any(|at| at != alias && is_column(&all[at]) && !is_excluded(at))
        || view.definition.inputs.bodies().any(|body| tokens(body).any(|token| is_column(&token)));
    (!is_used && !may_be_in_set_operation(all, start)).then_some(Stamp { column, before, after })
}

/// If the string at a position is a named column by itself, perhaps cast: where that starts, and where its name is.
fn whole_column(all: &[Token], position: usize) -> Option<(usize, usize)> {
    let (mut start, mut end) = (position, position + 1);
    if let [.., cast, open] = &all[..position]
        && cast.is_any(&["cast", "try_cast"])
        && open.is("(")
    {
        let close = end + all[end..].iter().position(|token| token.is_any(&["(", ")"]))?;
        (all[end].is("as") && all[close].is(")")).then_some(())?;
        (start, end) = (position - 2, close + 1);
    }
    if all.get(end)?.text.starts_with(':') {
        let is_in_type = |token: &&Token| token.is_any(&[":", "::"]) || (token.name().is_some() && !token.is("as"));
        end += all[end..].iter().take_while(is_in_type).take(6).count();
    }
    let is_whole = all[..start].last()?.is_any(&["select", ","]) && all.get(end)?.is("as") && end + 1 < all.len();
    is_whole.then_some((start, end + 1))
}

/// Another branch could give the column that starts at `start` the same value by other words.
fn may_be_in_set_operation(all: &[Token], start: usize) -> bool {
    let depths: Vec<i32> = all
        .iter()
        .scan(0, |depth, token| {
            *depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            Some(*depth)
        })
        .collect();
    let is_operation = |at: &usize| all[*at].is_any(&["union", "intersect", "except"]);
    (0..all.len()).filter(is_operation).any(|at| depths[at] == 0 || depths[start] > 0)
}
