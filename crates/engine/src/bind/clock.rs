//! Macros that take the place of the clock's functions, also inside plain views and other macros.

use compiler::ir::Scalar;

/// DuckDB folds the clock into a constant as it binds. It cannot fold this, and fails if it has to.
const MARKER: &str = "the clock stands where DuckDB needs a constant";

/// Each with its parameters, and what follows the instant in its body.
const MACROS: [(&str, &str, &str); 7] = [
    ("now", "", ""),
    ("get_current_timestamp", "", ""),
    ("transaction_timestamp", "", ""),
    ("current_date", "", "::DATE"),
    ("today", "", "::DATE"),
    ("current_localtimestamp", "", "::TIMESTAMP"),
    ("ago", "span", " - span::INTERVAL"),
];

/// Whether the macros stand in for this function or keyword.
pub(super) fn is_shadowed(name: &str) -> bool {
    ["current_timestamp", "localtimestamp"].contains(&name) || MACROS.iter().any(|(own, ..)| *own == name)
}

/// The statements that stop the clock at `instant`, a TIMESTAMPTZ in SQL, and those that start it again.
pub fn stopped_clock(instant: &str) -> [Vec<String>; 2] {
    [
        MACROS
            .map(|(name, parameters, rest)| {
                format!("CREATE OR REPLACE TEMP MACRO \"{name}\"({parameters}) AS ({instant}){rest}")
            })
            .into(),
        MACROS.map(|(name, ..)| format!("DROP MACRO IF EXISTS temp.main.\"{name}\"")).into(),
    ]
}

pub(super) fn marking_script() -> String {
    stopped_clock(&format!("CAST(system.main.error('{MARKER}') AS TIMESTAMPTZ)"))[0].join(";")
}

pub(super) fn is_marker(value: &Scalar) -> bool {
    matches!(value, Scalar::Call { function, arguments, .. } if function == "error" && *arguments == [Scalar::text(MARKER)])
}
