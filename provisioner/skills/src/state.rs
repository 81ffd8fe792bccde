//! Which version of a skill applies in a workspace: the source or the copy.

use napbox_store::Delivery;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// The source applies, and the workspace has no copy.
    Undelivered,
    /// The workspace's folder applies: up to date, edited, or made there.
    Copy,
    /// The source applies. It changed or went away while the copy was unedited, or the skill was added or removed.
    Outdated,
    /// It was deleted in the sandbox, and stays so.
    Deleted,
}

/// `source` and `copy` give fingerprints, or `None` for what is missing or unreadable. They are functions because most
/// states need neither.
pub fn state(
    source: impl FnOnce() -> Option<String>,
    record: Option<&Delivery>,
    copy: Option<impl FnOnce() -> Option<String>>,
) -> State {
    match (record, copy) {
        (None, None) => State::Undelivered,
        (None, Some(_)) => State::Copy,
        (Some(record), Some(_)) if record.is_superseded => State::Outdated,
        (Some(record), None) if record.is_superseded || record.intended.is_some() => State::Undelivered,
        (Some(_), None) => State::Deleted,
        (Some(record), Some(copy)) => {
            let source = source();
            if record.intended.is_none() && source == record.delivered {
                return State::Copy;
            }
            match copy() {
                Some(copy) if record.covers(&copy) && source.as_ref() != Some(&copy) => State::Outdated,
                _ => State::Copy,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::State::*;
    use super::*;

    #[test]
    fn every_step_of_a_skills_life() {
        // Source, delivered, intended, copy; "" is none.
        let cases = [
            (["a", "", "", ""], Undelivered, "never needed"),
            (["a", "", "a", ""], Undelivered, "crash before the rename"),
            (["a", "", "a", "a"], Copy, "crash after the rename"),
            (["a", "a", "", "a"], Copy, "delivered"),
            (["a", "a", "", "x"], Copy, "edited"),
            (["a", "a", "", ""], Deleted, "deleted"),
            (["b", "a", "", ""], Deleted, "deleted, then the source changed"),
            (["b", "a", "", "a"], Outdated, "the source changed"),
            (["b", "a", "", "x"], Copy, "both changed"),
            (["b", "a", "b", "a"], Outdated, "crash before replacing"),
            (["b", "a", "b", ""], Undelivered, "crash while replacing"),
            (["b", "a", "b", "b"], Copy, "crash after replacing"),
            (["a", "a", "b", "b"], Outdated, "crash after replacing, then the source went back"),
            (["", "a", "", "a"], Outdated, "the source went away"),
            (["", "a", "", "x"], Copy, "edited, then the source went away"),
            (["", "", "", "x"], Copy, "made in the sandbox"),
            (["a", "", "", "x"], Copy, "made in the sandbox, then a source appeared"),
        ];
        for (given, expected, story) in cases {
            let [source, delivered, intended, copy] = given.map(|text| (!text.is_empty()).then(|| text.to_owned()));
            let record = (delivered.is_some() || intended.is_some()).then_some(Delivery {
                delivered,
                intended,
                is_superseded: false,
            });
            assert_eq!(state(|| source, record.as_ref(), copy.map(|copy| || Some(copy))), expected, "{story}");
        }
    }

    #[test]
    fn an_explicit_change_beats_whatever_became_of_the_copy() {
        let record = Delivery { is_superseded: true, ..Delivery::default() };
        for source in [Some("a"), None] {
            for (copy, expected) in [(Some(Some("x")), Outdated), (Some(None), Outdated), (None, Undelivered)] {
                let copy = copy.map(|copy: Option<&str>| move || copy.map(String::from));
                assert_eq!(state(|| source.map(String::from), Some(&record), copy), expected);
            }
        }
    }
}
