//! The file that holds one [`Object`]. `kale_runtime/portable.py` is the other side.
//!
//! It is a safetensors file. The metadata `value` is JSON, in which an object has one key that says
//! what it stands for. Arrays, Arrow files and models are tensors, which the JSON names.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use serde_json::{Map, Value, json};

use super::{Array, Frame, Object};
use crate::value::codecs::safetensors::Entry;
use crate::value::damaged;

const METADATA: &str = "__metadata__";

pub fn write(object: Object, out: &mut dyn Write) -> io::Result<()> {
    let mut arrays = Vec::new();
    let value = encode(object, &mut arrays).to_string();
    let (mut header, mut end) = (json!({METADATA: {"value": value}}), 0);
    for (index, Array { dtype, shape, bytes }) in arrays.iter().enumerate() {
        let (dtype, shape, data_offsets) = (dtype.clone(), shape.clone(), [end, end + bytes.len()]);
        header[index.to_string()] = json!(Entry { dtype, shape, data_offsets });
        end += bytes.len();
    }
    let header = header.to_string();
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(header.as_bytes())?;
    arrays.iter().try_for_each(|array| out.write_all(&array.bytes))
}

pub fn read(input: &mut dyn Read) -> io::Result<Object> {
    let mut take = |length: usize| {
        let mut bytes = Vec::new();
        (&mut *input).take(length as u64).read_to_end(&mut bytes)?;
        if bytes.len() == length { Ok(bytes) } else { Err(damaged()) }
    };
    let length = bytemuck::pod_read_unaligned::<u64>(&take(8)?) as usize;
    let mut header: Map<String, Value> = serde_json::from_slice(&take(length)?)?;
    let metadata = header.remove(METADATA).unwrap_or_default();
    let entries: BTreeMap<String, Entry> = serde_json::from_value(header.into())?;
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|(_, entry)| entry.data_offsets);
    let mut arrays = BTreeMap::new();
    for (name, Entry { dtype, shape, data_offsets: [start, end] }) in entries {
        arrays.insert(name, Array { dtype, shape, bytes: take(end.saturating_sub(start))? });
    }
    let value = serde_json::from_str(metadata["value"].as_str().ok_or_else(damaged)?)?;
    decode(value, &mut arrays).ok_or_else(damaged)
}

fn encode(object: Object, arrays: &mut Vec<Array>) -> Value {
    let of_bytes = |bytes: Vec<u8>| Array { dtype: "U8".into(), shape: vec![bytes.len()], bytes };
    let mut all =
        |items: Vec<Object>| Value::from_iter(items.into_iter().map(|it| encode(it, arrays)));
    let pairs = |pairs: Vec<(Object, Object)>| pairs.into_iter().flat_map(<[_; 2]>::from).collect();
    let float = |item: &Object| if let Object::Float(it) = item { Some(*it) } else { None };
    let (kind, array) = match object {
        Object::None => return Value::Null,
        Object::Bool(flag) => return flag.into(),
        Object::Int(number) => {
            let as_text = |_| json!({"int": number.to_string()});
            return i64::try_from(number).map_or_else(as_text, Value::from);
        }
        // JSON has no NaN, and serde_json may round what it reads.
        Object::Float(number) => return json!({"float": format!("{number:?}")}),
        Object::Text(text) => return text.into(),
        Object::List(items) => match items.iter().map(float).collect::<Option<Vec<_>>>() {
            Some(floats) if !floats.is_empty() => {
                ("floats", Array::new(&[floats.len()], floats.iter()))
            }
            _ => return all(items),
        },
        Object::Tuple(items) => return json!({"tuple": all(items)}),
        Object::Dict(entries) => return json!({"dict": all(pairs(entries))}),
        Object::Frame(frame) => return json!({"frame": all(pairs(frame.into_entries()))}),
        Object::Array(array) => ("array", *array),
        Object::Arrow(bytes) => ("arrow", of_bytes(bytes)),
        Object::Model(bytes) => ("model", of_bytes(bytes)),
    };
    arrays.push(array);
    json!({kind: (arrays.len() - 1).to_string()})
}

fn decode(value: Value, arrays: &mut BTreeMap<String, Array>) -> Option<Object> {
    let mut all = |items: Vec<Value>| {
        items.into_iter().map(|it| decode(it, arrays)).collect::<Option<Vec<_>>>()
    };
    let pairs = |items: Vec<Object>| {
        let mut items = items.into_iter();
        Vec::from_iter(std::iter::from_fn(|| items.next().zip(items.next())))
    };
    let (kind, content) = match value {
        Value::Null => return Some(Object::None),
        Value::Bool(flag) => return Some(Object::Bool(flag)),
        Value::Number(number) => return Some(Object::Int(number.as_i64()?.into())),
        Value::String(text) => return Some(Object::Text(text)),
        Value::Array(items) => return all(items).map(Object::List),
        Value::Object(tagged) => tagged.into_iter().next()?,
    };
    Some(match (kind.as_str(), content) {
        ("tuple", Value::Array(items)) => Object::Tuple(all(items)?),
        ("dict", Value::Array(items)) => Object::Dict(pairs(all(items)?)),
        ("frame", Value::Array(items)) => Object::Frame(Frame::of_entries(pairs(all(items)?))?),
        ("int", Value::String(text)) => Object::Int(text.parse().ok()?),
        ("float", Value::String(text)) => Object::Float(text.parse().ok()?),
        ("floats", Value::String(name)) => {
            Object::List(arrays.remove(&name)?.elements().ok()?.collect())
        }
        ("array", Value::String(name)) => Object::Array(arrays.remove(&name)?.into()),
        ("arrow", Value::String(name)) => Object::Arrow(arrays.remove(&name)?.bytes),
        ("model", Value::String(name)) => Object::Model(arrays.remove(&name)?.bytes),
        _ => return None,
    })
}
