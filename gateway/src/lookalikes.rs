//! Compares texts as they look, and spells out the characters in which they differ.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Equal for texts that look alike. It keeps the line ends.
pub fn fold(text: &str) -> String {
    let plain = |character| match character {
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' => None,
        '\u{fe00}'..='\u{fe0f}' | '\u{feff}' => None,
        '‘' | '’' | 'ʼ' => Some('\''),
        '“' | '”' => Some('"'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        other => Some(other),
    };
    text.nfkc().filter_map(plain).collect()
}

/// Writes each character that [`fold`] could change as JSON does, which is how the model can give it back.
pub fn spell_out(text: &str) -> String {
    let is_hangul_part = |character| matches!(character, '\u{1100}'..='\u{11ff}');
    let spell = |character: char| {
        let alone = character.to_string();
        if character.is_ascii() || !is_combining_mark(character) && !is_hangul_part(character) && fold(&alone) == alone
        {
            return alone;
        }
        alone.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect()
    };
    text.chars().map(spell).collect()
}
