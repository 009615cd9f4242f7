use std::cell::RefCell;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};
use std::fmt::Debug;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use super::*;

fn bytes<T: Store<()>>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(value, &mut bytes).unwrap();
    bytes
}

fn copy<T: Store<()>>(value: &T) -> T {
    read(&mut &bytes(value)[..]).unwrap()
}

#[track_caller]
fn check<T: Store<()> + Debug>(value: T) {
    assert_eq!(format!("{:?}", copy(&value)), format!("{value:?}"));
}

#[test]
fn values_come_back_exactly() {
    check((f64::NAN, -0.0f32, 0.1 + 0.2, u128::MAX, i8::MIN, 'é', true, ()));
    check((Some(None::<u8>), Ok::<_, String>(1), Err::<u8, _>("no"), [[1u16; 2]; 3]));
    check(BTreeMap::from([((0, -1), vec!["a".to_string()])]));
    check((1..4, 1..=4, ..2, &[1, 2], &["a"][..], Box::new(5), RefCell::new(vec![1])));
    check((UNIX_EPOCH - Duration::new(5, 1), std::path::PathBuf::from("a/b")));
    check(BinaryHeap::from([3, 1, 4, 1, 5, 9, 2, 6]));
    assert_eq!(copy(&f32::from_bits(0x7fc0_1234)).to_bits(), 0x7fc0_1234);
    assert_eq!(copy(&Vec::<u8>::with_capacity(10)).capacity(), 10);
    check(vec![(); 3]);
}

#[test]
fn hash_tables_keep_their_order() {
    let random: HashMap<u32, u32> = (0..70).map(|key| (key, key * 2)).collect();
    assert!(copy(&random).iter().eq(&random));
    // For one seed in 500, a table filled to capacity loses its order, with a warning.
    check_order(read::<RandomState, ()>(&mut &bytes(&[1u64, 2])[..]).unwrap());
    check_order(BuildHasherDefault::<DefaultHasher>::new());
}

#[track_caller]
fn check_order<S: Store<()> + BuildHasher + Clone>(hasher: S) {
    for size in (0..300u32).chain([896, 1792, 14_336, 100_000]) {
        let mut map = HashMap::with_hasher(hasher.clone());
        map.extend((0..size).map(|key| (key, key * 2)));
        assert!(copy(&map).iter().eq(&map), "a map of {size}");
        let mut set = HashSet::with_hasher(hasher.clone());
        (0..size).for_each(|item| _ = set.insert(item.to_string()));
        assert!(copy(&set).iter().eq(&set), "a set of {size}");
    }
}

#[test]
fn any_damage_is_noticed() {
    let value = (vec![1.5f32, 2.5], "text".to_string(), Some(7u8));
    let good = bytes(&value);
    let load = |bytes: &[u8]| read::<(Vec<f32>, String, Option<u8>), ()>(&mut &bytes[..]);
    for at in 0..good.len() {
        assert!(load(&good[..at]).is_err(), "cut at {at}");
        let mut bad = good.clone();
        bad[at] ^= 0x10;
        assert!(load(&bad).is_err(), "changed at {at}");
    }
}

#[test]
fn format_2_opens() {
    let mut file = b"KALEVAL\x02\x02u8\x00\x07".to_vec();
    file.extend(crc32fast::hash(&file).to_le_bytes());
    assert_eq!(read::<u8, ()>(&mut &file[..]).unwrap(), 7);
}

#[test]
fn a_newer_format_is_refused() {
    let mut newer = bytes(&1u8);
    newer[7] = 3;
    let error = read::<u8, ()>(&mut &newer[..]).unwrap_err().to_string();
    assert!(error.contains("format 3") && error.contains("upgrade"), "{error}");
}

#[test]
fn interior_mutability_is_found_at_any_depth() {
    assert_eq!(TypeWalker::of::<Vec<u8>, ()>(), Some(TypeTraits::default()));
    assert!(TypeWalker::of::<Vec<(u8, Option<Mutex<u8>>)>, ()>().unwrap().changes_when_used);
    assert_eq!(TypeWalker::of::<&[Mutex<u8>], ()>(), None);
}

#[test]
fn only_what_changes_behind_a_shared_pointer_cannot_be_copied() {
    struct Node;
    crate::__store_as!([] (); Node as (&'static [Node], Mutex<u8>),
        |_| (&[], Mutex::new(0)), |_| Some(Node));
    assert_eq!(TypeWalker::of::<Node, ()>(), None);
    assert_eq!(TypeWalker::of::<(Mutex<u8>, &[Mutex<u8>]), ()>(), None);
    assert!(TypeWalker::of::<(Mutex<u8>, &[u8]), ()>().is_some());
}
