//! Checks each kernel against its definition in `f64`, on random shapes and on each instruction set
//! that this processor has. Gradients are checked against finite differences of that definition.

mod attention;
mod convolution;
mod layers;
mod tensors;

use std::ops::RangeInclusive;

use crate::{Cpu, Isa};

/// A small generator, so that the tests too need no dependencies.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.0 >> 33
    }

    fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.next() as usize % (range.end() - range.start() + 1)
    }

    fn pair(&mut self, range: RangeInclusive<usize>) -> (usize, usize) {
        (self.within(range.clone()), self.within(range))
    }

    fn flag(&mut self) -> bool {
        self.within(0..=1) == 1
    }

    /// In -1..1.
    fn values(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.next() as f32 / (1 << 30) as f32 - 1.0).collect()
    }
}

/// How many random shapes to try.
fn rounds(usual: usize) -> usize {
    if std::env::var_os("KALE_TEST_FULL").is_some() { 10 * usual } else { usual }
}

fn on_threads(isa: Isa, threads: usize) -> Cpu {
    let spread = |threads: usize, work: &(dyn Fn() + Sync)| {
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    };
    Cpu { isa, threads, spread }
}

fn wide(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

fn rectify(value: f64, relu: bool) -> f64 {
    if relu { value.max(0.0) } else { value }
}

/// A function of several arrays, with a point and a gradient of its output at which to check it.
struct Case {
    label: String,
    inputs: Vec<Vec<f32>>,
    gradient: Vec<f32>,
    output: Vec<f64>,
    /// For each input, some directions and their directional derivatives.
    slopes: Vec<Vec<(Vec<f32>, f64)>>,
}

impl Case {
    fn new(
        label: impl std::fmt::Debug,
        random: &mut Random,
        lengths: &[usize],
        definition: impl Fn(&[Vec<f64>]) -> Vec<f64>,
    ) -> Case {
        // Small enough that no ReLU changes sign and no argmax changes.
        const STEP: f64 = 1e-9;
        let inputs: Vec<_> = lengths.iter().map(|&length| random.values(length)).collect();
        let point: Vec<_> = inputs.iter().map(|input| wide(input)).collect();
        let output = definition(&point);
        let gradient = random.values(output.len());
        let slope = |input: usize, direction: Vec<f32>| {
            let mut moved = point.clone();
            moved[input].iter_mut().zip(&direction).for_each(|(x, d)| *x += STEP * f64::from(*d));
            let changes =
                definition(&moved).into_iter().zip(&output).map(|(after, before)| after - before);
            (
                direction,
                changes.zip(&gradient).map(|(change, g)| change * f64::from(*g)).sum::<f64>()
                    / STEP,
            )
        };
        // An error in any element shows along a random direction.
        let slopes = (0..lengths.len())
            .map(|input| (0..2).map(|_| slope(input, random.values(lengths[input]))).collect());
        Case { label: format!("{label:?}"), slopes: slopes.collect(), inputs, gradient, output }
    }

    /// `kernel` gives the output, and then the gradient of each input.
    fn check(&self, kernel: impl Fn(Cpu) -> Vec<Vec<f32>>) {
        for isa in Isa::available() {
            let (label, results) =
                (format!("{} on {isa:?}", self.label), kernel(on_threads(isa, 1)));
            assert_eq!(
                (results.len(), results[0].len()),
                (self.inputs.len() + 1, self.output.len()),
                "{label}"
            );
            let scale = self.output.iter().fold(1.0, |scale, value| value.abs().max(scale));
            for (index, (&found, expected)) in results[0].iter().zip(&self.output).enumerate() {
                assert!(
                    (f64::from(found) - expected).abs() < 1e-5 * scale,
                    "{label}: [{index}] is {found}, not {expected}"
                );
            }
            for (input, (gradient, slopes)) in results[1..].iter().zip(&self.slopes).enumerate() {
                let norm = gradient.iter().map(|&g| f64::from(g * g)).sum::<f64>().sqrt();
                for (direction, measured) in slopes {
                    assert_eq!(gradient.len(), direction.len(), "{label}");
                    let slope: f64 =
                        gradient.iter().zip(direction).map(|(g, d)| f64::from(g * d)).sum();
                    assert!(
                        (slope - measured).abs() < 5e-5 * (norm + 2.0),
                        "{label}: input {input} has the slope {measured}, not {slope}"
                    );
                }
            }
            assert!(
                results == kernel(on_threads(isa, 3)),
                "{label}: the threads change the result"
            );
        }
    }
}

#[test]
fn the_processors_own_instructions_are_found() {
    let available = Isa::available();
    println!("testing {available:?}");
    assert_eq!(available.last(), Some(&Isa::Portable));
    assert_eq!(available.contains(&Isa::Neon), cfg!(target_arch = "aarch64"));
    #[cfg(target_arch = "x86_64")]
    assert_eq!(available.contains(&Isa::Avx512), is_x86_feature_detected!("avx512f"));
}

#[test]
#[should_panic = "a task was left undone"]
fn no_result_comes_from_threads_that_did_not_do_their_work() {
    let (cpu, ones) =
        (Cpu { isa: Isa::Portable, threads: 2, spread: |_, _| {} }, vec![1.0; 1 << 17]);
    crate::Activation::Relu.forward(cpu, &ones);
}
