//! A backlog of JSON records into a grouped view, and a view's rows into a topic. The broker is librdkafka's test
//! cluster, in this process.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::command::timed_command;
use crate::measure::{print_heading, print_row};

const MILLION: u64 = 1_000_000;

/// The test cluster keeps only 5 MB of a partition.
const RECORDS_PER_PARTITION: u64 = 40_000;

const GROUPED: &str = "SELECT page, count(*) AS clicks, sum(cents) AS cents FROM kafka.clicks GROUP BY page";

/// Gives the sum of their cents.
fn produce(servers: &str, records: u64, keys: u64) -> Result<u64> {
    let producer: BaseProducer = ClientConfig::new().set("bootstrap.servers", servers).create()?;
    for n in 0..records {
        // In runs, because the test cluster searches a partition's batches one by one, and many small ones slow it down.
        let (key, partition) = (n % keys, n % keys * (records / RECORDS_PER_PARTITION) / keys);
        let value =
            format!(r#"{{"id":{n},"page":"/page/{}","cents":{},"seen":"2026-01-31T12:00:00Z"}}"#, n % 1000, n % 7);
        let key = key.to_string();
        let record = BaseRecord::to("clicks").key(&key).payload(&value).partition(partition as i32);
        producer.send(record).map_err(|(error, _)| error)?;
        if n % 50_000 == 0 {
            producer.flush(Duration::from_secs(60))?;
        }
    }
    producer.flush(Duration::from_secs(60))?;
    Ok((records - keys..records).map(|n| n % 7).sum())
}

pub fn run(folder: &Path) -> Result<()> {
    print_heading(&["Job", "Records", "Records a second", "Peak memory, MB"]);
    let row = |job: &str, records: u64, seconds: f64, memory: String| {
        print_row(&[
            job.to_owned(),
            format!("{}M", records / MILLION),
            format!("{:.0},000", records as f64 / seconds / 1000.0),
            memory,
        ])
    };
    let (append, upsert) = ("Appended records into 1,000 groups", "Upserts of 1M keys into 1,000 groups");
    for (job, records, keys, setting) in [
        (append, 2 * MILLION, None, ""),
        (append, 20 * MILLION, None, ""),
        ("The same, with `memory_limit = '300MB'`", 20 * MILLION, None, "SET memory_limit = '300MB';"),
        (upsert, 4 * MILLION, Some(MILLION), ""),
    ] {
        let (cluster, own) = (MockCluster::new(1)?, tempfile::tempdir_in(folder)?);
        let (file, servers) = (own.path().join("clicks.db"), cluster.bootstrap_servers());
        cluster.create_topic("clicks", (records / RECORDS_PER_PARTITION) as i32, 1)?;
        let (key, envelope) = if keys.is_some() { ("KEY VARCHAR,", "upsert") } else { ("", "append") };
        timed_command(&file, &format!(
            "ATTACH '{servers}' AS kafka (TYPE kafka);
             CREATE TABLE kafka.clicks ({key} id BIGINT, page VARCHAR, cents INTEGER, seen TIMESTAMP) WITH ('envelope' '{envelope}');
             CREATE MATERIALIZED VIEW per_page AS {GROUPED}; SELECT 0"
        ))?;
        let cents = produce(&servers, records, keys.unwrap_or(records))?;
        let (found, seconds, memory) =
            timed_command(&file, &format!("{setting} PRAGMA refresh('per_page'); SELECT sum(cents) FROM per_page"))?;
        ensure!(found == cents, "the view has {found} cents, and the records {cents}");
        row(job, records, seconds, memory);
        if keys.is_some() {
            cluster.create_topic("latest", 64, 1)?;
            let send = "CREATE MATERIALIZED VIEW kafka.latest AS FROM kafka.clicks; SELECT count(*) FROM openivm_internal.openivm_outgoing";
            let (waiting, seconds, memory) = timed_command(&file, send)?;
            ensure!(waiting == 0, "{waiting} records were not sent");
            row("A new view's rows into a topic", MILLION, seconds, memory);
        }
    }
    Ok(())
}
