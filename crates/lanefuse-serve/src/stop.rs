//! Ends a text before the first of some strings, while it comes in pieces.

pub struct StopStrings {
    /// None is empty.
    strings: Vec<String>,
    /// What may be the start of one.
    held: String,
}

impl StopStrings {
    pub fn new(strings: Vec<String>) -> Self {
        Self { strings, held: String::new() }
    }

    /// The text that is now sure to stay, and whether it is the last.
    pub fn push(&mut self, piece: &str) -> (String, bool) {
        self.held += piece;
        if let Some(end) = self.strings.iter().filter_map(|it| self.held.find(it)).min() {
            self.held.truncate(end);
            return (self.rest(), true);
        }
        let may_start =
            |at: &usize| self.strings.iter().any(|it| it.starts_with(&self.held[*at..]));
        let sure =
            self.held.char_indices().map(|it| it.0).find(may_start).unwrap_or(self.held.len());
        (self.held.drain(..sure).collect(), false)
    }

    /// At the end, what was held back in vain.
    pub fn rest(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[test]
fn the_text_ends_at_the_same_place_however_it_is_cut() {
    let letters: Vec<_> = "aé aéé aéb c".chars().collect();
    for (strings, expected) in [
        (&["éb"][..], "aé aéé a"),
        (&["aééx", "é a"], "a"),
        (&["cd"], "aé aéé aéb c"),
        (&["a"], ""),
    ] {
        for piece_len in 1..=letters.len() {
            let mut stops = StopStrings::new(strings.iter().map(|it| it.to_string()).collect());
            let mut text = String::new();
            for piece in letters.chunks(piece_len) {
                let (sure, is_last) = stops.push(&String::from_iter(piece));
                text += &sure;
                if is_last {
                    break;
                }
            }
            assert_eq!(text + &stops.rest(), expected, "{strings:?} in pieces of {piece_len}");
        }
    }
}
