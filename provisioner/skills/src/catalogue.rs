//! Tells the model which skills there are, in as many bytes as a client will show.

use napbox_base::{one_line, shorten};

use crate::Skill;
use crate::header::MAX_DESCRIPTION_CHARS;

/// A description shorter than this is not useful.
const MIN_DESCRIPTION_BYTES: usize = 32;
const ELLIPSIS: &str = "…";
const SEARCH_HINT: &str = "Call `skill` with a `query` to search the full descriptions.";

/// Lists the visible skills in at most `budget` bytes. It shortens descriptions, then drops them, then drops names.
pub fn render(skills: &[Skill], budget: usize) -> String {
    let skills: Vec<_> = skills.iter().filter(|skill| !skill.header.hidden).collect();
    with_descriptions(&skills, budget).unwrap_or_else(|| names_only(&skills, budget))
}

fn with_descriptions(skills: &[&Skill], budget: usize) -> Option<String> {
    let bytes_left = budget.checked_sub(skills.iter().map(|skill| skill.name.len() + "- : \n".len()).sum())?;
    let descriptions: Vec<_> = skills.iter().map(|skill| one_line(&skill.header.description)).collect();
    let size_at = |cap: usize| descriptions.iter().map(|text| text.len().min(cap)).sum::<usize>();
    let longest = 4 * MAX_DESCRIPTION_CHARS;
    let (cap, hint) = if size_at(longest) <= bytes_left {
        (longest, "")
    } else {
        let bytes_left = bytes_left.checked_sub(SEARCH_HINT.len())?;
        ((MIN_DESCRIPTION_BYTES..longest).take_while(|cap| size_at(*cap) <= bytes_left).last()?, SEARCH_HINT)
    };
    let lines = skills.iter().zip(&descriptions).map(|(skill, text)| {
        let (text, ellipsis) =
            if text.len() <= cap { (text.as_str(), "") } else { (shorten(text, cap - ELLIPSIS.len()), ELLIPSIS) };
        format!("- {}: {text}{ellipsis}\n", skill.name)
    });
    Some((lines.collect::<String>() + hint).trim_end().into())
}

fn names_only(skills: &[&Skill], budget: usize) -> String {
    let more = |count: usize| format!("and {count} more");
    let Some(mut bytes_left) = budget.checked_sub(more(skills.len()).len() + ".\n".len() + SEARCH_HINT.len()) else {
        return String::new();
    };
    let mut names = Vec::new();
    for skill in skills {
        let Some(left) = bytes_left.checked_sub(skill.name.len() + ", ".len()) else { break };
        bytes_left = left;
        names.push(skill.name.clone());
    }
    if names.len() < skills.len() {
        names.push(more(skills.len() - names.len()));
    }
    format!("{}.\n{SEARCH_HINT}", names.join(", "))
}
