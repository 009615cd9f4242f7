//! The error messages for invalid arguments.

use candle_core::{DType, Device, Module, ModuleT, Result, Tensor};
use candle_nn::VarMap;
use kale_nn::nn::{self, Conv2dConfig, loss};
use kale_nn::optim::{Adam, Sgd};

#[test]
fn each_refusal_names_its_cause() -> Result<()> {
    let weights = VarMap::new();
    let builder = nn::seeded_builder(&weights, 0, &Device::Cpu);
    let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32, &Device::Cpu).unwrap();
    let conv = nn::conv2d(1, 2, 3, Default::default(), builder.pp("conv"))?;
    let (dense, norm) =
        (nn::linear(4, 2, builder.pp("dense"))?, nn::batch_norm(2, 1e-5, builder.pp("norm"))?);
    let with =
        |config| nn::conv2d(1, 2, 3, config, builder.pp("conv"))?.forward(&zeros(&[1, 1, 5, 5]));
    let labels = Tensor::new(&[0i64, 3], &Device::Cpu)?;
    for (result, cause) in [
        (
            conv.forward(&zeros(&[1, 2, 5, 5])),
            "(batch, 1, height, width), large enough for the kernel, not [1, 2, 5, 5]",
        ),
        (conv.forward(&zeros(&[1, 1, 2, 5])), "not [1, 1, 2, 5]"),
        (conv.forward(&zeros(&[1, 25])), "not [1, 25]"),
        (
            conv.forward(&zeros(&[1, 1, 5, 5]).to_dtype(DType::U8)?),
            "works on (F32, Cpu), but was given (U8, Cpu)",
        ),
        (
            conv.max_pool(2).forward(&zeros(&[1, 1, 3, 6])),
            "a window of (2, 2) by (2, 2) over images of 1×4",
        ),
        (with(Conv2dConfig { stride: 0, ..Default::default() }), "stride 0"),
        (with(Conv2dConfig { groups: 0, ..Default::default() }), "into 0 equal groups"),
        (
            nn::max_pool2d(&zeros(&[1, 1, 1, 4]), 2),
            "max_pool2d cannot move a window of (2, 2) by (2, 2) over images of 1×4",
        ),
        (nn::max_pool2d_with_padding(&zeros(&[1, 1, 4, 4]), 2, 2, 2), "padded by (2, 2)"),
        (nn::avg_pool2d(&zeros(&[1, 1, 4, 4]), 0), "avg_pool2d cannot move a window of (0, 0)"),
        (nn::global_avg_pool2d(&zeros(&[4, 4])), "(batch, channels, height, width), not [4, 4]"),
        (dense.forward(&zeros(&[4, 3])), "linear takes the shape (…, 4), not [4, 3]"),
        (norm.forward_t(&zeros(&[4, 3]), false), "(batch, 2, …), not [4, 3]"),
        (norm.forward_t(&zeros(&[1, 2]), true), "two values in each channel"),
        (
            norm.forward_add(&zeros(&[3, 2]), &zeros(&[2]), true),
            "a shortcut of the shape [2] to [3, 2]",
        ),
        (nn::dropout(&zeros(&[1]), 1.0), "below 1, not 1"),
        (loss::cross_entropy(&zeros(&[2, 3]), &labels), "3 classes from 0, but one of them is 3"),
        (loss::cross_entropy(&zeros(&[3, 9]), &labels), "n is 3 and the labels are [2]"),
        (loss::cross_entropy(&zeros(&[2, 3]), &zeros(&[2])), "an integer type, not F32"),
        (loss::nll(&zeros(&[2, 3]), &labels), "3 classes from 0, but one of them is 3"),
        (
            nn::accuracy(&dense, &zeros(&[2, 4]), &labels).map(|_| zeros(&[])),
            "in the shape [2, 4], but the model gave [2, 2]",
        ),
        (Adam::new(&weights, -1.0).map(|_| zeros(&[])), "learning rate must be 0 or more, not -1"),
        (
            Sgd::new(&weights, 0.1, 9.0).map(|_| zeros(&[])),
            "momentum must be from 0 to below 1, not 9",
        ),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}
