//! A decision tree over an op's features, and the text that it is printed and stored as.
//!
//! ```text
//! if rows_per_unit < 1.5
//!   use cluster, split
//! else
//!   use block
//! ```

use std::fmt;

/// Far deeper than the fitter goes. It keeps a damaged file from exhausting the stack.
const MAX_DEPTH: usize = 16;

/// `Name` stands for a feature or a variant: as it is spelt, or as its place in the op's table.
#[derive(Debug, Clone, PartialEq)]
pub enum Tree<Name = String> {
    /// Take the first of these variants that can run the problem.
    Use(Vec<Name>),
    /// Go on by whether a feature is below a threshold.
    If {
        /// One of the op's features.
        feature: Name,
        /// Finite.
        threshold: f64,
        /// For problems below the threshold, and for the others.
        branches: Box<[Self; 2]>,
    },
}

/// One question on the way to a leaf, with its answer.
pub(crate) struct Step<'a, Name> {
    pub(crate) feature: &'a Name,
    pub(crate) value: f64,
    pub(crate) threshold: f64,
}

impl<Name> Tree<Name> {
    /// The variants for a problem whose features `value_of` gives.
    pub(crate) fn walk<'a>(
        &'a self,
        value_of: impl Fn(&Name) -> f64,
        mut visit: impl FnMut(Step<'a, Name>),
    ) -> &'a [Name] {
        let mut node = self;
        loop {
            match node {
                Self::Use(variants) => return variants,
                Self::If { feature, threshold, branches } => {
                    let value = value_of(feature);
                    visit(Step { feature, value, threshold: *threshold });
                    node = &branches[usize::from(value >= *threshold)];
                }
            }
        }
    }

    /// The most questions that it asks.
    pub fn depth(&self) -> usize {
        match self {
            Self::Use(_) => 0,
            Self::If { branches, .. } => 1 + branches[0].depth().max(branches[1].depth()),
        }
    }

    /// The same tree in other names. It fails at the first that has no translation.
    pub(crate) fn rename<New, E>(
        &self,
        of_feature: &impl Fn(&Name) -> Result<New, E>,
        of_variant: &impl Fn(&Name) -> Result<New, E>,
    ) -> Result<Tree<New>, E> {
        Ok(match self {
            Self::Use(variants) => {
                Tree::Use(variants.iter().map(of_variant).collect::<Result<_, E>>()?)
            }
            Self::If { feature, threshold, branches } => {
                let [below, above] =
                    branches.each_ref().map(|it| it.rename(of_feature, of_variant));
                let (feature, branches) = (of_feature(feature)?, Box::new([below?, above?]));
                Tree::If { feature, threshold: *threshold, branches }
            }
        })
    }
}

impl Tree {
    /// Takes one tree from `lines`, which have no space around them. Nesting needs no indentation.
    pub(super) fn parse<'a>(
        lines: &mut impl Iterator<Item = &'a str>,
    ) -> Result<Self, &'static str> {
        Self::parse_within(lines, MAX_DEPTH)
    }

    fn parse_within<'a>(
        lines: &mut impl Iterator<Item = &'a str>,
        depth: usize,
    ) -> Result<Self, &'static str> {
        let words = lines.next().unwrap_or_default().split([' ', '\t', ',']);
        match words.filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
            ["use", ref variants @ ..] if !variants.is_empty() => {
                Ok(Self::Use(variants.iter().map(|&name| name.into()).collect()))
            }
            ["if", ..] if depth == 0 => Err("a shallower tree"),
            ["if", feature, "<", threshold] => {
                let threshold = threshold.parse().ok().filter(|it: &f64| it.is_finite());
                let threshold = threshold.ok_or("a number after `<`")?;
                let below = Self::parse_within(lines, depth - 1)?;
                lines.next().filter(|&line| line == "else").ok_or("`else`")?;
                let branches = Box::new([below, Self::parse_within(lines, depth - 1)?]);
                Ok(Self::If { feature: feature.into(), threshold, branches })
            }
            _ => Err("`if FEATURE < NUMBER` or `use VARIANT, ...`"),
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        match self {
            Self::Use(variants) => writeln!(f, "{:indent$}use {}", "", variants.join(", ")),
            Self::If { feature, threshold, branches } => {
                writeln!(f, "{:indent$}if {feature} < {threshold}", "")?;
                branches[0].write(f, indent + 2)?;
                writeln!(f, "{:indent$}else", "")?;
                branches[1].write(f, indent + 2)
            }
        }
    }
}

/// Indented, as it stands under its op's name.
impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 2)
    }
}
