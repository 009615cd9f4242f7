//! The optimisers' steps, each in one pass over a parameter, its gradient and its state.

use crate::Cpu;
use crate::cpu::PIECE;
use crate::simd::with_simd;

/// One optimiser step, with the constants that all elements share precomputed. `decay` times the
/// weight is added to the gradient.
#[derive(Clone, Copy, Debug)]
pub enum Update {
    /// SGD without momentum, which has no state.
    Plain { rate: f32, decay: f32 },
    /// The state is the velocity.
    Momentum { rate: f32, decay: f32, momentum: f32, nesterov: bool },
    /// The state is the running means of the gradient and of its square, which are updated by the
    /// fractions `blend`. The weight is first multiplied by `shrink`. `rate` and `spread_scale`
    /// include the bias corrections of the two means.
    Adam { rate: f32, decay: f32, shrink: f32, blend: (f32, f32), spread_scale: f32, epsilon: f32 },
    /// The state is the running means of the squares of the gradient and of the step.
    Adadelta { rate: f32, decay: f32, blend: f32, epsilon: f32 },
}

impl Update {
    /// Updates `weight` and its `state`. Each state slice in use is as long as `weight`.
    pub fn apply(self, cpu: Cpu, weight: &mut [f32], gradient: &[f32], state: [&mut [f32]; 2]) {
        assert_eq!(weight.len(), gradient.len());
        let mut state = state.map(|part| part.chunks_mut(PIECE));
        let pieces = weight.chunks_mut(PIECE).zip(gradient.chunks(PIECE));
        let pieces = pieces
            .map(|piece| (piece, state.each_mut().map(|part| part.next().unwrap_or_default())));
        cpu.for_cycles(gradient.len()).each(pieces, |((weight, gradient), [first, second])| {
            with_simd!(cpu.isa, |_simd| self.apply_to_piece(weight, gradient, first, second));
        });
    }

    #[inline(always)]
    fn apply_to_piece(
        self,
        weight: &mut [f32],
        gradient: &[f32],
        first: &mut [f32],
        second: &mut [f32],
    ) {
        let length = weight.len();
        let elements = weight.iter_mut().zip(gradient);
        match self {
            Update::Plain { rate, decay } => {
                for (weight, gradient) in elements {
                    *weight -= rate * (gradient + decay * *weight);
                }
            }
            Update::Momentum { rate, decay, momentum, nesterov } => {
                for ((weight, gradient), velocity) in elements.zip(&mut first[..length]) {
                    let gradient = gradient + decay * *weight;
                    *velocity = momentum * *velocity + gradient;
                    *weight -=
                        rate * if nesterov { gradient + momentum * *velocity } else { *velocity };
                }
            }
            Update::Adam { rate, decay, shrink, blend, spread_scale, epsilon } => {
                for ((weight, gradient), (mean, square)) in
                    elements.zip(first[..length].iter_mut().zip(&mut second[..length]))
                {
                    let gradient = gradient + decay * *weight;
                    *mean += blend.0 * (gradient - *mean);
                    *square += blend.1 * (gradient * gradient - *square);
                    *weight =
                        *weight * shrink - rate * *mean / (square.sqrt() * spread_scale + epsilon);
                }
            }
            Update::Adadelta { rate, decay, blend, epsilon } => {
                for ((weight, gradient), (square, steps)) in
                    elements.zip(first[..length].iter_mut().zip(&mut second[..length]))
                {
                    let gradient = gradient + decay * *weight;
                    *square += blend * (gradient * gradient - *square);
                    let step = ((*steps + epsilon) / (*square + epsilon)).sqrt() * gradient;
                    *steps += blend * (step * step - *steps);
                    *weight -= rate * step;
                }
            }
        }
    }
}
