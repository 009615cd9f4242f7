//! The data sets that are known, and their checksums.

use crate::{DataFile, Dataset, Part};

/// Handwritten digits, by Yann LeCun, Corinna Cortes and Christopher Burges.
pub static MNIST: Dataset = in_mnist_layout(
    "mnist",
    &[
        "http://storage.googleapis.com/cvdf-datasets/mnist",
        "http://ossci-datasets.s3.amazonaws.com/mnist",
    ],
    [
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ],
);

/// Pictures of clothing, by Zalando Research.
pub static FASHION_MNIST: Dataset = in_mnist_layout(
    "fashion-mnist",
    &["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"],
    [
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ],
);

/// Finds a data set by its name, or by the name of its function in `kale::datasets`.
pub fn find(name: &str) -> Option<&'static Dataset> {
    [&MNIST, &FASHION_MNIST].into_iter().find(|dataset| dataset.name == name.replace('_', "-"))
}

const fn in_mnist_layout(
    name: &'static str,
    mirrors: &'static [&'static str],
    sha256: [&'static str; 4],
) -> Dataset {
    Dataset {
        name,
        mirrors,
        train: Part {
            images: file("train-images-idx3-ubyte", 47_040_016, sha256[0]),
            labels: file("train-labels-idx1-ubyte", 60_008, sha256[1]),
        },
        test: Part {
            images: file("t10k-images-idx3-ubyte", 7_840_016, sha256[2]),
            labels: file("t10k-labels-idx1-ubyte", 10_008, sha256[3]),
        },
    }
}

const fn file(name: &'static str, length: usize, sha256: &'static str) -> DataFile {
    DataFile { name, length, sha256 }
}
