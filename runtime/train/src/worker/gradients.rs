//! Averaging gradients over the workers while the backward pass still runs.
//!
//! Each large parameter has an all-reduce of its own, on another thread, as soon as its layer hands its gradient over.
//! The small ones share one at the end. Which numbers are reduced together never depends on timing, so neither do the
//! bits of the result.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use candle_core::backprop::GradStore;
use candle_core::{DType, Result, Tensor, Var};
use candle_nn::VarMap;
use kale_collective::{Communicator, Reduction, Values};
use kale_nn::with_values_mut;

use super::Worker;
use super::collectives::digest;
use crate::{failure, nn, variables};

/// Below this many elements, a message of its own costs more than it hides.
const LARGE: usize = 16 << 10;

/// What one worker adds to a step.
pub(crate) enum Part<'a> {
    /// A mean loss, and how much it counts.
    Loss(&'a Tensor, f64),
    /// The same, for a caller that does without the mean loss if that would have to be read from a device.
    UnreadLoss(&'a Tensor, f64),
    Gradients(GradStore),
    /// The worker has no data, but the others wait for it all the same.
    Nothing,
}

/// The weighted means over all workers.
pub(crate) struct Means {
    pub gradients: GradStore,
    pub loss: f64,
}

pub(super) type Parameters = [(String, Var)];

impl Worker {
    /// The gradients of `loss`, with those of `weights` averaged over all workers. They serve any optimiser.
    ///
    /// What the layers of `kale::nn` have finished travels while the rest is computed. A parameter that has no gradient
    /// is an error that names it.
    pub fn backward(&mut self, weights: &VarMap, loss: &Tensor) -> Result<GradStore> {
        Ok(self
            .average(weights, Part::UnreadLoss(loss, 1.0))?
            .map(|means| means.gradients)
            .unwrap_or_default())
    }

    /// Replaces the gradient of each of `weights` with its mean over all workers.
    ///
    /// A parameter that has no gradient is an error that names it.
    pub fn average_gradients(&mut self, weights: &VarMap, gradients: &mut GradStore) -> Result<()> {
        variables::gradients_of(&variables::parameters(weights)?, gradients)?;
        let means = self.average(weights, Part::Gradients(std::mem::take(gradients)))?;
        *gradients = means.map(|means| means.gradients).unwrap_or_default();
        Ok(())
    }

    /// Gives `None` if no worker had anything to add.
    pub(crate) fn average(&mut self, weights: &VarMap, part: Part<'_>) -> Result<Option<Means>> {
        let parameters = variables::parameters(weights)?;
        let (weight, loss) = match &part {
            Part::UnreadLoss(loss, weight) if self.is_on_device() => {
                crate::scalar("the loss", loss).map(|_| (*weight, f64::NAN))?
            }
            Part::Loss(loss, weight) | Part::UnreadLoss(loss, weight) => {
                (*weight, crate::number("the loss", loss)?)
            }
            Part::Gradients(_) => (1.0, f64::NAN),
            Part::Nothing => (0.0, 0.0),
        };
        self.steps_with_data += usize::from(weight > 0.0);
        if self.size() == 1 {
            let gradients = match part {
                Part::Loss(loss, _) | Part::UnreadLoss(loss, _) => nn::backward(loss)?,
                Part::Gradients(gradients) => gradients,
                Part::Nothing => return Ok(None),
            };
            variables::gradients_of(&parameters, &gradients)?;
            return Ok(Some(Means { gradients, loss }));
        }
        if let Some(route) = self.route.clone() {
            return self.average_in_buckets(&route, &parameters, part, (weight, loss));
        }

        let what = format!("the gradients of the parameters {}", digest(&parameters, |_, _| {}));
        let (large, small): (Vec<usize>, Vec<usize>) =
            (0..parameters.len()).partition(|&index| is_large(&parameters[index].1));
        let (mut gradients, sums, sent) = self.reduce_large(&what, &parameters, &large, part)?;

        // With the small gradients go the weight and the loss and, for each large parameter, whether more came after
        // its all-reduce had begun, and when rank 0 had it ready.
        let mut notes = vec![weight, weight * loss];
        for &index in &large {
            let place = sent.iter().position(|&each| each == index).filter(|_| self.rank() == 0);
            notes.extend([
                f64::from(gradients.get(&parameters[index].1).is_some()),
                place.unwrap_or(0) as f64,
            ]);
        }
        let small: Vec<_> = small.into_iter().map(|index| parameters[index].clone()).collect();
        let notes = self.reduce_small(&what, &small, &mut gradients, &notes)?;
        let (total, of_large) = (notes[0], notes[2..].chunks(2));
        if total == 0.0 {
            return Ok(None);
        }

        let mut order = Vec::new();
        for (&index, note) in large.iter().zip(of_large) {
            let (name, parameter) = &parameters[index];
            let mut sum = sums[&index].clone();
            if note[0] > 0.0 {
                let rest =
                    gradients.remove(parameter).map_or_else(|| parameter.zeros_like(), Ok)?;
                let what = format!("the rest of the gradient of `{name}`");
                sum = (sum + self.reduce(&what, &rest, Reduction::Sum)?)?;
            }
            let scale = total.recip() as f32;
            with_values_mut(&sum, |values| values.iter_mut().for_each(|value| *value *= scale))?;
            gradients.insert(parameter, sum);
            order.push((note[1] as usize, index));
        }
        order.sort_unstable();
        self.orders.insert(what, order.into_iter().map(|(_, index)| index).collect());
        Ok(Some(Means { gradients, loss: notes[1] / total }))
    }

    /// Gives what is left of the gradients, the sums of the large ones, and the order in which those were ready.
    fn reduce_large(
        &mut self,
        what: &str,
        parameters: &Parameters,
        large: &[usize],
        part: Part<'_>,
    ) -> Result<(GradStore, HashMap<usize, Tensor>, Vec<usize>)> {
        // All workers must keep to one order. That of the last step is the best guess.
        let order = self.orders.get(what).cloned().unwrap_or_else(|| large.to_vec());
        let can_overlap =
            matches!(part, Part::Loss(..) | Part::UnreadLoss(..)) && !large.is_empty();
        let (sender, ready) = mpsc::channel();
        let group = &mut *self.communicator;
        let reduce = || reduce_in_order(group, what, parameters, &order, ready);
        let (own, sums) = match can_overlap {
            false => (compute(parameters, part, sender), reduce()),
            true => thread::scope(|scope| {
                let reducer = scope.spawn(reduce);
                let own = compute(parameters, part, sender);
                (own, reducer.join().unwrap_or_else(|panic| resume_unwind(panic)))
            }),
        };
        let ((gradients, sent), sums) = (own?, sums?);
        Ok((gradients, self.heed(sums)?, sent))
    }

    /// Sums `notes`, and replaces the gradients with their sums divided by that of the first note.
    fn reduce_small(
        &mut self,
        what: &str,
        parameters: &Parameters,
        gradients: &mut GradStore,
        notes: &[f64],
    ) -> Result<Vec<f64>> {
        let needs_f64 = parameters.iter().any(|(_, parameter)| parameter.dtype() == DType::F64);
        let dtype = if needs_f64 { DType::F64 } else { DType::F32 };
        let pieces = [Tensor::new(notes, self.device())?].into_iter();
        let pieces = pieces.chain(variables::gradients_of(parameters, gradients)?);
        let flat = pieces.map(|piece| piece.flatten_all()?.to_dtype(dtype));
        let sums = Tensor::cat(&flat.collect::<Result<Vec<_>>>()?, 0)?;
        let sums = self.reduce(what, &sums, Reduction::Sum)?;
        let mut start = notes.len();
        let notes = sums.narrow(0, 0, start)?.to_dtype(DType::F64)?.to_vec1::<f64>()?;
        for (_, parameter) in parameters {
            let mean = (sums.narrow(0, start, parameter.elem_count())? / notes[0])?;
            gradients
                .insert(parameter, mean.reshape(parameter.shape())?.to_dtype(parameter.dtype())?);
            start += parameter.elem_count();
        }
        Ok(notes)
    }
}

fn is_large(parameter: &Var) -> bool {
    parameter.dtype() == DType::F32 && parameter.elem_count() >= LARGE
}

/// Works out this worker's gradients. The first piece of each large one is sent, and is not in the result.
fn compute(
    parameters: &Parameters,
    part: Part<'_>,
    sender: Sender<(usize, Tensor)>,
) -> Result<(GradStore, Vec<usize>)> {
    let large = parameters.iter().enumerate().filter(|(_, (_, parameter))| is_large(parameter));
    let mut unsent: HashMap<_, _> =
        large.map(|(index, (_, parameter))| (parameter.id(), index)).collect();
    let (mut sent, mut kept) = (Vec::new(), Vec::new());
    let mut gradients = GradStore::default();
    match part {
        Part::Loss(loss, weight) | Part::UnreadLoss(loss, weight) => {
            gradients =
                nn::backward_with(&(loss * weight)?, |variable: &Tensor, piece: Tensor| {
                    match unsent.remove(&variable.id()) {
                        Some(index) => {
                            sent.push(index);
                            // If the other thread has failed, it has the error.
                            let _ = sender.send((index, piece));
                        }
                        None => kept.push((variable.id(), piece)),
                    }
                    Ok(())
                })?;
        }
        Part::Gradients(given) => gradients = given,
        Part::Nothing => {
            for (_, parameter) in parameters {
                gradients.insert(parameter, parameter.zeros_like()?);
            }
        }
    }
    for (id, piece) in kept {
        let sum = gradients.get_id(id).map_or(Ok(piece.clone()), |other| other + piece)?;
        gradients.insert_id(id, sum);
    }
    let rest = (0..parameters.len()).filter(|index| !sent.contains(index));
    let (indices, rest): (Vec<_>, Vec<_>) =
        rest.map(|index| (index, parameters[index].clone())).unzip();
    for (index, gradient) in indices.into_iter().zip(variables::gradients_of(&rest, &gradients)?) {
        if is_large(&parameters[index].1) {
            gradients.remove(&parameters[index].1);
            sent.push(index);
            // It is reduced in place, so it must share its memory with nothing.
            let _ = sender.send((index, gradient.force_contiguous()?));
        }
    }
    Ok((gradients, sent))
}

/// Sums each gradient of `order` in place, as soon as it and those before it are ready.
fn reduce_in_order(
    group: &mut dyn Communicator,
    what: &str,
    parameters: &Parameters,
    order: &[usize],
    ready: Receiver<(usize, Tensor)>,
) -> Result<kale_collective::Result<HashMap<usize, Tensor>>> {
    let mut sums = HashMap::new();
    for index in order {
        while !sums.contains_key(index) {
            sums.extend([ready.recv().map_err(|_| failure("the backward pass has failed"))?]);
        }
        let what = format!("`{}` among {what}", parameters[*index].0);
        let reduce =
            |values: &mut [f32]| group.all_reduce(&what, Values::F32(values), Reduction::Sum);
        if let Err(error) = with_values_mut(&sums[index], reduce)? {
            return Ok(Err(error));
        }
    }
    Ok(Ok(sums))
}
