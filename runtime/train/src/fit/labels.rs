//! The check that targets are class indices which fit a model's scores.

use candle_core::{DType, Result, Tensor};
use kale_nn::to_vec;

use crate::failure;

/// Fails, with advice, unless `labels` has a class index for each row of `scores`. Shapes come
/// first, since no other type makes up for a wrong shape.
pub(super) fn check(scores: &Tensor, labels: &Tensor, ignored: Option<i64>) -> Result<()> {
    let (given, shape) = (scores.dims(), labels.dims());
    let Some((&classes, _)) = given.split_last().filter(|(_, rows)| *rows == shape) else {
        return Err(failure(format!(
            "the loss needs scores of the shape (…, classes) and labels of the shape (…), but the model gave \
             {given:?}, and the labels have {shape:?}. {}",
            advice_on_shapes(given, shape)
        )));
    };
    if !labels.dtype().is_int() {
        let are_whole =
            to_vec::<f64>(&labels.to_dtype(DType::F64)?)?.iter().all(|it| it.fract() == 0.0);
        let advice = match are_whole && classes > 1 {
            true => "Convert them with `to_dtype`, or choose another loss with `.loss(…)`",
            false => OTHER_LOSS,
        };
        return Err(failure(format!(
            "the loss needs class numbers of an integer type, not {:?}. {advice}",
            labels.dtype()
        )));
    }
    let mut numbers = to_vec::<i64>(&labels.to_dtype(DType::I64)?)?;
    numbers.retain(|&number| Some(number) != ignored);
    let (lowest, highest) =
        numbers.iter().fold((0, 0), |(low, high), &each| (each.min(low), each.max(high)));
    if lowest < 0 {
        return Err(failure(format!(
            "labels number the classes from 0, but one is {lowest}. If it marks padding, add `.ignore_index({lowest})`"
        )));
    }
    if highest >= classes as i64 {
        return Err(failure(format!(
            "one label is {highest}, so the model must give a score for each class, in the shape {:?}, but it gave \
             {given:?}",
            [shape, &[(highest as usize).saturating_add(1)]].concat()
        )));
    }
    Ok(())
}

const OTHER_LOSS: &str = "For targets that are not classes, choose a loss such as `mse` or \
    `binary_cross_entropy_with_logit` with `.loss(…)`";

fn advice_on_shapes(scores: &[usize], labels: &[usize]) -> String {
    let count: usize = labels.iter().product();
    match (scores, labels) {
        ([_, .., classes], _) if scores == labels && *classes > 1 => {
            format!("Turn one-hot labels into class numbers with `argmax(D::Minus1)`. {OTHER_LOSS}")
        }
        _ if scores == labels => OTHER_LOSS.into(),
        ([rows @ .., _], [same @ .., 1]) if rows == same => {
            "Remove the labels' last dimension with `squeeze(D::Minus1)`".into()
        }
        ([rows, _], _) if *rows == count => {
            "Reshape the scores to the labels' shape, with the classes as one more dimension".into()
        }
        ([rows, _, rest @ ..], [same, own @ ..]) if rows == same && rest == own => {
            "Make the classes the scores' last dimension, with `transpose` or `permute`".into()
        }
        ([rows, _, _], [same]) if rows == same => {
            "Pool the scores over their positions, or give a label for each position".into()
        }
        _ => "Check the model's last layer, and the shape of the targets".into(),
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    #[test]
    fn the_advice_fits_the_fault() -> Result<()> {
        let cases: [(&[usize], &[usize], f32, &str); 9] = [
            (&[4, 3], &[4, 3], 1.0, "`argmax(D::Minus1)`"),
            (&[4, 3], &[4, 1], 1.0, "`squeeze(D::Minus1)`"),
            (&[4, 1], &[4, 1], 1.0, "such as `mse`"),
            (&[20, 3], &[4, 5], 1.0, "Reshape the scores"),
            (&[4, 3, 5], &[4, 5], 1.0, "`transpose`"),
            (&[4, 5, 3], &[4], 1.0, "Pool the scores"),
            (&[4, 5, 3], &[4, 6], 1.0, "gave [4, 5, 3], and the labels have [4, 6]"),
            (&[4, 3], &[4], 0.5, "such as `mse`"),
            (&[4, 3], &[4], 1.0, "`to_dtype`"),
        ];
        for (scores, labels, value, advice) in cases {
            let scores = Tensor::zeros(scores, DType::F32, &Device::Cpu)?;
            let labels = Tensor::full(value, labels, &Device::Cpu)?;
            let error = check(&scores, &labels, None).unwrap_err().to_string();
            assert!(error.contains(advice), "{error}");
            assert_eq!(error.contains("to_dtype"), advice == "`to_dtype`", "{error}");
        }
        Ok(())
    }
}
