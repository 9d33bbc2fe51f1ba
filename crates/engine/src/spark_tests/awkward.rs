//! The table of awkward values. Each type has two columns, such as `s` and `s2`, which pair its values in two orders.

use compiler::sql::list;

pub const ROWS: usize = 28;

/// Aggregates and windows work on parts of so many rows, which the column `g` numbers.
pub const GROUP: usize = 4;

/// It has a gap at 02:30 on 2024-03-10, and has 01:30 twice on 2024-11-03.
pub const ZONE: &str = "America/New_York";

/// A column, its type, and its values with ` | ` between them. NULL is added to each.
const COLUMNS: [(&str, &str, &str); 23] = [
    ("b", "BOOLEAN", "true | false | true | true"),
    ("y", "TINYINT", "0 | 1 | -1 | 127 | -128 | 5"),
    ("i", "INTEGER", "0 | 1 | -1 | 2 | -7 | 7 | 15 | 25 | -15 | 1000 | 2147483647 | -2147483648"),
    // For counts and positions.
    ("k", "INTEGER", "0 | 1 | 2 | -1 | 3 | -2 | 5 | -5 | 20 | -20"),
    (
        "l",
        "BIGINT",
        "0 | 1 | -1 | 3 | -5 | 1700000000 | 3000000000 | 9007199254740993 | 9223372036854775807 | -9223372036854775808",
    ),
    ("m", "DECIMAL(9,3)", "0 | 0.5 | -0.5 | 1.5 | 2.5 | -2.5 | 1.005 | 0.001 | -12.345 | 999999.999"),
    ("w", "DECIMAL(38,18)", "0 | 1 | -2.5 | 0.000000000000000001 | 12345.678901234567890123 | 1000000"),
    ("f", "FLOAT", "0 | 0.1 | -2.5 | 1.005 | 16777216 | 3e38 | 'nan' | 'inf'"),
    (
        "x",
        "DOUBLE",
        "0 | '-0.0' | 0.5 | -0.5 | 1 | -1 | 1.5 | 2.5 | 1.005 | 2.675 | -2.7 | 0.49999999999999994 | 123456.789 | 3e9 | 1e19 | 1e300 | -1e300 | 1e-300 | 'nan' | 'inf' | '-inf'",
    ),
    (
        "s",
        "VARCHAR",
        r"'' | ' ' | 'a' | 'Hello World' | '  a b ' | chr(160) || 'a' || chr(8195) | 'Straße' | 'İı' | 'ΟΔΟΣ' | 'ne' || chr(769) || 'e' | '😀a👨‍👩‍👧' | 'a%_\b' | 'a,b,,c,' | 'ab' || chr(10) | chr(9) || 'aXbXc' | 'aaa' | 'x1y22' | 'éÉ'",
    ),
    // To look for in those.
    ("u", "VARCHAR", r"'' | 'a' | ',' | ' ' | 'aa' | 'ab' | 'é' | '%' | 'a%' | '_' | '%\b' | '.'"),
    (
        "n",
        "VARCHAR",
        "'12' | ' 12 ' | '+3' | '-0' | '1.5' | '-2.5' | '1e2' | '0x10' | '1_000' | 'abc' | '' | 'NaN' | 'inf' | '-Infinity' | '1d' | '99999999999' | '.5' | '5.' | 'true' | 'F' | 'yes' | 'n' | '0' | '1' | '1.005' | chr(9) || '7' || chr(10)",
    ),
    (
        "e",
        "VARCHAR",
        "'2024-02-29' | '2024-2-3' | ' 2024-02-03 ' | '2024-02' | '2024' | '2023-02-29' | '24-02-03' | '2024/02/03' | '20240203' | '2024-02-03 04:05:06' | '2024-02-03T04:05:06.789' | '2024-02-03 04:05' | '2024-02-03 12:05:06' | '2024-02-03 24:00:00' | '2024-02-03T04:05:06Z' | '2024-02-03 04:05:06+02:00' | '2024-03-10 02:30:00' | '2024-11-03 01:30:00' | '2024-02-03 x' | '2024-02-03 04:05:06.1234567' | '' | 'epoch' | 'infinity'",
    ),
    (
        "d",
        "DATE",
        "'1970-01-01' | '1969-12-31' | '2024-01-31' | '2024-02-29' | '2021-01-03' | '2024-12-30' | '2024-03-10' | '2024-11-03' | '1900-03-01' | '2400-02-29'",
    ),
    (
        "t",
        "TIMESTAMP",
        "'1970-01-01' | '1969-12-31 23:59:59.5' | '2024-01-31 12:00:00' | '2024-02-29 23:59:59.999999' | '2024-03-10 02:30:00' | '2024-03-09 02:30:00' | '2024-11-03 01:30:00' | '2024-11-02 01:30:00' | '2024-11-03 03:00:00' | '2021-01-03 00:00:00.12'",
    ),
    (
        "z",
        "TIMESTAMPTZ",
        "'1970-01-01 00:00:00Z' | '1969-12-31 23:59:59.5Z' | '2024-01-31 17:00:00Z' | '2024-03-01 04:59:59.999999Z' | '2024-03-10 07:30:00Z' | '2024-03-09 07:30:00Z' | '2024-11-03 05:30:00Z' | '2024-11-03 06:30:00Z' | '2024-11-02 05:30:00Z' | '2024-11-04 06:30:00Z'",
    ),
    ("o", "BLOB", r"'' | 'a' | '\x00\xFF' | '\xC3\xA9'"),
    ("a", "INTEGER[]", "[] | [1] | [NULL] | [1, NULL] | [1, 2] | [3, 1, 3] | [NULL, 2, 0, NULL] | [1, NULL]"),
    ("aa", "INTEGER[][]", "[] | [[]] | [NULL] | [[1], NULL, [2]] | [[1, NULL], [1, 2], [1], []] | [[2], [NULL], [1]]"),
    ("sa", "VARCHAR[]", "[] | [''] | [NULL] | ['b', NULL, 'a'] | ['é', 'B', 'a', 'a']"),
    ("r", "STRUCT(f INTEGER, g VARCHAR)", "(1, 'a') | (1, NULL) | (NULL, 'a') | (NULL, NULL) | (2, '') | (1, NULL)"),
    ("p", "MAP(VARCHAR, INTEGER)", "MAP {} | MAP {'a': 1} | MAP {'a': NULL, '': 2} | MAP {',': 0, 'a': 3}"),
    // Numbers whose sums neither overflow nor cancel.
    ("v", "DOUBLE", "1 | 2.5 | 2.5 | -4 | 0 | 7 | 7 | 7 | 7 | 0.1 | NULL | NULL | NULL"),
];

pub fn create_table() -> String {
    let columns = |(name, ty, values): (&str, &str, &str)| {
        let values: Vec<&str> = values.split(" | ").chain(["NULL"]).collect();
        let all = list(&values, |value| format!("CAST({value} AS {ty})"));
        let count = values.len();
        format!(
            "[{all}][id % {count} + 1] AS {name}, [{all}][(id + 1 + id // {count} * 2 - (id % 3 = 0)::INT) % {count} + 1] AS {name}2"
        )
    };
    format!(
        "CREATE TABLE awkward AS SELECT id::INT AS id, (id // {GROUP})::INT AS g, {} FROM range({ROWS}) AS r(id)",
        list(COLUMNS, columns)
    )
}
