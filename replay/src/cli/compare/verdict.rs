//! A comparison's verdict as sentences.

use std::fmt;

use crate::compare::{Accuracy, Figure, Measured, RangeVerdict, Rank, Ranking, Verdict};
use crate::report::doubts;
use crate::report::phrases::{listed, name_of};

fn no_verdict(accuracy: Accuracy) -> String {
    let settled = "Live runs would settle it: `replay tune TRACE -- COMMAND`";
    format!(
        "No verdict on memory, as {}.",
        doubts::why_unranked(accuracy, settled)
    )
}

impl Verdict<'_> {
    /// Writes nothing unless two allocators were ranked.
    fn write(&self, opening: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Some(first), Some(lean)) = (self.rankings().next(), self.leanest()) else {
            return Ok(());
        };
        let is_unbeaten = |&index: &usize| self.rankings().all(|ranking| ranking.leads(index));
        let unbeaten = first.leaders().filter(is_unbeaten);
        let unbeaten: Vec<String> = unbeaten.map(|index| self.all[index].label()).collect();
        let is_timed = self.time.best().is_some();
        write!(f, "{opening}: ")?;
        match &unbeaten[..] {
            [] => self.write_trade_off(lean, f),
            [only] => {
                let better = if is_timed {
                    "faster or smaller"
                } else {
                    "smaller"
                };
                write!(f, "{only}. Beyond the noise, no other is {better}.")
            }
            several => {
                let time = if is_timed { "time, " } else { "" };
                write!(
                    f,
                    "{} tie, in {time}peak RSS and mean RSS.",
                    listed(several)
                )
            }
        }
    }

    fn write_trade_off(&self, lean: usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.all[lean].label();
        match self.time.best().filter(|_| !self.time.leads(lean)) {
            Some(quick) => {
                let time = self.ratio(Figure::Time, quick, lean);
                let [mean, peak] =
                    [Figure::Mean, Figure::Peak].map(|it| self.ratio(it, lean, quick));
                let quick = self.all[quick].label();
                write!(
                    f,
                    "{quick} for speed, with {time:.2} times the allocator time of {name}; {name} \
                     for memory, with {mean:.2} times the mean RSS and {peak:.2} times the peak RSS \
                     of {quick}."
                )?;
            }
            None if self.time.leads(lean) => write!(f, "{name} for speed and for mean RSS.")?,
            None => write!(f, "{name} for mean RSS.")?,
        }
        if let Some(small) = self.peak.best().filter(|_| !self.peak.leads(lean)) {
            let [peak, mean] = [Figure::Peak, Figure::Mean].map(|it| self.ratio(it, small, lean));
            write!(
                f,
                " If only the peak matters, {}: it has {peak:.2} times the peak RSS and {mean:.2} \
                 times the mean RSS of {name}.",
                self.all[small].label()
            )?;
        }
        Ok(())
    }

    fn write_doubts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = [
            (&self.time, "time", "slower"),
            (&self.peak, "peak RSS", "larger"),
            (&self.mean, "mean RSS", "larger"),
        ];
        for (ranking, figure, worse) in figures {
            let doubtful = ranking.0.iter().filter(|it| it.place == Rank::Doubtful);
            let doubtful =
                doubtful.map(|it| format!("{} ({:.2} times)", self.all[it.index].name(), it.ratio));
            let doubtful = doubtful.collect::<Vec<_>>().join(" or ");
            if let Some(best) = ranking.best().filter(|_| !doubtful.is_empty()) {
                write!(
                    f,
                    "\nThe runs were too noisy to tell whether {doubtful} is really {worse} in {figure} \
                     than {}. More --runs may settle it.",
                    self.all[best].name()
                )?;
            }
        }
        let mut places = self.peak.0.iter().chain(&self.mean.0);
        if places.any(|it| it.is_within_error) {
            f.write_str(
                "\nThose that tie in RSS differ by less than the self-check is off, so this recording \
                 cannot tell them apart. Live runs would settle it: `replay tune TRACE -- COMMAND`.",
            )?;
        }
        let runs = self.time.best().map(|best| self.all[best].timed().count());
        let fewest = Figure::Time.margin().fewest_pairs();
        if runs.is_some_and(|runs| runs < fewest) {
            write!(
                f,
                " It takes --runs {fewest} or more to tell a difference from noise."
            )?;
        }
        Ok(())
    }
}

/// Empty unless two allocators were ranked.
impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(accuracy) = self.withheld() {
            f.write_str(&no_verdict(accuracy))?;
            if self.time.best().is_some() {
                write!(f, "\nThe fastest: {}.", self.names(&self.time).join(", "))?;
            }
            return self.write_doubts(f);
        }
        self.write("Verdict", f)?;
        let mut leaders = self.rankings().flat_map(Ranking::leaders);
        if leaders.any(|index| !self.all[index].worker.allocator.is_malloc()) {
            let opening = "\nOf the malloc libraries, which a program can preload";
            self.of_libraries().write(opening, f)?;
        }
        self.write_doubts(f)?;
        let deployment = self.choice().and_then(Measured::deployment_text);
        deployment.map_or(Ok(()), |text| write!(f, "\n{text}"))
    }
}

impl fmt::Display for RangeVerdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Verdict over {} recordings:", self.recordings.len())?;
        for figure in Figure::ALL {
            let words = name_of(figure);
            match &self.names(figure)[..] {
                [] => {}
                [only] => write!(f, "\n  {words}: {only}, on every recording.")?,
                several => write!(
                    f,
                    "\n  {words}: no winner, as the ranges do not tell {} apart.",
                    listed(several)
                )?,
            }
        }
        if let Some(accuracy) = self.withheld() {
            write!(f, "\n{}", no_verdict(accuracy))?;
        }
        let deployment = self.choice().and_then(Measured::deployment_text);
        deployment.map_or(Ok(()), |text| write!(f, "\n{text}"))
    }
}
