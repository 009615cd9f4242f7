use std::collections::{BTreeMap, HashMap};

use super::*;

fn file_of(value: &impl Portable<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(value.to_object().unwrap(), &mut bytes).unwrap();
    bytes
}

fn convert<T: Portable<()>>(value: &impl Portable<()>) -> Result<T, String> {
    T::from_object(read(&mut &file_of(value)[..]).unwrap()).map_err(|error| error.to_string())
}

#[test]
fn values_come_back_exactly() {
    let floats = vec![0.1 + 0.2, f64::MIN_POSITIVE, f64::NEG_INFINITY];
    let names = HashMap::from([("größe".to_string(), Some(u64::MAX)), (String::new(), None)]);
    let value = (floats, names, [(true, 5e-324)], Vec::<f32>::new(), 0.1f32);
    assert_eq!(convert(&value), Ok(value));
    assert!(convert::<f64>(&f64::NAN).unwrap().is_nan());
}

#[test]
fn a_value_that_would_change_is_refused() {
    let needs = |rest: &str| format!("Python gives {rest}");
    assert_eq!(convert::<u8>(&256), Err(needs("the `int` 256 where Rust needs `u8`")));
    assert_eq!(convert::<i64>(&1.5), Err(needs("the `float` 1.5 where Rust needs `i64`")));
    assert_eq!(convert::<f32>(&1e300), Err(needs("the `float` 1e300 where Rust needs `f32`")));
    let long = needs("a `list` of length 3 where Rust needs `[i32; 2]`");
    assert_eq!(convert::<[i32; 2]>(&vec![1, 2, 3]), Err(long));
}

#[test]
fn an_array_gives_its_rows_and_a_frame_its_columns() {
    let array = Object::Array(Array::new(&[2, 2], [1i16, 2, 3, -4].iter()).into());
    assert_eq!(<Vec<[f32; 2]> as Portable<()>>::from_object(array).unwrap(), [[1., 2.], [3., -4.]]);
    let frame = Frame::new().with("b", vec![1, 2]).unwrap().with("a", vec![0.5, 2.0]).unwrap();
    assert_eq!(convert::<Frame>(&frame).unwrap().names(), ["b", "a"]);
    assert_eq!(convert::<BTreeMap<String, Vec<f64>>>(&frame).unwrap()["b"], [1.0, 2.0]);
    assert!(frame.column::<u8>("a").unwrap_err().to_string().starts_with("in the column `a`"));
    assert!(frame.with("c", vec![1]).is_err());
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    let bytes = file_of(&vec![1.0, 2.0]);
    assert!((0..bytes.len()).all(|length| read(&mut &bytes[..length]).is_err()));
}
