//! Views of eight shapes over TPC-H, under changes of growing size.
//!
//! Each is there three times: as `auto` refreshes it, and in each of the two ways that `auto` chooses between.

use std::path::Path;

use anyhow::Result;
use openivm::{Method, Session};

use crate::measure::{check, geomean, median, print_heading, print_row, time, time_recompute, times};
use crate::{chart, data};

const VIEWS: [(&str, &str); 8] = [
    ("totals", "SELECT l_shipmode, year(l_shipdate) AS year, sum(l_extendedprice * (1 + l_tax)), count(*) FROM lineitem GROUP BY ALL"),
    ("extremes", "SELECT l_suppkey, min(l_shipdate), max(l_extendedprice) FROM lineitem GROUP BY ALL"),
    (
        "star_join",
        "SELECT n_name, p_mfgr, sum(l_extendedprice) FROM lineitem JOIN orders ON l_orderkey = o_orderkey
         JOIN customer ON o_custkey = c_custkey JOIN nation ON c_nationkey = n_nationkey JOIN part ON l_partkey = p_partkey
         WHERE p_size < 10 GROUP BY ALL",
    ),
    (
        "left_join",
        "SELECT c_custkey, count(o_orderkey) AS orders, sum(o_totalprice)
         FROM customer LEFT JOIN orders ON o_custkey = c_custkey GROUP BY ALL",
    ),
    (
        "not_exists",
        "SELECT o_clerk, count(*) FROM orders
         WHERE NOT EXISTS (FROM lineitem WHERE l_orderkey = o_orderkey AND l_returnflag = 'R') GROUP BY ALL",
    ),
    ("count_distinct", "SELECT o_orderpriority, count(DISTINCT o_custkey) FROM orders GROUP BY ALL"),
    (
        "top_k",
        "SELECT l_orderkey, sum(l_extendedprice) AS value FROM lineitem GROUP BY ALL ORDER BY value DESC, l_orderkey LIMIT 20",
    ),
    (
        "window",
        "SELECT l_orderkey, l_partkey FROM lineitem
         QUALIFY row_number() OVER (PARTITION BY l_orderkey ORDER BY l_extendedprice DESC, l_linenumber) = 1",
    ),
];
/// Of all orders, the share that is replaced.
const SHARES: [f64; 6] = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1];
const MODES: [&str; 3] = ["auto", "incremental", "full"];
const ROUNDS: usize = 3;

/// One view under one size of change.
#[derive(Default)]
struct Cell {
    /// By mode, and last the plain recompute.
    times: [Vec<f64>; 4],
    /// How often `auto` recomputed.
    recomputed: usize,
}

/// Gives each view's time to create, over that of its query.
fn create(session: &mut Session, file: &Path) -> Result<Vec<f64>> {
    let (bare, mut ratios) = (file.metadata()?.len(), Vec::new());
    for (name, query) in VIEWS {
        let alone = time_recompute(session, query)?;
        ratios.push(time(session, &format!("CREATE MATERIALIZED VIEW {name}_auto AS {query}"))? / alone);
    }
    session.execute("DROP TABLE again; CHECKPOINT")?;
    println!("With the eight views, the file is {:.2}x the bare one.\n", file.metadata()?.len() as f64 / bare as f64);
    for ((name, query), mode) in VIEWS.iter().flat_map(|view| MODES[1..].iter().map(move |mode| (view, mode))) {
        session.execute(&format!("CREATE MATERIALIZED VIEW {name}_{mode} AS {query}"))?;
    }
    Ok(ratios)
}

fn measure(session: &mut Session, orders: u64) -> Result<Vec<Cell>> {
    let mut cells: Vec<Cell> = VIEWS.iter().map(|_| Cell::default()).collect();
    for round in 0..ROUNDS {
        session.execute(&data::turn_over(orders))?;
        // The first reader of a batch closes it and the last deletes it, so the views take turns at both.
        for position in (0..VIEWS.len()).map(|position| (position + round) % VIEWS.len()) {
            let ((name, query), cell) = (VIEWS[position], &mut cells[position]);
            for (mode, times) in MODES.iter().zip(&mut cell.times) {
                session.execute(&format!("SET openivm_refresh_mode = '{mode}'"))?;
                let started = std::time::Instant::now();
                let method = session.refresh(&format!("{name}_{mode}"))?[0].method;
                times.push(started.elapsed().as_secs_f64() * 1000.0);
                cell.recomputed += usize::from(*mode == "auto" && method == Method::Full);
            }
            cell.times[3].push(time_recompute(session, query)?);
            if round + 1 == ROUNDS {
                MODES[..2].iter().try_for_each(|mode| check(session, &format!("{name}_{mode}")))?;
            }
        }
    }
    Ok(cells)
}

pub fn run(scale: f64, folder: &Path, chart: Option<&Path>) -> Result<()> {
    let file = folder.join("tpch.db");
    let mut session = Session::open(&file)?;
    data::generate(&mut session, folder, scale)?;
    let created = create(&mut session, &file)?;
    let sizes = SHARES.map(|share| (share * scale * 1_500_000.0).ceil() as u64);
    let columns: Vec<Vec<Cell>> = sizes.iter().map(|orders| measure(&mut session, *orders)).collect::<Result<_>>()?;

    let sizes_text = sizes.map(|orders| orders.to_string());
    print_heading(&[&["View", "Query, ms", "Create"][..], &sizes_text.each_ref().map(String::as_str)].concat());
    let (mut lines, mut well_chosen) = (Vec::new(), 0);
    for (position, (name, _)) in VIEWS.iter().enumerate() {
        let (mut speedups, mut row) = (Vec::new(), Vec::new());
        for cell in columns.iter().map(|cells| &cells[position]) {
            let [auto, incremental, full, plain] = cell.times.clone().map(median);
            let recomputes = cell.recomputed * 2 > ROUNDS;
            well_chosen += usize::from(if recomputes { full } else { incremental } <= 1.2 * incremental.min(full));
            speedups.push(plain / auto);
            row.push(times(plain / auto) + if recomputes { " (full)" } else { "" });
        }
        let plain = median(columns[0][position].times[3].clone());
        print_row(&[vec![(*name).to_owned(), format!("{plain:.0}"), times(created[position])], row].concat());
        lines.push((*name, speedups));
    }
    let geomeans =
        (0..SHARES.len()).map(|n| times(geomean(&lines.iter().map(|(_, line)| line[n]).collect::<Vec<f64>>())));
    print_row(
        &["geomean".to_owned(), String::new(), times(geomean(&created))]
            .into_iter()
            .chain(geomeans)
            .collect::<Vec<String>>(),
    );
    println!(
        "\n`auto` took the faster way, or one within 20% of it, in {well_chosen} of {} cells.",
        VIEWS.len() * SHARES.len()
    );
    chart.map_or(Ok(()), |path| Ok(std::fs::write(path, chart::draw(&SHARES, &lines))?))
}
