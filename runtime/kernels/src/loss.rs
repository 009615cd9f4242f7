//! The cross-entropy of logits and class indices.

use crate::Cpu;
use crate::unwritten::Unwritten;

/// Returns the mean loss over the rows of `scores`, and its gradient. Each row has one label, which
/// is less than the row's length.
#[expect(unsafe_code)]
pub fn cross_entropy(cpu: Cpu, scores: &[f32], labels: &[usize]) -> (f32, Vec<f32>) {
    let (classes, share) = (scores.len() / labels.len(), 1.0 / labels.len() as f32);
    assert_eq!(scores.len(), classes * labels.len());
    let (mut gradient, mut losses) = (Unwritten::new(scores.len()), vec![0.0; labels.len()]);
    let rows = scores.chunks(classes).zip(gradient.chunks_mut(classes));
    // Short rows are not worth dispatching to other threads one by one.
    let cpu = cpu.for_cycles(if classes < 256 { 0 } else { 16 * scores.len() });
    cpu.each(rows.zip(labels.iter().zip(&mut losses)), |((scores, gradient), (&label, loss))| {
        let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let mut sum = 0.0;
        for (power, score) in gradient.iter_mut().zip(scores) {
            sum += f64::from(*power.write((score - highest).exp()));
        }
        // SAFETY: both rows have the same length, so the loop has written all of `gradient`.
        let gradient = unsafe { gradient.assume_init_mut() };
        *loss = sum.ln() - f64::from(scores[label] - highest);
        gradient.iter_mut().for_each(|power| *power *= share / sum as f32);
        gradient[label] -= share;
    });
    // SAFETY: there is a task for each row.
    let gradient = unsafe { gradient.into_values() };
    ((losses.iter().sum::<f64>() / labels.len() as f64) as f32, gradient)
}
