//! Web frameworks name folders `[slug]`, which a glob takes for a set of letters. So it is tried in both ways.

/// Each such component doubles the number of readings.
const MAX_AMBIGUOUS_COMPONENTS: usize = 6;

/// `pattern` with the brackets of each component as a set, and as they stand. The first is `pattern` itself.
fn readings(pattern: &str) -> Vec<String> {
    let mut readings = vec![String::new()];
    for component in pattern.split_inclusive('/') {
        let is_ambiguous = component.contains('[') && component.contains(']') && !component.contains('\\');
        let literal = component.replace('[', "\\[").replace(']', "\\]");
        let mut forms = vec![component];
        if is_ambiguous && readings.len() < 1 << MAX_AMBIGUOUS_COMPONENTS {
            forms.push(&literal);
        } else if is_ambiguous {
            forms[0] = &literal;
        }
        readings = readings.iter().flat_map(|start| forms.iter().map(move |form| format!("{start}{form}"))).collect();
    }
    readings
}

/// Builds each reading that is valid. It fails only if none is.
pub fn build_each<T, E>(pattern: &str, build: impl FnMut(&String) -> Result<T, E>) -> Result<Vec<T>, E> {
    let (valid, invalid): (Vec<_>, Vec<_>) = readings(pattern).iter().map(build).partition(Result::is_ok);
    if valid.is_empty() { invalid } else { valid }.into_iter().collect()
}
