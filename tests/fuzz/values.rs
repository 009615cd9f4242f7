use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use candle_core::{DType, Device, Tensor};
use kale_core::value::{Directory, Store, read, write};
use ndarray::{Array, s};

use crate::{cases, mutate};

/// A damaged length is found only at the checksum, after memory has been reserved for it. This
/// limit keeps such cases short, and aborts the test if a decoder cannot handle a refusal.
struct Limited;

#[global_allocator]
static ALLOCATOR: Limited = Limited;

#[expect(unsafe_code)]
// SAFETY: each call either fails or is passed on unchanged.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees apply.
        if layout.size() > 4 << 20 { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the memory has come from `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}

struct Marker;

kale_core::store_candle!(Marker, candle_core);
kale_core::store_ndarray!(Marker, ndarray);
kale_core::store_serde_json!(Marker, serde_json);

/// Counts in LEB128, numbers, and parts of a tensor's header or of a path.
const TOKENS: &[&[u8]] = &[
    &[0],
    &[1],
    &[0x7f],
    &[0xff, 0xff, 0x03],
    &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f],
    &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01],
    &[0, 0, 0, 0, 0, 0, 0, 0x80],
    &[0, 0, 0, 0, 0, 0, 1, 0],
    b"9",
    b"99999999999",
    b"..",
    b"/",
];

/// Damage must be an error. With a matching checksum, it may also give another usable value.
fn check<T: Store<Marker>>(value: T) {
    let mut file = Vec::new();
    write(&value, &mut file).unwrap();
    let (content, sum) = file.split_at(file.len() - 4);
    let type_name = std::any::type_name::<T>().as_bytes();
    let start = content.windows(type_name.len()).position(|it| it == type_name).unwrap();
    let (header, body) = content.split_at(start + type_name.len());
    cases(2000, |rng| {
        let damaged = [header, &mutate(rng, body, TOKENS)].concat();
        let load = |sum: &[u8]| read::<T, Marker>(&mut &[&damaged, sum].concat()[..]);
        assert!(load(sum).is_err() || damaged.starts_with(content));
        if let Ok(other) = load(&crc32fast::hash(&damaged).to_le_bytes()) {
            let _ = write(&other, &mut std::io::sink());
        }
    });
}

#[test]
fn standard_types() {
    let text = || "tëxt".to_string();
    check((vec![1.5f32, 2.5], text(), Some('é'), Ok::<_, u8>(true), 1..=4));
    check((UNIX_EPOCH, Duration::MAX, PathBuf::from("a/b"), VecDeque::from([[1u16; 2]; 2])));
    check(BTreeMap::from([(1u8, vec![Some(Box::new(text())), None])]));
    let map = HashMap::<_, _, BuildHasherDefault<DefaultHasher>>::from_iter([(1u8, 2u8), (3, 4)]);
    check((map, HashSet::from([text()])));
}

#[test]
fn a_huge_count_of_empty_items_is_refused_at_once() {
    let file = [b"KALEVAL\x02\x00\x00", TOKENS[4]].concat();
    assert!(read::<Vec<()>, Marker>(&mut &file[..]).is_err());
}

#[test]
fn json() {
    check(serde_json::json!({"a": [1, 2.5, u64::MAX, null, {"b": "c"}], "d": true}));
}

#[test]
fn tensors() {
    for dtype in [DType::F32, DType::BF16, DType::U8] {
        check(Tensor::ones((2, 3), dtype, &Device::Cpu).unwrap());
    }
}

#[test]
fn arrays() {
    let array = Array::from_shape_fn((3, 4), |(row, column)| (row * 4 + column) as u8);
    check(array.clone().reversed_axes().into_dyn());
    check(array.slice_move(s![..;-2, ..;2]));
}

#[test]
fn directories() {
    let directory = Directory::new().unwrap();
    std::fs::create_dir(directory.join("in")).unwrap();
    std::fs::write(directory.join("in/ab"), "text").unwrap();
    check(directory);
}
