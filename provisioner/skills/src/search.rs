//! Ranks skills by a query, and guesses what a mistyped name meant.

use napbox_base::shorten;

use crate::Skill;

const MAX_QUERY_BYTES: usize = 1_000;
const MAX_SUGGESTIONS: usize = 5;
const NAME_WEIGHT: f64 = 3.0;
const STOP_WORDS: [&str; 16] =
    ["a", "an", "and", "for", "how", "i", "in", "is", "it", "me", "my", "of", "on", "the", "to", "with"];

/// The skills that match any word of `query`, best first. Rare words and words in the name count for more.
pub fn rank<'a>(skills: &[&'a Skill], query: &str) -> Vec<&'a Skill> {
    let query = shorten(query.trim(), MAX_QUERY_BYTES).to_lowercase();
    let mut terms = terms(&query);
    if terms.iter().any(|term| !STOP_WORDS.contains(term)) {
        terms.retain(|term| !STOP_WORDS.contains(term));
    }
    let texts: Vec<_> =
        skills.iter().map(|skill| (skill.name.to_lowercase(), skill.header.description.to_lowercase())).collect();
    let mut scores: Vec<_> = texts.iter().map(|(name, _)| if *name == query { f64::INFINITY } else { 0.0 }).collect();
    for term in terms {
        let strengths: Vec<_> = texts
            .iter()
            .map(|(name, description)| NAME_WEIGHT * strength(term, name) + strength(term, description))
            .collect();
        let matches = strengths.iter().filter(|strength| **strength > 0.0).count();
        let rarity = (1.0 + skills.len() as f64 / matches.max(1) as f64).ln();
        for (score, strength) in scores.iter_mut().zip(strengths) {
            // The square root makes several matching words worth more than one strong one.
            *score += rarity * strength.sqrt();
        }
    }
    let mut ranked: Vec<_> = scores.into_iter().zip(skills).filter(|(score, _)| *score > 0.0).collect();
    ranked.sort_by(|(left, _), (right, _)| right.total_cmp(left));
    ranked.into_iter().map(|(_, skill)| *skill).collect()
}

/// Words; and, for scripts that are written without spaces, each pair of neighbouring letters.
fn terms(query: &str) -> Vec<&str> {
    let mut terms: Vec<_> = query.split(is_word_break).filter(|word| !word.is_empty()).collect();
    for run in query.split(|letter| !is_unspaced(letter)) {
        let bounds: Vec<_> = run.char_indices().map(|(start, _)| start).chain([run.len()]).collect();
        if bounds.len() == 2 {
            terms.push(run);
        }
        terms.extend(bounds.windows(3).map(|pair| &run[pair[0]..pair[2]]));
    }
    terms.sort_unstable();
    terms.dedup();
    terms
}

/// 1 for the whole word, less for another form of it or a part of a longer one.
fn strength(term: &str, text: &str) -> f64 {
    let stems = ["ing", "ies", "ed", "es", "s", "e", "y"].iter().filter_map(|ending| term.strip_suffix(ending));
    let stem = stems.filter(|stem| stem.len() >= 3).min_by_key(|stem| stem.len()).unwrap_or(term);
    let at = |start: usize| {
        let starts_word = text[..start].chars().next_back().is_none_or(is_word_break);
        let is_whole =
            text[start..].strip_prefix(term).is_some_and(|rest| rest.chars().next().is_none_or(is_word_break));
        match (starts_word, is_whole) {
            _ if term.starts_with(is_unspaced) => 1.0,
            (true, true) => 1.0,
            (true, false) if stem.len() >= 3 => 0.6,
            (false, _) if stem.len() >= 5 => 0.2,
            _ => 0.0,
        }
    };
    text.match_indices(stem).map(|(start, _)| at(start)).fold(0.0, f64::max)
}

fn is_word_break(letter: char) -> bool {
    !letter.is_alphanumeric() || is_unspaced(letter)
}

/// Thai, kana, Chinese characters and Hangul, whose particles join the word.
fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{3ffff}')
}

/// A sentence for someone who asked for a skill that does not exist.
pub fn suggest(skills: &[Skill], wanted: &str) -> String {
    let visible: Vec<_> = skills.iter().filter(|skill| !skill.header.hidden).collect();
    let wanted = shorten(wanted, 200).to_lowercase();
    let likeness = |skill: &Skill| {
        let name = skill.name.to_lowercase();
        if skill.folder == wanted { 1.0 } else { strsim::normalized_damerau_levenshtein(&wanted, &name) }
    };
    let mut alike: Vec<_> =
        visible.iter().map(|skill| (likeness(skill), *skill)).filter(|(score, _)| *score >= 0.5).collect();
    alike.sort_by(|(left, _), (right, _)| right.total_cmp(left));
    let close =
        if alike.is_empty() { rank(&visible, &wanted) } else { alike.into_iter().map(|(_, skill)| skill).collect() };
    let names = |skills: &[&Skill]| {
        skills.iter().take(MAX_SUGGESTIONS).map(|skill| skill.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    match visible.len() {
        0 => "This workspace has no other skills.".into(),
        _ if !close.is_empty() => format!("Did you mean: {}?", names(&close)),
        1..=MAX_SUGGESTIONS => format!("The skills are: {}.", names(&visible)),
        count => format!("Call `skill` with a `query`, or with nothing, to see the {count} skills."),
    }
}
