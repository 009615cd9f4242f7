//! ndarray's owned arrays, with their strides, which determine the order of summation.

#[macro_export]
macro_rules! store_ndarray {
    ($marker:ty, $ndarray:ident) => {
        const _: () = {
            use ::std::io::Result;
            use ::std::prelude::rust_2024::*;
            use ::$ndarray::{Array, Axis, Dimension, ShapeBuilder};
            use $crate::value::{Decoder, Encoder, Store, TypeWalker, damaged};

            impl<A: Store<$marker> + Clone, D: Dimension> Store<$marker> for Array<A, D> {
                fn walk(walker: &mut TypeWalker) {
                    walker.visit::<A, $marker>();
                }

                fn save(&self, out: &mut Encoder<'_>) -> Result<()> {
                    let axes = self.shape().iter().copied().zip(self.strides().iter().copied());
                    <Vec<(usize, isize)> as Store<$marker>>::save(&axes.collect(), out)?;
                    let mut view = self.view();
                    let reversed = (0..self.ndim()).filter(|&axis| self.strides()[axis] < 0);
                    reversed.for_each(|axis| view.invert_axis(Axis(axis)));
                    let whole = view.as_slice_memory_order();
                    <bool as Store<$marker>>::save(&whole.is_some(), out)?;
                    match whole {
                        Some(elements) => A::save_all(elements, out),
                        None => view.iter().try_for_each(|element| element.save(out)),
                    }
                }

                fn load(input: &mut Decoder<'_>) -> Result<Self> {
                    let axes = <Vec<(usize, isize)> as Store<$marker>>::load(input)?;
                    if D::NDIM.is_some_and(|count| count != axes.len()) {
                        return Err(damaged());
                    }
                    let (mut shape, mut strides) = (D::zeros(axes.len()), D::zeros(axes.len()));
                    for (axis, &(length, stride)) in axes.iter().enumerate() {
                        (shape[axis], strides[axis]) = (length, stride.unsigned_abs());
                    }
                    let is_whole = <bool as Store<$marker>>::load(input)?;
                    let elements = A::load_all(shape.size_checked().ok_or_else(damaged)?, input)?;
                    // A slice of an array keeps the gaps between its elements.
                    let span = axes.iter().fold(1usize, |span, &(n, step)| {
                        span.saturating_add(n.saturating_sub(1).saturating_mul(step.unsigned_abs()))
                    });
                    let array = match elements.first() {
                        None => Array::from_shape_vec(shape, elements),
                        Some(_) if is_whole => {
                            Array::from_shape_vec(shape.strides(strides), elements)
                        }
                        Some(first) => {
                            let mut memory = Vec::new();
                            memory.try_reserve_exact(span).map_err(|_| damaged())?;
                            memory.resize(span, first.clone());
                            Array::from_shape_vec(shape.strides(strides), memory).map(
                                |mut array| {
                                    array
                                        .iter_mut()
                                        .zip(elements)
                                        .for_each(|(at, element)| *at = element);
                                    array
                                },
                            )
                        }
                    };
                    let mut array = array.map_err(|_| damaged())?;
                    let reversed = (0..axes.len()).filter(|&axis| axes[axis].1 < 0);
                    reversed.for_each(|axis| array.invert_axis(Axis(axis)));
                    Ok(array)
                }
            }
        };
    };
}
