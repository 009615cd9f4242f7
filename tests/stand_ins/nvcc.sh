#!/bin/bash
# A stand-in for NVIDIA's compiler, which writes empty files. It lets clippy read the CUDA code
# without the toolkit, and without the time that candle's kernels take to compile.
source=${*: -1}
while (($#)); do
    case $1 in
        --version) echo "Cuda compilation tools, release 13.0, V13.0.0" ;;
        -o) : >"$2" ;;
        --output-directory) : >"$2/$(basename "$source" .cu).ptx" ;;
    esac
    shift
done
