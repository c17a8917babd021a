//! Alternates the runs of several contenders, so that a noisy moment is not one contender's alone.

use crate::Outcome;

pub(crate) type Contender<'a> = (&'a str, &'a mut dyn FnMut() -> Outcome<f64>);

/// Prints each one's median, and the first one's ratio to it.
pub(crate) fn compare(title: &str, unit: &str, rounds: usize, contenders: &mut [Contender<'_>]) -> Outcome {
    let mut figures = vec![Vec::new(); contenders.len()];
    for _ in 0..rounds {
        for ((_, run), figures) in contenders.iter_mut().zip(&mut figures) {
            figures.push(run()?);
        }
    }
    let medians: Vec<f64> = figures.iter_mut().map(|figures| quantile(figures, 0.5)).collect();
    println!("\n{title} (median of {rounds})");
    for ((name, _), median) in contenders.iter().zip(&medians) {
        println!("  {name:<40} {median:>10.1} {unit}   first ÷ this = {:.2}", medians[0] / median);
    }
    Ok(())
}

pub(crate) fn quantile(figures: &mut [f64], share: f64) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures.get((figures.len() as f64 * share) as usize).copied().unwrap_or(f64::NAN)
}
