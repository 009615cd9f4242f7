//! Looking up rows of a table.

use crate::Cpu;
use crate::cpu::rows_per_piece;
use crate::simd::with_simd;
use crate::unwritten::Unwritten;

/// The size of the table. `width` is not zero.
#[derive(Clone, Copy, Debug)]
pub struct Embedding {
    pub rows: usize,
    pub width: usize,
}

impl Embedding {
    #[expect(unsafe_code)]
    pub fn forward(self, cpu: Cpu, table: &[f32], ids: &[usize]) -> Vec<f32> {
        let (width, count) = (self.width, rows_per_piece(self.width));
        let mut result = Unwritten::new(ids.len() * width);
        let tasks = result.chunks_mut(count * width).zip(ids.chunks(count));
        cpu.for_cycles(ids.len() * width / 2).each(tasks, |(result, ids)| {
            for (to, id) in result.chunks_mut(width).zip(ids) {
                to.write_copy_of_slice(&table[id * width..][..width]);
            }
        });
        // SAFETY: a row has been written for each id.
        unsafe { result.into_values() }
    }

    /// The gradient of the table. Each task owns some rows, and adds to them in the order of `ids`.
    #[expect(unsafe_code)]
    pub fn backward(self, cpu: Cpu, ids: &[usize], gradient: &[f32]) -> Vec<f32> {
        let (width, mut result) = (self.width, Unwritten::new(self.rows * self.width));
        let cpu = cpu.for_cycles((result.len() + gradient.len()) / 4);
        let count = self.rows.div_ceil(4 * cpu.threads).max(1);
        cpu.each(result.chunks_mut(count * width).enumerate(), |(number, rows)| {
            rows.fill(std::mem::MaybeUninit::new(0.0));
            // SAFETY: it has just been filled.
            let rows = unsafe { rows.assume_init_mut() };
            with_simd!(cpu.isa, |_simd| {
                for (id, gradient) in ids.iter().zip(gradient.chunks(width)) {
                    if let Some(row) = id.checked_sub(number * count).filter(|&row| row < count) {
                        for (sum, value) in rows[row * width..][..width].iter_mut().zip(gradient) {
                            *sum += value;
                        }
                    }
                }
            });
        });
        // SAFETY: the tasks cover the table.
        unsafe { result.into_values() }
    }
}
