//! Matrix products on slices.

use candle_core::WithDType;
use gemm::Parallelism;

/// A dense matrix in a slice that is exactly as long as it.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, T> {
    elements: &'a [T],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a, T: WithDType> Matrix<'a, T> {
    /// `elements`, row by row.
    pub(super) fn new(elements: &'a [T], rows: usize) -> Self {
        let columns = elements.len() / rows;
        assert_eq!(rows * columns, elements.len());
        Matrix { elements, rows, columns, row_stride: columns, column_stride: 1 }
    }

    pub(super) fn transposed(self) -> Self {
        let Matrix { elements, rows, columns, row_stride, column_stride } = self;
        Matrix {
            elements,
            rows: columns,
            columns: rows,
            row_stride: column_stride,
            column_stride: row_stride,
        }
    }

    /// Adds `self × right` to `sum`, which is laid out row by row.
    #[expect(unsafe_code, reason = "gemm takes pointers")]
    pub(super) fn multiply_add(self, right: Matrix<'_, T>, sum: &mut [T]) {
        assert_eq!(self.columns, right.rows);
        assert_eq!(sum.len(), self.rows * right.columns);
        let parallelism = match candle_core::utils::get_num_threads() {
            1 => Parallelism::None,
            threads => Parallelism::Rayon(threads),
        };
        // SAFETY: `new` and the assertions above make each matrix cover exactly its slice, and `sum` is borrowed
        // exclusively, so it overlaps neither factor.
        unsafe {
            gemm::gemm(
                self.rows,
                right.columns,
                self.columns,
                sum.as_mut_ptr(),
                1,
                right.columns as isize,
                true,
                self.elements.as_ptr(),
                self.column_stride as isize,
                self.row_stride as isize,
                right.elements.as_ptr(),
                right.column_stride as isize,
                right.row_stride as isize,
                T::one(),
                T::one(),
                false,
                false,
                false,
                parallelism,
            );
        }
    }
}
