#!/usr/bin/env bash
# The device tests and the benchmark, as prebuilt programs in one folder.
#
#   tests/cuda/kit.sh pack FOLDER   builds it; `scripts/test cuda` does, with the toolkit's variables set
#   FOLDER/run tests                on a machine with a GPU and CUDA's libraries, and with no Rust or network
#   FOLDER/run bench                the same; PyTorch is timed too if `python3` has it
#   FOLDER/run host                 the tests of the CUDA build that need no GPU
set -euo pipefail
here=$(dirname "$(realpath "$0")")

pack() {
    local kit=$1 name data
    cd "$here/../.."
    rm -rf "$kit"; mkdir -p "$kit"/{tests,cache/programs,data}
    cp tests/cuda/kit.sh "$kit/run"
    cp "$CARGO_TARGET_DIR/debug/kale-rs" notebooks/fashion_mnist.ipynb bench/gpu.py bench/training/networks.py "$kit"
    cat bench/training/{networks,measure_gpu}.rs | sed '1i // %% tags=["functions"]\n:dep candle-nn = "0.11"' >"$kit/gpu_bench.rs"
    for data in "${KALE_DATA_DIR:-}" /usr/share/datasets "$KALE_CACHE_DIR/datasets"; do
        if [[ -d $data/fashion-mnist ]]; then cp -rL "$data/fashion-mnist" "$kit/data"; break; fi
    done

    KALE_BUILD_FOR_CUDA=1 cargo test --config "$KALE_TEST_CANDLE" --locked --no-run --message-format=json-render-diagnostics \
        --target-dir "$CARGO_TARGET_DIR/cuda" -p kale-candle -p kale-cuda -p kale-nn -p kale-train --lib --test layers --test operations \
        --features kale-train/cuda,candle-nn/cuda | grep -o '"executable":"[^"]*' | cut -d'"' -f4 |
        while read -r name; do cp "$name" "$kit/tests/$(basename "${name%-*}")"; done

    for name in fashion_mnist.ipynb gpu_bench.rs; do
        "$kit/kale-rs" compile "$kit/$name" --cuda-build true --cuda-capability "$CUDA_COMPUTE_CAP" -o "$kit/out"
        mv "$kit/out/program.cuda" "$kit/$name.cuda"
        # A run that finds its ordinary build in the cache starts no cargo. Using one marks it.
        touch "$kit/out/before"
        "$kit/kale-rs" run "$kit/$name" --cuda-build false -p cuda=true &>/dev/null || true
        find "$KALE_CACHE_DIR/programs" -mindepth 1 -maxdepth 1 -newer "$kit/out/before" -exec cp -r {} "$kit/cache/programs" \;
    done
    cp -r "$KALE_CACHE_DIR/findings" "$kit/cache"
    rm -rf "$kit"/{out,.kale}
}

enter() { # NOTEBOOK
    cd "$here"
    export KALE_CACHE_DIR=$here/cache KALE_DATA_DIR=$here/data KALE_CUDA_BUILD=false KALE_CUDA_PROGRAM=$here/$1.cuda
}

case ${1:-} in
    pack) pack "$(realpath -m "$2")" ;;
    host) for program in "$here"/tests/{kale_cuda,layers}; do "$program" --skip pytorch; done ;;
    tests)
        enter fashion_mnist.ipynb
        export KALE_TEST_GPU=1
        tests/kale_cuda
        tests/operations --exact results_and_gradients_match_the_definitions
        tests/layers --test-threads 1 operations::
        tests/kale_train --test-threads 1 --exact fit::tests::{any_number_of_workers_takes_the_steps_of_one,one_seed_fixes_a_run_with_dropout} \
            fit::tests::checkpoints::{resuming_from_any_checkpoint_gives_the_same_bits_and_history,a_checkpoint_of_format_1_still_opens}
        ./kale-rs run fashion_mnist.ipynb -p cuda=true | tee /dev/stderr | grep -E '^test_accuracy = 0\.(7[89]|[89])' ;;
    bench) enter gpu_bench.rs; python3 gpu.py ./kale-rs gpu_bench.rs ;;
    *) echo "usage: $0 tests|bench|host|pack FOLDER" >&2; exit 2 ;;
esac
