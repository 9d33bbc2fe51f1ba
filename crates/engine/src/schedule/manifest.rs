//! Readies a Kubernetes manifest for `kubectl`. The text is edited in place, because parsers of YAML differ on what a
//! value such as `0644` or `no` means.

use std::ops::Range;

use saphyr::{LoadableYamlNode, MarkedYaml};

/// Kubernetes puts a Job's name in a label, which can be no longer.
const LONGEST_NAME: usize = 63;

/// In a SQL string the first line stands behind the quote, and the others are indented to line up with it.
fn without_indent(text: &str) -> String {
    let mut lines = text.trim_start_matches(['\n', '\r']).lines();
    let first = lines.next().unwrap_or_default();
    let indent_of = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let indent = lines.clone().filter(|line| !line.trim().is_empty()).map(indent_of).min().unwrap_or(0);
    match ["apiVersion:", "kind:"].iter().any(|key| first.trim_start().starts_with(key)) {
        true => {
            lines.fold(first.trim_start().to_owned(), |all, line| all + "\n" + &line[indent.min(indent_of(line))..])
                + "\n"
        }
        false => text.to_owned(),
    }
}

/// Gives each object the trigger's namespace unless it has one, and each Job a name for this run: applying a Job that
/// exists would start nothing. Text that is not YAML is left for `kubectl` to refuse.
pub fn for_one_run(text: &str, trigger: &str, namespace: Option<&str>, run: &str) -> String {
    let mut text = without_indent(text);
    let documents = MarkedYaml::load_from_str(&text).unwrap_or_default();
    let edits: Vec<_> = documents.iter().flat_map(|object| edits(&text, object, trigger, namespace, run)).collect();
    drop(documents);
    for (range, new) in edits.into_iter().rev() {
        text.replace_range(range, &new);
    }
    text
}

/// In the order of the text.
fn edits(
    text: &str,
    object: &MarkedYaml,
    trigger: &str,
    namespace: Option<&str>,
    run: &str,
) -> Vec<(Range<usize>, String)> {
    let start = |node: &MarkedYaml| text.char_indices().nth(node.span.start.index()).map_or(text.len(), |(at, _)| at);
    let metadata = object.data.as_mapping_get("metadata");
    let field = |name: &str| metadata.and_then(|metadata| metadata.data.as_mapping_get(name));
    let is_job = object.data.as_mapping_get("kind").and_then(|kind| kind.data.as_str()) == Some("Job");
    let for_run = |stem: &str| {
        let stem: String = stem.chars().take(LONGEST_NAME - 1 - run.len()).collect();
        format!("{}-{run}", stem.trim_end_matches(['-', '.']))
    };
    let (mut added, mut edits) = (Vec::new(), Vec::new());
    added.extend(namespace.filter(|_| field("namespace").is_none()).map(|own| ("namespace", own.to_owned())));
    match field("name").filter(|_| is_job) {
        Some(node) => {
            let found = node.data.as_str().and_then(|name| Some((name, start(node) + text[start(node)..].find(name)?)));
            edits.extend(found.map(|(name, at)| (at..at + name.len(), for_run(name))));
        }
        None if is_job => {
            let own = trigger.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            let stem = field("generateName").and_then(|node| node.data.as_str()).unwrap_or(own.trim_start_matches('-'));
            added.push(("name", for_run(stem)));
        }
        None => {}
    }
    // As JSON, which both YAML and JSON read.
    let mut entries: Vec<String> =
        added.iter().map(|(key, value)| format!("\"{key}\": {}", serde_json::Value::from(&**value))).collect();
    if metadata.is_none() && !entries.is_empty() {
        entries = vec![format!("\"metadata\": {{{}}}", entries.join(", "))];
    }
    let mapping = metadata.unwrap_or(object);
    let (at, separator) =
        match (mapping.data.as_mapping().map(|own| own.keys().next()), text[start(mapping)..].starts_with('{')) {
            (Some(_), true) => (start(mapping) + 1, ", ".to_owned()),
            (Some(Some(first)), false) => (start(first), format!("\n{}", " ".repeat(first.span.start.col()))),
            _ => return edits,
        };
    edits.insert(0, (at..at, entries.iter().map(|entry| format!("{entry}{separator}")).collect()));
    edits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_gets_its_namespace_and_a_name_for_the_run_in_any_layout() {
        for (given, wanted) in [
            (
                "apiVersion: batch/v1\n     kind: Job\n     metadata:\n       name: 'é' # why\n     mode: 0644",
                "apiVersion: batch/v1\nkind: Job\nmetadata:\n  \"namespace\": \"etl\"\n  name: 'é-7' # why\nmode: 0644\n",
            ),
            ("kind: Job", "\"metadata\": {\"namespace\": \"etl\", \"name\": \"my-trigger-7\"}\nkind: Job\n"),
            (
                r#"{"kind": "Job", "metadata": {"generateName": "fill-", "namespace": "own"}}"#,
                r#"{"kind": "Job", "metadata": {"name": "fill-7", "generateName": "fill-", "namespace": "own"}}"#,
            ),
            (
                "kind: ConfigMap\nmetadata: {name: a}\n---\nkind: Job\nmetadata: {name: b}",
                "kind: ConfigMap\nmetadata: {\"namespace\": \"etl\", name: a}\n---\nkind: Job\nmetadata: {\"namespace\": \"etl\", name: b-7}\n",
            ),
            ("not: [yaml", "not: [yaml"),
        ] {
            assert_eq!(for_one_run(given, "My_Trigger", Some("etl"), "7"), wanted);
        }
    }
}
