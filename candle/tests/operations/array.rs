//! Arrays of `f64` that share no code with candle.

#[derive(Clone, Debug)]
pub struct Array {
    pub dims: Vec<usize>,
    pub values: Vec<f64>,
}

pub fn sum(count: usize, term: impl Fn(usize) -> f64) -> f64 {
    (0..count).map(term).sum()
}

/// `list` with another element at `place`.
pub fn with(list: &[usize], place: usize, element: usize) -> Vec<usize> {
    [&list[..place], &[element], &list[place + 1..]].concat()
}

pub fn mean(lane: &[f64]) -> f64 {
    lane.iter().sum::<f64>() / lane.len() as f64
}

pub fn largest(lane: &[f64]) -> f64 {
    lane.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

pub fn softmax(lane: &[f64]) -> Vec<f64> {
    let total = sum(lane.len(), |at| lane[at].exp());
    lane.iter().map(|value| value.exp() / total).collect()
}

pub fn sigmoid(value: f64) -> f64 {
    1.0 / (1.0 + (-value).exp())
}

impl Array {
    pub fn of(dims: &[usize], mut element: impl FnMut(&[usize]) -> f64) -> Array {
        let (mut index, mut values) = (vec![0; dims.len()], Vec::new());
        for _ in 0..dims.iter().product() {
            values.push(element(&index));
            for (place, size) in index.iter_mut().zip(dims).rev() {
                *place = (*place + 1) % size;
                if *place > 0 {
                    break;
                }
            }
        }
        Array { dims: dims.into(), values }
    }

    pub fn scalar(value: f64) -> Array {
        Array::of(&[], |_| value)
    }

    /// It broadcasts to any larger shape.
    pub fn at(&self, index: &[usize]) -> f64 {
        let places = index[index.len() - self.dims.len()..].iter().zip(&self.dims);
        self.values
            [places.fold(0, |flat, (&at, &size)| flat * size + if size == 1 { 0 } else { at })]
    }

    pub fn last(&self) -> usize {
        self.dims.len() - 1
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Array {
        Array::of(&self.dims, |at| function(self.at(at)))
    }

    /// `other` is broadcast to this shape.
    pub fn zip(&self, other: &Array, function: impl Fn(f64, f64) -> f64) -> Array {
        Array::of(&self.dims, |at| function(self.at(at), other.at(at)))
    }

    pub fn dot(&self, other: &Array) -> f64 {
        self.zip(other, |a, b| a * b).values.iter().sum()
    }

    pub fn reshaped(&self, dims: &[usize]) -> Array {
        assert_eq!(self.values.len(), dims.iter().product::<usize>());
        Array { dims: dims.into(), values: self.values.clone() }
    }

    pub fn permuted(&self, order: &[usize]) -> Array {
        let place = |dim| order.iter().position(|&it| it == dim).unwrap();
        let source = |at: &[usize]| Vec::from_iter((0..order.len()).map(|dim| at[place(dim)]));
        Array::of(&Vec::from_iter(order.iter().map(|&dim| self.dims[dim])), |at| {
            self.at(&source(at))
        })
    }

    /// Replaces each lane along `dim`.
    pub fn along(&self, dim: usize, function: impl Fn(&[f64]) -> Vec<f64>) -> Array {
        let lane = |at: &[usize]| {
            function(&Vec::from_iter((0..self.dims[dim]).map(|it| self.at(&with(at, dim, it)))))
        };
        let length = lane(&vec![0; self.dims.len()]).len();
        Array::of(&with(&self.dims, dim, length), |at| lane(at)[at[dim]])
    }

    /// Takes these places along `dim`.
    pub fn select(&self, dim: usize, places: impl IntoIterator<Item = usize>) -> Array {
        let places = Vec::from_iter(places);
        Array::of(&with(&self.dims, dim, places.len()), |at| {
            self.at(&with(at, dim, places[at[dim]]))
        })
    }

    pub fn squeezed(&self, dim: usize) -> Array {
        self.reshaped(&[&self.dims[..dim], &self.dims[dim + 1..]].concat())
    }

    pub fn joined(&self, other: &Array, dim: usize) -> Array {
        let own = self.dims[dim];
        Array::of(&with(&self.dims, dim, own + other.dims[dim]), |at| {
            match at[dim].checked_sub(own) {
                None => self.at(at),
                Some(rest) => other.at(&with(at, dim, rest)),
            }
        })
    }

    /// The batch dimensions of `other` are broadcast to these.
    pub fn matmul(&self, other: &Array) -> Array {
        let last = self.last();
        Array::of(&with(&self.dims, last, other.dims[other.last()]), |at| {
            sum(self.dims[last], |k| self.at(&with(at, last, k)) * other.at(&with(at, last - 1, k)))
        })
    }
}
