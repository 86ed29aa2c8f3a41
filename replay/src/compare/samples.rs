//! Repeated measurements of one figure.

/// In the order in which they were taken.
#[derive(Clone, Debug, Default)]
pub(crate) struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Samples {
        Samples(values.into_iter().collect())
    }
}

impl Samples {
    pub(crate) fn values(&self) -> &[f64] {
        &self.0
    }

    /// Zero if there are none.
    pub(crate) fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        match sorted.len() {
            0 => 0.0,
            count => sorted[(count - 1) / 2].midpoint(sorted[count / 2]),
        }
    }

    /// The least and the most. Both are zero if there are none.
    pub(crate) fn range(&self) -> [f64; 2] {
        [f64::min, f64::max].map(|pick| self.0.iter().copied().reduce(pick).unwrap_or(0.0))
    }

    /// The standard deviation, estimated from the median deviation so that one run which was
    /// disturbed does not widen it.
    pub(crate) fn spread(&self) -> f64 {
        let median = self.median();
        let deviations: Samples = self.0.iter().map(|value| (value - median).abs()).collect();
        1.4826 * deviations.median()
    }
}
