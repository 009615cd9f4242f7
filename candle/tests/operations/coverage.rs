//! Every public name of candle's is tested, or is listed here with the reason why not.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use syn::{ImplItem, Item, Type, Visibility};

const WITHOUT_A_CASE: [(&str, &str); 8] = [
    (
        "it makes a tensor from no other's values",
        "arange arange_step empty empty_like eye from_iter from_raw_buffer \
        from_slice from_storage from_vec full new ones ones_like rand rand_like randn randn_like read_npy read_npz \
        read_npz_by_name tril2 triu2 zeros zeros_like one_hot",
    ),
    (
        "it gives no tensor",
        "device dim dims dtype elem_count id is_contiguous is_fortran_contiguous is_variable layout \
        normalize_axis rank save_safetensors shape sorted_nodes storage_and_layout stride strided_blocks strided_index \
        to_scalar to_vec0 to_vec1 to_vec2 to_vec3 track_op write_bytes write_npy write_npz",
    ),
    (
        "it gives integers",
        "arg_sort_last_dim argmax argmax_keepdim argmin argmin_keepdim cmp eq ne lt le gt ge \
        broadcast_eq broadcast_ne broadcast_lt broadcast_le broadcast_gt broadcast_ge gumbel_softmax",
    ),
    (
        "it makes or chains layers",
        "batch_norm conv1d_no_bias conv2d_no_bias conv_transpose1d_no_bias \
        conv_transpose2d_no_bias group_norm gru layer_norm_no_bias linear linear_b linear_no_bias lstm prelu func \
        func_t seq Func FuncT Sequential ScatteredCacheBuilder",
    ),
    (
        "it takes slices, not tensors",
        "causal_decode_f32_interleaved rope_i_inplace RawInterleavedKvCache",
    ),
    (
        "`edges.rs` tests it",
        "backward detach apply_op1 apply_op2 apply_op3 apply_op1_arc apply_op2_arc apply_op3_arc \
        apply_op1_no_bwd apply_op2_no_bwd apply_op3_no_bwd inplace_op1 inplace_op2 inplace_op3 dropout Dropout",
    ),
    ("it needs a GPU, and refuses a backward pass", "moe_gemm moe_gemm_gguf"),
    ("it needs candle's feature `cutile`", "routed_grouped_matmul warmup_routed_grouped_matmul"),
];

/// The methods of `Tensor`. For candle-nn, also the functions, the layers and the caches.
fn public_names(path: &Path, is_nn: bool, names: &mut BTreeSet<String>) {
    if path.is_dir() {
        let paths = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        return paths
            .filter(|it| !it.ends_with("corrected"))
            .for_each(|it| public_names(&it, is_nn, names));
    }
    if path.extension().is_none_or(|end| end != "rs") {
        return;
    }
    let is_public = |visibility: &Visibility| matches!(visibility, Visibility::Public(_));
    for item in syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap().items {
        match item {
            Item::Fn(it) if is_nn && is_public(&it.vis) => names.extend([it.sig.ident.to_string()]),
            Item::Struct(it) if is_nn && is_public(&it.vis) => {
                names.extend(Some(it.ident.to_string()).filter(|name| name.contains("Cache")));
            }
            Item::Impl(it) => {
                let Type::Path(own) = &*it.self_ty else { continue };
                let name = own.path.segments.last().unwrap().ident.to_string();
                if let Some((_, implemented, _)) = &it.trait_ {
                    let implemented = &implemented.segments.last().unwrap().ident;
                    let is_layer = ["Module", "ModuleT", "RNN"].iter().any(|it| implemented == it);
                    names.extend((is_nn && is_layer).then_some(name));
                } else if name == "Tensor" {
                    names.extend(it.items.iter().filter_map(|member| match member {
                        ImplItem::Fn(it) if is_public(&it.vis) => Some(it.sig.ident.to_string()),
                        ImplItem::Macro(it) => {
                            Some(it.mac.tokens.clone().into_iter().next()?.to_string())
                        }
                        _ => None,
                    }));
                }
            }
            _ => {}
        }
    }
}

#[test]
fn every_operation_of_candle_has_a_case() {
    let config =
        env::var_os("KALE_TEST_CANDLE").expect("`scripts/test unit` sets KALE_TEST_CANDLE");
    let mut names = BTreeSet::new();
    for name in kale_candle::CRATES {
        public_names(
            &Path::new(&config).with_file_name(name).join("src"),
            name == "candle-nn",
            &mut names,
        );
    }
    let lists = crate::operations().map(|it| it.0).chain(WITHOUT_A_CASE.map(|it| it.1));
    let known = BTreeSet::from_iter(lists.flat_map(str::split_whitespace).map(String::from));
    let differing = Vec::from_iter(names.symmetric_difference(&known));
    assert!(
        differing.is_empty(),
        "these have no case, or candle no longer has them: {differing:?}"
    );
}
