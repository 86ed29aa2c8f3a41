//! The horizontal axis that the charts share. Like `compare`'s curve, it follows the log's clock,
//! or counts events if there is none.

use serde::{Deserialize, Serialize};

use crate::measure::COLUMNS;
use crate::steps::{Moment, Shape};

/// The microseconds or events from `start` up to `end`, cut into equal columns.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Axis {
    pub(super) has_clock: bool,
    start: u64,
    end: u64,
}

impl Axis {
    pub(super) fn of(shape: &Shape) -> Axis {
        let [start, end] = match shape.has_clock() {
            true => shape.lifetime,
            false => [shape.events[0], shape.events[1] + 1],
        };
        Axis {
            has_clock: shape.has_clock(),
            start,
            end,
        }
    }

    pub(super) fn length(self) -> u64 {
        self.end - self.start
    }

    pub(super) fn columns(self) -> usize {
        self.length().min(COLUMNS as u64) as usize
    }

    /// How far along the axis a moment is.
    #[inline]
    pub(super) fn offset(self, at: Moment) -> u64 {
        let position = if self.has_clock { at.micros } else { at.event };
        position.clamp(self.start, self.end) - self.start
    }

    pub(super) fn column(self, at: Moment) -> usize {
        let scaled = u128::from(self.offset(at)) * self.columns() as u128;
        ((scaled / u128::from(self.length())) as usize).min(self.columns() - 1)
    }

    /// How many columns there are from the start to the end of the process that has this shape.
    pub(super) fn columns_until_end_of(self, shape: &Shape) -> usize {
        let end = Moment {
            event: shape.events[1],
            micros: shape.lifetime[1],
            thread: 0,
        };
        self.column(end) + 1
    }

    /// Converts a curve of [`COLUMNS`] values, for an axis that may be too short to have so many.
    pub(super) fn fit(self, curve: &[u64]) -> Vec<u64> {
        let start = |column| column * curve.len() / self.columns();
        let part = |column| &curve[start(column)..start(column + 1)];
        (0..self.columns())
            .map(|column| part(column).iter().copied().max().unwrap_or(0))
            .collect()
    }

    /// The greatest value in each column, of samples that each hold from their time to the next's.
    pub(super) fn fit_samples(self, samples: &[(u64, u64)]) -> Vec<u64> {
        let mut series = Series::default();
        for &(micros, value) in samples {
            let at = Moment {
                micros,
                ..Moment::default()
            };
            series.note(self.column(at), series.latest);
            series.note(self.column(at), value);
        }
        series.finish(self)
    }
}

/// Finds the columns of moments that come in order, without a division for each.
pub(super) struct ColumnFinder {
    axis: Axis,
    column: usize,
    /// The offset at which the next column starts.
    next_start: u64,
}

impl ColumnFinder {
    pub(super) fn new(axis: Axis) -> ColumnFinder {
        ColumnFinder {
            axis,
            column: 0,
            next_start: 0,
        }
    }

    #[inline]
    pub(super) fn column(&mut self, at: Moment) -> usize {
        if self.axis.offset(at) >= self.next_start {
            self.column = self.axis.column(at);
            let scaled = u128::from(self.axis.length()) * (self.column as u128 + 1);
            self.next_start = scaled.div_ceil(self.axis.columns() as u128) as u64;
        }
        self.column
    }
}

/// The greatest value of a figure in each column, so that no peak falls between two columns. A
/// column in which nothing happens has the latest value before it.
#[derive(Clone, Default)]
pub(super) struct Series {
    columns: Vec<u64>,
    pub(super) latest: u64,
}

impl Series {
    /// Columns come in order. Returns whether the value is the first or the greatest of its column.
    #[inline]
    pub(super) fn note(&mut self, column: usize, value: u64) -> bool {
        let earlier = std::mem::replace(&mut self.latest, value);
        if column >= self.columns.len() {
            self.columns.resize(column, earlier);
            self.columns.push(value);
            return true;
        }
        let is_greatest = value > self.columns[column];
        self.columns[column] = value.max(self.columns[column]);
        is_greatest
    }

    pub(super) fn finish(mut self, axis: Axis) -> Vec<u64> {
        self.columns.resize(axis.columns(), self.latest);
        self.columns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock(start: u64, end: u64) -> Axis {
        Axis::of(&Shape {
            lifetime: [start, end],
            ..Shape::default()
        })
    }

    #[test]
    fn the_finder_agrees_with_the_division() {
        for axis in [clock(5, 12), clock(3, 1000), clock(0, 240)] {
            let mut finder = ColumnFinder::new(axis);
            for micros in 0..1100 {
                let at = Moment {
                    micros,
                    ..Moment::default()
                };
                assert_eq!(finder.column(at), axis.column(at), "{axis:?} {micros}");
            }
        }
    }

    #[test]
    fn a_sample_holds_until_the_next() {
        let samples = [(1, 7), (3, 2), (5, 4)];
        assert_eq!(clock(0, 7).fit_samples(&samples), [0, 7, 7, 7, 2, 4, 4]);
    }
}
